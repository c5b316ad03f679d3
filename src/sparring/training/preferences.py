"""What the DPO stage trains on."""

from collections.abc import Callable, Sequence
from statistics import fmean

from torch import Tensor

from sparring.chat.conversation import Conversation
from sparring.chat.openai_format import ChatMessage, as_message
from sparring.config.stages import DpoSettings
from sparring.data.pairs import Pair, read_pairs
from sparring.errors import InputError
from sparring.objectives.dpo import dpo_terms
from sparring.prepare.preflight import surely_fits
from sparring.prepare.setup import Setup, input_files
from sparring.prepare.splits import opening_of, scored_openings
from sparring.seeds import derive_seed, shuffled
from sparring.segments import LossTerm, Segment
from sparring.training.schedule import tool_order_at
from sparring.types import Message


class Preferences:
    """The pairs of DPO, checked against the limits. `rejected` lists those that would leak."""

    def __init__(self, setup: Setup, settings: DpoSettings) -> None:
        self.settings, self._setup = settings, setup
        if not (paths := input_files(setup.config).get("pairs")):
            raise InputError("[dpo] has no pairs. Set 'dpo.pairs' to a file, or set dpo=false.")
        self.pairs: list[Pair] = []
        self.rejected: list[str] = []
        scored = scored_openings(setup.splits)
        for place, pair in read_pairs(paths).items():
            self._require_fit(place, pair)
            if opening_of(one.content for one in pair.prompt if one.role == "user") in scored:
                self.rejected.append(f"{place}: it answers a task that is scored.")
            else:
                self.pairs.append(pair)
        if not self.pairs:
            raise InputError(f"no pair is usable. {self.rejected[0]}")

    def terms(
        self, reference: Callable[[Sequence[Segment], float], list[Tensor]], step: int
    ) -> list[LossTerm]:
        """The loss of the next pairs."""
        config, settings = self._setup.config, self.settings
        size, order = min(settings.batch_size, len(self.pairs)), tool_order_at(config, "dpo", step)
        places = [divmod(n, len(self.pairs)) for n in range((step - 1) * size, step * size)]
        epochs = {e: shuffled(self.pairs, derive_seed(config.seed, "dpo", e)) for e in dict(places)}
        sides = [self._sides(epochs[epoch][index], order) for epoch, index in places]
        terms, self._losses = dpo_terms(
            sides, lambda segments: reference(segments, 1.0), settings.beta, settings.sft_weight
        )
        return terms

    def metrics(self) -> dict[str, float]:
        """How far the latest terms' responses had moved from the reference, in log-probability."""
        chosen, rejected = zip(*(loss.gains for loss in self._losses), strict=True)
        return {"chosen": fmean(chosen), "rejected": fmean(rejected)}

    def _sides(self, pair: Pair, order: int | None) -> tuple[list[Segment], list[Segment]]:
        return self._written(pair, pair.chosen, order), self._written(pair, pair.rejected, order)

    def _written(self, pair: Pair, side: list[ChatMessage], order: int | None) -> list[Segment]:
        """The segments of one response. Replies within the prompt carry no loss."""
        template, tools = self._setup.template, self._setup.tools
        tools = tools if pair.tools is None else [entry.tool for entry in pair.tools]
        conversation = Conversation(template, shuffled(tools, order))
        if pair.system:
            conversation.add(Message("system", pair.system))
        for number, message in enumerate([*pair.prompt, *side]):
            if message.role == "assistant" and number >= len(pair.prompt):
                conversation.write_reply(self._text(message))
            else:
                conversation.add(Message(message.role, self._text(message)))
        return conversation.segments

    def _text(self, message: ChatMessage) -> str:
        return as_message(message, self._setup.template.call_format).content

    def _require_fit(self, place: str, pair: Pair) -> None:
        limit = self._setup.episode_runner.limits.max_context_tokens
        texts = [pair.system or "", *map(self._text, [*pair.prompt, *pair.chosen, *pair.rejected])]
        if pair.tools is None and surely_fits(texts, limit - self._setup.listing_tokens):
            return
        segments = [segment for side in self._sides(pair, None) for segment in side]
        if (tokens := max(len(s.context) + len(s.completion) for s in segments)) > limit:
            raise InputError(
                f"{place}: the pair takes {tokens} tokens, but the limit is {limit}. "
                "Shorten it, or raise 'rollout.max_context_tokens'."
            )
