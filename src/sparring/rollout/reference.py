"""A task's reference solution, written out as the agent would have to write it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from sparring.chat.calls import CallFormat, with_calls
from sparring.chat.conversation import Conversation
from sparring.chat.template import ChatTemplate
from sparring.envs.replay import PreparedTask
from sparring.envs.search.words import mentions
from sparring.rewards.answers import YES_NO, answer_words
from sparring.rewards.checks import state_holds
from sparring.rewards.evidence import coverage
from sparring.seeds import shuffled
from sparring.types import (
    Episode,
    LogEntry,
    Message,
    Origin,
    PlayedTurn,
    ReplyShape,
    Task,
    Turn,
    listed_tools,
)


def has_solution(ready: PreparedTask) -> bool:
    """Whether the task says how to pass each turn, and not only what must hold after it."""
    return (
        ready.fits
        and ready.reference is not None
        and all(
            not turn.goal
            and (
                turn.calls is not None or (turn.answer and not turn.expect) or _is_won(turn, played)
            )
            for turn, played in zip(ready.task.turns, ready.reference, strict=True)
        )
        and _route_holds(ready.task, ready.reference[0])
    )


def _is_won(turn: Turn, played: PlayedTurn) -> bool:
    return played.is_over and state_holds(turn.expect, played.state)


def _route_holds(task: Task, played: PlayedTurn) -> bool:
    """A route that never shows the evidence and the answer would only teach guessing."""
    if task.turns[0].calls is not None or not played.actions or played.is_over:
        return True
    seen = " ".join([task.turns[0].user, *(action.result.text for action in played.actions)])
    answer = played.answer or ""
    is_shown = answer_words(answer) in YES_NO or mentions(seen, answer)
    return is_shown and coverage(task.evidence, played.actions) in (None, 1)


def written_out(call_format: CallFormat, ready: PreparedTask) -> Episode:
    """The episode of an agent that makes the reference calls and then answers, without tokens."""
    if ready.reference is None:
        raise ValueError(f"{ready.place} has no replayed reference")
    task = ready.task
    messages, turns = [] if task.system is None else [Message("system", task.system)], []
    for index, played in enumerate(ready.reference):
        turns.append(replace(played, first_message=len(messages)))
        messages.append(Message("user", ready.words(index)))
        remaining, one_by_one = iter(played.actions), [ReplyShape("", 1)] * len(played.actions)
        for reply in ready.replies[index] if ready.replies else one_by_one:
            actions = list(islice(remaining, reply.calls))
            calls = [action.call for action in actions if action.call]
            messages.append(Message("assistant", with_calls(call_format, reply.thought, calls)))
            messages += [Message("tool", action.result.text) for action in actions]
        if not played.is_over:
            messages.append(Message("assistant", played.answer or ""))
    episode = Episode(task, origin=Origin.EXPERT, messages=messages, turns=turns)
    return replace(episode, reference=ready.reference, tips=list(ready.tips))


def demonstrate(
    template: ChatTemplate, ready: PreparedTask, tool_order: int | None = None
) -> Episode:
    """The reference with tokens. A mistaken call is only context for its recovery."""
    if ready.task.log:
        return _demonstrate_log(template, ready, ready.task.log, tool_order)
    episode = written_out(template.call_format, ready)
    tools = shuffled(ready.tools, tool_order)
    conversation = Conversation(template, tools)
    conversation.advise(ready.tips)
    actions = (action for turn in episode.turns for action in turn.actions)
    turn, slipped = 0, set(ready.untaught)
    for message in episode.messages:
        if message.role == "assistant":
            conversation.write_reply(message.content)
            continue
        conversation.add(message)
        if message.role == "user":
            conversation.offer(listed_tools(tools, ready.task, turn))
            turn += 1
        elif message.role == "tool" and next(actions).is_slip:
            slipped.add(len(conversation.segments) - 1)
    episode.segments = [one for n, one in enumerate(conversation.segments) if n not in slipped]
    return episode


def _demonstrate_log(
    template: ChatTemplate, ready: PreparedTask, log: Sequence[LogEntry], tool_order: int | None
) -> Episode:
    """Every logged reply, or only that of the task's decision."""
    task, first = ready.task, 0
    conversation = Conversation(template, shuffled(ready.tools, tool_order))
    conversation.advise(ready.tips)
    if task.system is not None:
        conversation.add(Message("system", task.system))
    for place, entry in enumerate(log[: None if task.decision is None else task.decision + 1]):
        if entry.role != "assistant":
            conversation.add(Message(entry.role, entry.content))
        elif entry.is_decision and task.decision in (None, place):
            first = first or len(conversation.messages)
            conversation.write_reply(with_calls(template.call_format, entry.content, entry.calls))
        else:
            conversation.add_logged(entry.content, entry.calls)
    return Episode(
        task,
        origin=Origin.EXPERT,
        messages=conversation.messages,
        segments=conversation.segments,
        turns=[replace(played, first_message=first) for played in ready.reference or []],
        reference=ready.reference,
        tips=list(ready.tips),
    )
