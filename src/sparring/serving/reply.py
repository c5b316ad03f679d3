"""Writes the reply to one chat completion request."""

import difflib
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
from sparring.rollout.settings import RolloutSettings
from sparring.serving.advice import Tips
from sparring.serving.protocol import ChatRequest, Refusal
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


class Reply:
    """The reply to a checked request. `content`, `calls` and `cut` are final once `write` ends."""

    def __init__(
        self, request: ChatRequest, template: ChatTemplate, limits: RolloutSettings, tips: Tips
    ):
        self.content = ""
        self.calls: list[Call] = []
        self.cut = False
        self.completion_tokens = 0
        self._request, self._template, self._format = request, template, template.call_format
        self._rank = time.monotonic_ns()  # first come, first served
        messages = [as_message(m, self._format) for m in results_in_call_order(request.messages)]
        if all(message.role == "system" for message in messages):  # templates need a user
            messages.append(Message("user", ""))
        # A forced call is steered to its tool. Otherwise the model picks among those listed.
        listed = [one for one in request.tools if request.must_call or one.name in request.allowed]
        tools = [entry.tool for entry in listed]
        longest = limits.max_context_tokens
        self.prompt = _encoded(template, messages, tools, longest)  # refused before it is scored
        if advice := tips(messages, tools):
            self.prompt = _encoded(template, with_tips(messages, advice), tools, longest)
        schema = request.response_format.wanted
        self._constraint = None if schema is None else template.grammars.constraint(schema)
        usual = max(_USUAL_REPLY_TOKENS, limits.max_reply_tokens)
        wanted = request.max_completion_tokens or request.max_tokens or usual
        self._max_tokens = min(wanted, longest - len(self.prompt))

    @property
    def finish_reason(self) -> str:
        return "length" if self.cut else "tool_calls" if self.calls else "stop"

    async def write(self, batcher: Batcher) -> AsyncGenerator[str]:
        """Yield the content in pieces, as soon as each can no longer turn out to be a call."""
        if self._request.must_call:
            await self._force_a_call(batcher)
            return
        text = sent = ""
        async with aclosing(self._texts(batcher, "")) as texts:
            async for text in texts:
                if self._request.stream and len(settled := self._settled(text)) > len(sent):
                    yield settled[len(sent) :]
                    sent = settled
        self.calls = self._calls_in(text)
        self.content = before_calls(self._format, text).rstrip() if self.calls else text
        if rest := self.content[len(sent) :]:
            yield rest

    async def _force_a_call(self, batcher: Batcher) -> None:
        """Begin the call for the model. If it names no allowed tool, begin with the nearest."""
        allowed = self._request.allowed
        if len(allowed) > 1:
            opening = self._format.opening(None)
            text = await self._continue_call(batcher, opening)
            if self.calls:
                return
            named = re.match(r"\W*([\w.-]*)", text[len(opening) :])
            allowed = difflib.get_close_matches(named[1] if named else "", allowed, n=1, cutoff=0)
        [tool] = {e.name: e.tool for e in self._request.tools if e.name == allowed[0]}.values()
        if not tool.parameters.get("properties"):
            self.calls, self.cut = [Call(name=tool.name)], False
            return
        await self._continue_call(batcher, self._format.opening(tool.name))
        if not self.calls and not self.cut:
            raise Refusal(
                422, f"the model wrote no readable call to '{tool.name}'.", "no_tool_call"
            )

    async def _continue_call(self, batcher: Batcher, opening: str) -> str:
        *_, text = [text async for text in self._texts(batcher, opening)]
        self.calls = [call for call in self._calls_in(text) if call.name in self._request.allowed]
        return text

    async def _texts(self, batcher: Batcher, opening: str) -> AsyncGenerator[str]:
        """The reply so far, each time that it grows."""
        request, template = self._request, self._template
        begun = template.encode(template.escape(Message("assistant", opening)))
        seed = secrets.randbits(63) if request.seed is None else request.seed
        wanted = Request(
            self.prompt + begun,
            max(1, self._max_tokens - len(begun)),
            request.temperature,
            seed,
            template.stop_ids,
            self._rank,
            request.top_p,
            constraint=self._constraint,
        )
        async with aclosing(batcher.generate(wanted, request.stream or bool(request.stop))) as news:
            async for tokens in news:
                self.completion_tokens = len(begun) + len(tokens)
                text, ended = template.read(begun + tokens)
                self.cut = not ended
                if stops := [text.index(stop) for stop in request.stop if stop in text]:
                    self.cut = False
                    yield text[: min(stops)]
                    return
                yield text

    def _settled(self, text: str) -> str:
        """The prefix that is safe to stream: no later token can make it a call or a stop text."""
        text = text.rstrip("\ufffd")
        end = len(text) - max((len(stop) - 1 for stop in self._request.stop), default=0)
        if self._request.allowed:
            marks = f"[{re.escape(self._format.first_characters)}]"
            # A call's opening is short, so a bracket far back that opened none is plain text.
            recent = re.compile(marks).search(text, max(0, len(text) - _LONGEST_OPENING))
            end = min(end, len(before_calls(self._format, text)), recent.start() if recent else end)
        return text[: max(0, end)].rstrip()

    def _calls_in(self, text: str) -> list[Call]:
        """The allowed calls in the text. A malformed one stays text, for the caller to see."""
        try:
            calls = read_calls(self._format, text) if self._request.allowed and not self.cut else []
        except MalformedCall:
            return []
        barred = {tool.name for tool in self._request.tools} - set(self._request.allowed)
        calls = [call for call in calls if call.name not in barred]
        return calls if self._request.parallel_tool_calls else calls[:1]
