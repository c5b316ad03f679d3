"""Has a candidate written for a unit, by the policy or by a model behind a URL."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from sparring.chat.signatures import list_tools
from sparring.engine.requests import Request
from sparring.methods.skills.files import BUILT_IN_LESSONS, read_lessons
from sparring.methods.skills.prompts import Query, failure_in
from sparring.methods.skills.skill import Words, read_words
from sparring.remote.client import NoReply, RemoteModel
from sparring.rollout.player import LocalPlayer
from sparring.types import Message, Segment

_EXAMPLES = 3


@dataclass(frozen=True)
class Brief:
    """What a writer reads: the unit's first task, its rollouts as text, and the tips they had."""

    query: Query
    attempts: Sequence[str]
    tips: Sequence[str]
    seed: int


@dataclass(frozen=True)
class Draft:
    """A writer's reply. Only the policy's has a `segment`."""

    words: Words | None
    segment: Segment | None = None
    error: str | None = None


async def policy_writes(
    player: LocalPlayer, brief: Brief, max_tokens: int, temperature: float
) -> Draft:
    """The last attempts are left out if the prompt would not fit the context."""
    template, room = player.template, player.referee.limits.max_context_tokens - max_tokens
    for count in range(len(brief.attempts), 0, -1):
        if len(context := brief.query.context(template, brief.tips, brief.attempts[:count])) < room:
            request = Request(context, max_tokens, temperature, brief.seed, template.stop_ids)
            segment = await player.sampler.sample(request)
            text, ended = template.read(segment.completion)
            return Draft(read_words(text) if ended else None, segment)
    return Draft(None, error="the writer's prompt is longer than 'rollout.max_context_tokens'")


async def outsider_writes(model: RemoteModel, brief: Brief) -> Draft:
    """It is told of the tools, but offered none. Small models need examples to keep the form."""
    tools = [f"The agent was told: {list_tools(brief.query.tools)}"] * bool(brief.query.tools)
    *system, request = brief.query.asking([*tools, *brief.attempts], brief.tips)
    messages = [*system, *_examples(), request]
    try:
        reply = await model.complete([vars(message) for message in messages], seed=brief.seed)
    except NoReply as error:
        return Draft(None, error=str(error))
    return Draft(None if reply.cut else read_words(reply.text))


@cache
def _examples() -> list[Message]:
    messages = []
    for lesson in read_lessons(BUILT_IN_LESSONS)[:_EXAMPLES]:
        messages += Query(lesson.prompt).asking([failure_in(lesson)], [])
        messages.append(Message("assistant", lesson.written))
    return messages
