"""One way to ask a model for a reply, be it the policy, another local model or a server."""

import json
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol, TypedDict, Unpack

from sparring.chat.calls import MalformedCall, read_calls, without_reasoning
from sparring.chat.openai_format import ChatMessage, as_message
from sparring.chat.template import ChatTemplate
from sparring.engine.requests import Request
from sparring.errors import SparringError
from sparring.segments import Segment
from sparring.types import Call, Message, Schema, Tool

Prompt = Sequence[Message | ChatMessage]  # only the latter can hold calls


class NoReply(SparringError):
    """A model gave no reply, after any retries."""


class PromptTooLong(NoReply):
    """The prompt does not fit the model's context."""


@dataclass(frozen=True)
class Completion:
    """A model's reply. `calls` is None if it made one that cannot be read."""

    text: str
    calls: list[Call] | None
    cut: bool  # whether it ran out of tokens
    tokens: int  # of the prompt and the reply
    segment: Segment | None = None  # from a local model, which can be trained on it
    entry: dict[str, Any] = field(default_factory=dict)  # from a server, as it was sent


class Sampling(TypedDict, total=False):
    """How to draw a reply. By default it is greedy, or as a server sees fit."""

    seed: int
    temperature: float
    top_p: float | None
    schema: Schema | None  # makes the reply JSON


class LanguageModel(Protocol):
    """What authors, judges, skill writers, simulated users and benchmarks talk to."""

    async def reply(
        self, messages: Prompt, tools: Sequence[Tool] = (), **sampling: Unpack[Sampling]
    ) -> Completion:
        """The model's next message. Raises NoReply."""


@dataclass(frozen=True)
class LocalModel:
    """A sampler as a `LanguageModel`. A prompt must leave `least_room` tokens for the reply."""

    template: ChatTemplate
    sample: Callable[[Request], Awaitable[Segment]]
    context_tokens: int
    reply_tokens: int
    least_room: int = 1

    async def reply(
        self, messages: Prompt, tools: Sequence[Tool] = (), **sampling: Unpack[Sampling]
    ) -> Completion:
        template, call_format = self.template, self.template.call_format
        written = [m if isinstance(m, Message) else as_message(m, call_format) for m in messages]
        prompt = template.encode(template.render(written, tools))
        if (room := self.context_tokens - len(prompt)) < self.least_room:
            raise PromptTooLong(f"a prompt of {len(prompt)} tokens leaves no room for a reply")
        schema = sampling.get("schema")
        request = Request(
            prompt,
            min(room, self.reply_tokens),
            sampling.get("temperature", 0.0),
            sampling.get("seed", 0),
            template.stop_ids,
            top_p=sampling.get("top_p") or 1.0,
            constraint=None if schema is None else template.grammars.constraint(schema),
        )
        segment = await self.sample(request)
        (text, ended), calls = template.read(segment.completion), None
        with suppress(MalformedCall):
            calls = read_calls(call_format, without_reasoning(text))
        return Completion(text, calls, not ended, len(prompt) + len(segment.completion), segment)


def as_lines(messages: Sequence[Message]) -> str:
    """A conversation for another model to read. Quoting keeps a message from posing as the next."""
    return "\n".join(
        f"{message.role}: {json.dumps(without_reasoning(message.content), ensure_ascii=False)}"
        for message in messages
    )
