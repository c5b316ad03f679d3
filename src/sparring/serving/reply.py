"""Writes the reply to one request."""

import re
import secrets
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from jinja2 import TemplateError

from sparring.chat.calls import MalformedCall, before_calls, read_calls
from sparring.chat.openai_format import as_message, results_in_call_order
from sparring.chat.template import ChatTemplate
from sparring.chat.tips import with_tips
from sparring.engine.batcher import Batcher
from sparring.engine.requests import Request
from sparring.openai_api.protocol import ChatRequest, Refusal
from sparring.openai_api.reply import Reply, grammar_of
from sparring.rollout.settings import RolloutSettings
from sparring.serving.advice import Tips
from sparring.types import Call, Message, Tool

_USUAL_REPLY_TOKENS = 512
_LONGEST_OPENING = 128


def _encoded(
    template: ChatTemplate, messages: Sequence[Message], tools: Sequence[Tool], longest: int
) -> tuple[int, ...]:
    try:
        prompt = template.encode(template.render(messages, tools))
    except TemplateError as error:
        raise Refusal(400, f"the model's chat template refuses this: {error}") from None
    if len(prompt) >= longest:
        message = f"the prompt takes {len(prompt)} tokens, but the limit is {longest}."
        raise Refusal(400, message, "context_length_exceeded")
    return prompt


class SampledReply(Reply):
    """A reply that the model writes while it is being sent."""

    def __init__(
        self,
        request: ChatRequest,
        template: ChatTemplate,
        limits: RolloutSettings,
        tips: Tips,
        batcher: Batcher,
    ) -> None:
        super().__init__(request)
        self._template, self._format, self._batcher = template, template.call_format, batcher
        self._rank = time.monotonic_ns()  # first come, first served
        messages = [as_message(m, self._format) for m in results_in_call_order(request.messages)]
        if all(message.role == "system" for message in messages):  # templates need a user
            messages.append(Message("user", ""))
        tools, longest = request.listed, limits.max_context_tokens
        self._prompt = _encoded(template, messages, tools, longest)  # refused before it is scored
        if advice := tips(messages, tools):
            self._prompt = _encoded(template, with_tips(messages, advice), tools, longest)
        self.prompt_tokens, self._grammar = len(self._prompt), grammar_of(request, template)
        wanted = request.most_tokens or max(_USUAL_REPLY_TOKENS, limits.max_reply_tokens)
        self._max_tokens = min(wanted, longest - self.prompt_tokens)

    async def write(self) -> AsyncGenerator[str]:
        """Yield the content in pieces, as soon as each can no longer turn out to be a call."""
        text = sent = ""
        async with aclosing(self._texts()) as texts:
            async for text in texts:
                if self.request.stream and len(settled := self._settled(text)) > len(sent):
                    yield settled[len(sent) :]
                    sent = settled
        self.settle(self._format, text, self._calls_in(text))
        if rest := self.content[len(sent) :]:
            yield rest

    async def _texts(self) -> AsyncGenerator[str]:
        """The reply so far, each time that it grows."""
        request, template = self.request, self._template
        wanted = Request(
            self._prompt,
            self._max_tokens,
            request.temperature,
            secrets.randbits(63) if request.seed is None else request.seed,
            template.stop_ids,
            self._rank,
            request.top_p,
            constraint=self._grammar,
        )
        watches = request.stream or bool(request.stop)
        async with aclosing(self._batcher.generate(wanted, watches)) as news:
            async for tokens in news:
                self.completion_tokens = len(tokens)
                text, ended = template.read(tokens)
                self.cut = not ended
                if (end := request.stop_in(text)) is not None:
                    self.cut = False
                    yield text[:end]
                    return
                yield text

    def _settled(self, text: str) -> str:
        """The prefix that is safe to stream: no later token can make it a call or a stop text."""
        text = text.rstrip("\ufffd")
        end = len(text) - max((len(stop) - 1 for stop in self.request.stop), default=0)
        if self.request.allowed:
            marks = f"[{re.escape(self._format.first_characters)}]"
            # A call's opening is short, so a bracket far back that opened none is plain text.
            recent = re.compile(marks).search(text, max(0, len(text) - _LONGEST_OPENING))
            end = min(end, len(before_calls(self._format, text)), recent.start() if recent else end)
        return text[: max(0, end)].rstrip()

    def _calls_in(self, text: str) -> list[Call]:
        """A malformed call stays text, for the caller to see."""
        try:
            return [] if self.cut else read_calls(self._format, text)
        except MalformedCall:
            return []
