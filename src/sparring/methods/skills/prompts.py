"""What the writer and the scorer of skills are shown."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sparring.chat.template import ChatTemplate
from sparring.chat.tips import Query, list_tips
from sparring.methods.skills.files import Lesson
from sparring.rollout.transcript import clipped, transcript
from sparring.segments import Segment
from sparring.types import Episode, Message

_REQUEST = (
    "Do not act. Write one new tip that would help with tasks like this, without their answers, "
    "in three lines:\nTitle: a few words\nWhen: the situation\nDo: the advice"
)
_QUERY_CHARACTERS = 1000


@dataclass(frozen=True)
class Written:
    """A candidate as the policy sampled it, and the scorer's prompt for the same task."""

    segment: Segment
    student: tuple[int, ...]


def asking(query: Query, about: Sequence[str], tips: Sequence[str]) -> list[Message]:
    """The request for a skill. It keeps the task's system prompt, to share the episodes' prefix."""
    request = "\n\n".join(filter(None, [*about, list_tips(tips), _REQUEST]))
    system = [] if query.system is None else [Message("system", query.system)]
    return [*system, Message("user", request)]


def context_of(
    query: Query, template: ChatTemplate, tips: Sequence[str], attempts: Sequence[str] = ()
) -> tuple[int, ...]:
    """The writer's prompt as tokens, or without `attempts` the scorer's."""
    about = attempts or [f"Task: {clipped(query.text, _QUERY_CHARACTERS)}"]
    return template.encode(template.render(asking(query, about, tips), query.tools))


def attempt_text(query: str, played: str, success: bool) -> str:
    """One attempt, as the writer reads it."""
    outcome = "passed" if success else "failed"
    return f"Task: {clipped(query, _QUERY_CHARACTERS)}\n{played}\nOutcome: {outcome}"


def failure_in(lesson: Lesson) -> str:
    """A lesson's attempt, in the same form."""
    return attempt_text(lesson.prompt, lesson.attempt, success=False)


def telling_attempts(groups: Sequence[Sequence[Episode]], count: int) -> list[str]:
    """Each task's worst rollout, the worst first. If any passed, one of several is a success."""
    scored = [[one for one in group if not one.error] for group in groups]
    worst = [min(group, key=lambda one: one.progress) for group in scored if group]
    chosen = sorted(worst, key=lambda one: one.progress)[:count]
    passed = [one for group in scored for one in group if one.success]
    if passed and count > 1 and not any(one.success for one in chosen):
        chosen[count - 1 :] = passed[:1]
    return [attempt_text(e.task.turns[0].user, transcript(e), e.success) for e in chosen]


def as_reply(template: ChatTemplate, context: tuple[int, ...], text: str) -> Segment:
    """A text as the policy would have to write it."""
    words = template.encode(template.escape(Message("assistant", text)))
    return Segment(context, (*words, template.end_of_turn))


def taught(
    template: ChatTemplate, lesson: Lesson, usual: Query, tips: Sequence[str]
) -> list[Segment]:
    """A lesson's skill under the writer's prompt and the scorer's, with a usual task's tools."""
    query = replace(usual, text=lesson.prompt)
    contexts = (
        context_of(query, template, tips, [failure_in(lesson)]),
        context_of(query, template, []),
    )
    return [as_reply(template, context, lesson.written) for context in contexts]
