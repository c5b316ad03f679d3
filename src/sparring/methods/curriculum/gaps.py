"""Withholds a tool or a value until the next turn, which inserts a turn that needs no call."""

import random

from sparring.methods.curriculum.author import Author
from sparring.methods.curriculum.merging import is_merged
from sparring.methods.curriculum.traces import From, Rejected, Trace
from sparring.methods.curriculum.values import Value, in_words, leaves, mentions, spell
from sparring.types import Task, Turn

_ANNOUNCEMENT = "You have another tool now. Please try again."


def without_tool_gaps(task: Task) -> Task:
    """Undo `withhold_tool`, except where the announcement also gives a value."""
    turns: list[Turn] = []
    for turn in task.turns:
        values = [leaf for call in turn.calls or [] for _, leaf in leaves(call.arguments)]
        says_more = any(len(str(v)) > 1 and mentions(turn.user, v) for v in values if v)
        if turn.new_tools and turns and turns[-1].calls == [] and not says_more:
            turn = turn.model_copy(update={"user": turns.pop().user, "new_tools": None})
        turns.append(turn)
    return task.model_copy(update={"turns": turns})


def withhold_tool(trace: Trace, seed: Task, rng: random.Random) -> Task:
    """Withhold a tool that one request needs, and announce it in the seed's words."""
    turns, names = trace.task.turns, [call.name for call in trace.calls]
    withheld = {name for turn in seed.turns for name in turn.new_tools or []}
    # An earlier call of a turn is only a means, which another tool might replace.
    goals = {turn: index for index, turn in enumerate(trace.turn_of)}
    options = [
        index
        for turn, index in goals.items()
        if names.index(names[index]) >= trace.turn_of.index(turn)
        and (turn == 0 or turns[turn - 1].calls)
        and not is_merged(turns[turn])
    ]
    if not options:
        raise Rejected("nothing_to_withhold")
    # Where an argument must be searched for, the search may do the whole job.
    direct = [i for i in options if all(s.kind != From.IMPLIED for s in trace.sources[i].values())]
    chosen = rng.choice(direct or options)
    index, name = trace.turn_of[chosen], names[chosen]
    announcement = next((t.user for t in seed.turns if t.new_tools), _ANNOUNCEMENT)
    if any(mentions(announcement, other) for other in withheld - {name}):
        announcement = _ANNOUNCEMENT
    replies = [turn.reply for turn in seed.turns if turn.calls == [] and turn.reply]
    asked = Turn(user=turns[index].user, calls=[], reply=next(iter(replies), "I lack a tool."))
    again = turns[index].model_copy(update={"user": announcement, "new_tools": [name]})
    return _split(trace.task, index, asked, again)


async def withhold_value(trace: Trace, author: Author, rng: random.Random) -> Task:
    """Hold back a required value that one request alone gives."""
    options = [
        (trace.turn_of[index], str(place[0]), source.value)
        for index, call in enumerate(trace.calls)
        for place, source in trace.sources[index].items()
        if source.kind == From.SAID
        and place[0] in trace.tool(call.name).parameters.get("required", [])
        and _is_news(source.value, trace, index)
        and not is_merged(trace.task.turns[trace.turn_of[index]])
    ]
    if not options:
        raise Rejected("nothing_to_withhold")
    index, name, value = rng.choice(options)
    turn, noun = trace.task.turns[index], in_words(name)
    vague, answer = await author.withhold(turn, noun, value) or _blanked(turn.user, noun, value)
    if mentions(vague, value) or not mentions(answer, value) or not vague.strip():
        raise Rejected("value_not_withheld")
    asked = Turn(user=vague, calls=[], reply=f"Please tell me the {noun}.")
    return _split(trace.task, index, asked, turn.model_copy(update={"user": answer}))


def _is_news(value: Value, trace: Trace, call: int) -> bool:
    turn = trace.turn_of[call]
    before = [one.user for one in trace.task.turns[:turn]]
    before += trace.results[: trace.turn_of.index(turn)]
    said = mentions(trace.task.turns[turn].user, value)
    return len(said) == 1 and not any(mentions(text, value) for text in before)


def _blanked(request: str, noun: str, value: Value) -> tuple[str, str]:
    [said] = mentions(request, value)
    start, end = said.span()
    if start and request[start - 1] in "'\"" and request[end : end + 1] == request[start - 1]:
        start, end = start - 1, end + 1
    blank = f"a certain {noun}" if isinstance(value, str) else "some"
    return request[:start] + blank + request[end:], f"The {noun}: {spell(value)}."


def _split(task: Task, index: int, *parts: Turn) -> Task:
    turns = [*task.turns[:index], *parts, *task.turns[index + 1 :]]
    return task.model_copy(update={"turns": turns})
