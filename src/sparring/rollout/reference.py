"""A task's reference solution, written out as the agent would have to write it."""

from dataclasses import replace

from sparring.chat.conversation import Conversation
from sparring.chat.template import ChatTemplate
from sparring.envs.replay import ReadyTask
from sparring.seeds import shuffled
from sparring.types import Episode, Message, Origin, Segment, listed_tools


def has_solution(ready: ReadyTask) -> bool:
    """Whether the task says how to pass each turn, and not only what must hold after it."""
    return (
        ready.fits
        and ready.reference is not None
        and all(
            not turn.goal and (turn.calls is not None or (turn.answer and not turn.expect))
            for turn in ready.task.turns
        )
    )


def demonstrate(template: ChatTemplate, ready: ReadyTask, tool_order: int | None = None) -> Episode:
    """The episode of an agent that makes the reference calls, one a reply, and then answers."""
    if ready.reference is None:
        raise ValueError(f"{ready.place} has no replayed reference")
    tools = ready.tools if tool_order is None else shuffled(ready.tools, tool_order)
    conversation = Conversation(template, tools)

    def reply(text: str) -> None:
        ids = template.encode(template.escape(Message("assistant", text)))
        conversation.add_reply(Segment(conversation.context(), (*ids, template.end_of_turn)))

    if ready.task.system is not None:
        conversation.add(Message("system", ready.task.system))
    turns = []
    for index, (turn, played) in enumerate(zip(ready.task.turns, ready.reference, strict=True)):
        conversation.offer(listed_tools(tools, ready.task, index))
        turns.append(replace(played, first_message=len(conversation.messages)))
        conversation.add(Message("user", turn.user))
        for call, action in zip(turn.calls or [], played.actions, strict=True):
            reply(template.call_format.write([call]))
            conversation.add(Message("tool", action.result.text))
        reply(played.answer or "")
    return Episode(
        ready.task,
        origin=Origin.EXPERT,
        messages=conversation.messages,
        segments=conversation.segments,
        turns=turns,
        reference=ready.reference,
    )
