"""Has a candidate written for a unit, by the policy or by a model behind a URL."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from sparring.chat.signatures import list_tools
from sparring.chat.tips import Query
from sparring.llm import LanguageModel, LocalModel, NoReply, PromptTooLong
from sparring.methods.skills.files import BUILT_IN_LESSONS, read_lessons
from sparring.methods.skills.prompts import asking, failure_in
from sparring.methods.skills.skill import Words, read_words
from sparring.segments import Segment
from sparring.types import Message, Tool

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


async def write_skill(model: LanguageModel, brief: Brief, temperature: float = 0.0) -> Draft:
    """Ask for a skill. The last attempts are left out while the prompt is too long."""
    error = None
    for count in range(len(brief.attempts), 0, -1):
        messages, tools = _prompt(brief, count, is_policy=isinstance(model, LocalModel))
        try:
            reply = await model.reply(messages, tools, seed=brief.seed, temperature=temperature)
        except PromptTooLong:
            error = "the writer's prompt is longer than 'rollout.max_context_tokens'"
        except NoReply as failure:
            return Draft(None, error=str(failure))
        else:
            return Draft(None if reply.cut else read_words(reply.text), reply.segment)
    return Draft(None, error=error)


def _prompt(brief: Brief, count: int, *, is_policy: bool) -> tuple[list[Message], Sequence[Tool]]:
    """Another model is told of the tools but offered none, and needs examples of the form."""
    query, attempts = brief.query, brief.attempts[:count]
    if is_policy:
        return asking(query, attempts, brief.tips), query.tools
    tools = [f"The agent was told: {list_tools(query.tools)}"] * bool(query.tools)
    *system, request = asking(query, [*tools, *attempts], brief.tips)
    return [*system, *_examples(), request], ()


@cache
def _examples() -> list[Message]:
    messages = []
    for lesson in read_lessons(BUILT_IN_LESSONS)[:_EXAMPLES]:
        messages += asking(Query(lesson.prompt), [failure_in(lesson)], [])
        messages.append(Message("assistant", lesson.written))
    return messages
