"""Writes the reply to one request."""

import re
import secrets
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from jinja2 import TemplateError

from sparring.chat.calls import MalformedCall, before_calls, read_calls
from sparring.chat.grammar import Compiled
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


def _grammar_of(request: ChatRequest, template: ChatTemplate) -> Compiled | None:
    schema = request.response_format.wanted
    if not (template.constrains or request.must_call or schema is not None):
        return None
    return template.grammars.calls(
        [entry.tool for entry in request.tools if entry.name in request.allowed],
        required=request.must_call,
        parallel=request.parallel_tool_calls,
        or_else=schema,
    )


class Reply:
    """The reply to a checked request. `content`, `calls` and `cut` are final once `write` ends."""

    def __init__(
        self, request: ChatRequest, template: ChatTemplate, limits: RolloutSettings, tips: Tips
    ):
        self.content = ""
        self.calls: list[Call] = []
        self.cut = False
        self.cut_a_call = False  # which is left out, so that no client runs half of it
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
        self._grammar = _grammar_of(request, template)
        usual = max(_USUAL_REPLY_TOKENS, limits.max_reply_tokens)
        wanted = request.max_completion_tokens or request.max_tokens or usual
        self._max_tokens = min(wanted, longest - len(self.prompt))

    @property
    def finish_reason(self) -> str:
        return "length" if self.cut else "tool_calls" if self.calls else "stop"

    async def write(self, batcher: Batcher) -> AsyncGenerator[str]:
        """Yield the content in pieces, as soon as each can no longer turn out to be a call."""
        text = sent = ""
        async with aclosing(self._texts(batcher)) as texts:
            async for text in texts:
                if self._request.stream and len(settled := self._settled(text)) > len(sent):
                    yield settled[len(sent) :]
                    sent = settled
        self.calls = self._calls_in(text)
        said = before_calls(self._format, text) if self._request.allowed else text
        if self._request.must_call and self._grammar:
            said = ""  # cut before it could be told for a call
        self.cut_a_call = self.cut and said != text
        self.content = said.rstrip() if self.calls or self.cut_a_call else text
        if rest := self.content[len(sent) :]:
            yield rest

    async def _texts(self, batcher: Batcher) -> AsyncGenerator[str]:
        """The reply so far, each time that it grows."""
        request, template = self._request, self._template
        wanted = Request(
            self.prompt,
            self._max_tokens,
            request.temperature,
            secrets.randbits(63) if request.seed is None else request.seed,
            template.stop_ids,
            self._rank,
            request.top_p,
            constraint=self._grammar,
        )
        async with aclosing(batcher.generate(wanted, request.stream or bool(request.stop))) as news:
            async for tokens in news:
                self.completion_tokens = len(tokens)
                text, ended = template.read(tokens)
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
