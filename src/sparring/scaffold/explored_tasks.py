"""Turns what an explorer learnt into tasks. Their phrases are model-written, in English."""

import re
from collections.abc import Sequence
from typing import Any

from sparring.chat.schemas import merged
from sparring.growth.unserved import DECLINES, unserved_requests
from sparring.jsontext import json_or_text, leaves
from sparring.scaffold.exploring import Explorer
from sparring.scaffold.made_up import made_up
from sparring.types import Action, Call, Task, Tool, Turn

_KINDS = ("act", "act", "ask", "act", "recover", "act")
_REQUESTS = ("{Do}: {with}.", "Please {do}, {with}.", "Can you {do}? {With}.", "{With}. {Do}.")
_DETAILS = ("{name} {value}", "the {name} is {value}", "for {value}", '"{value}"')
_TRIES, _DECLINED, _LONGEST_REPORT = 8, 0.1, 160


async def draft_tasks(explorer: Explorer, each: int) -> list[Task]:
    """Up to `each` tasks for each tool that works, and a few requests that none serves."""
    tasks: dict[str, Task] = {}
    for tool in (tool for tool in explorer.tools if tool.name in explorer.values):
        for number in range(each):
            for attempt in range(_TRIES):
                kind = _KINDS[number % len(_KINDS)] if 2 * attempt < _TRIES else "act"
                turns = await _turns(explorer, tool, kind)
                if turns and (words := " ".join(turn.user for turn in turns)) not in tasks:
                    tasks[words] = Task(kind=kind, turns=turns)
                    break
    for request in unserved_requests(explorer.tools)[: round(_DECLINED * len(tasks))]:
        turn = Turn(user=request, calls=[], reply=explorer.rng.choice(DECLINES))
        tasks[request] = Task(kind="decline", turns=[turn])
    return list(tasks.values())


async def _turns(explorer: Explorer, tool: Tool, kind: str) -> list[Turn] | None:
    """A request, after a question or an error if `kind` says so. None if its calls fail."""
    rng, goal = explorer.rng, explorer.draw(tool)
    calls, said = _with_lookups(explorer, goal)
    actions, state = await explorer.run(calls)
    writes = tool.name in explorer.writes
    if any(action.result.failed for action in actions) or (writes and state == explorer.state):
        return None
    done: dict[str, Any] = {"calls": calls, "reply": _report(actions[-1], has_written=writes)}
    if kind == "act":
        return [Turn(user=_request(explorer, tool, said), **done)]
    schemas = {one.name: merged(one.parameters) for one in explorer.tools}
    needed = [name for name, (call, _) in said.items() if name in schemas[call.name]["required"]]
    if kind == "recover":
        needed = [
            n for n in needed if said[n][0] == calls[0] and _is_checked(explorer, calls[0], n)
        ]
    if not needed:
        return None
    name = rng.choice(needed)
    (call, value), noun = said[name], _noun(name)
    if kind == "ask":
        vague = _request(explorer, tool, {key: one for key, one in said.items() if key != name})
        return [
            Turn(user=vague, calls=[], reply=f"Please tell me the {noun}."),
            Turn(user=f"{value}.", **done),
        ]
    unknown = rng.choice(made_up(name, merged(schemas[call.name]["properties"][name]), rng) or [0])
    wrong = Call(name=call.name, arguments=call.arguments | {name: unknown})
    [action], _ = await explorer.run([wrong])
    failing = Turn(
        user=_request(explorer, tool, said | {name: (wrong, unknown)}),
        calls=[wrong],
        reply=f"That did not work for {unknown}. Is there another {noun}?",
        may_fail=[call.name],
    )
    return [failing, Turn(user=f"Try {value}.", **done)] if failing.foresees(action) else None


def _with_lookups(explorer: Explorer, goal: Call) -> tuple[list[Call], dict[str, tuple[Call, Any]]]:
    """The calls that lead to the goal, and what the user must say, with the call that takes it.

    People know names rather than ids, so a value that a lookup gives is mostly looked up.
    """
    calls, said = list[Call](), dict[str, tuple[Call, Any]]()
    for name, value in goal.arguments.items():
        finding = [
            action.call
            for action in explorer.lookups
            if action.call and action.call.name != goal.name and _finds(action, value)
        ]
        if finding and _is_checked(explorer, goal, name) and explorer.rng.random() < 0.8:
            calls.append(lookup := explorer.rng.choice(finding))
            said |= {key: (lookup, one) for key, one in lookup.arguments.items()}
        else:
            said[name] = goal, value
    taken = [(call, name) for call in calls for name in call.arguments]
    if any(said[name][0] != call for call, name in taken):  # two parameters have one name
        return [goal], {name: (goal, value) for name, value in goal.arguments.items()}
    return [*calls, goal], said


def _finds(lookup: Action, value: object) -> bool:
    """Whether its result is one record, which has the value although its arguments do not."""
    result, given = json_or_text(lookup.result.text), lookup.call and lookup.call.arguments
    records = result if isinstance(result, list) else [result]
    found = {str(leaf) for _, leaf in leaves(records)} if len(records) == 1 else set()
    return bool(given) and str(value) in found - {str(one) for _, one in leaves(given)}


def _is_checked(explorer: Explorer, call: Call, name: str) -> bool:
    return (call.name, name) in explorer.checked


def _request(explorer: Explorer, tool: Tool, said: dict[str, tuple[Call, Any]]) -> str:
    rng, sentence = explorer.rng, re.split(r"\.(?:\s|$)|\n", tool.description.strip())[0]
    wish = sentence if sentence and rng.random() < 0.7 else _noun(tool.name)
    # A bare value is clear only where no other could be meant.
    forms: Sequence[str] = _DETAILS if len(said) == 1 else _DETAILS[:2]
    details = [
        (_DETAILS[1] if isinstance(value, bool) else rng.choice(forms)).format(
            name=_noun(name), value=value
        )
        for name, (_, value) in said.items()
    ]
    listed = " and ".join(rng.sample(details, len(details)))
    parts = {"do": wish[0].lower() + wish[1:], "with": listed}
    parts |= {key.title(): text[:1].upper() + text[1:] for key, text in parts.items()}
    return rng.choice(_REQUESTS if listed else ("{Do}.", "Please {do}.")).format_map(parts)


def _report(action: Action, *, has_written: bool) -> str:
    result = json_or_text(action.result.text)
    parts = [
        f"{_noun(path[-1])} {value}" if path and not path[-1].isdigit() else str(value)
        for path, value in leaves(result)
        if value is not None
    ]
    while len(", ".join(parts)) > _LONGEST_REPORT:
        parts.pop()
    told = ", ".join(parts).rstrip(".")
    if has_written:
        return f"Done: {told}." if told else "Done."
    return f"I found: {told}." if told else "Done."


def _noun(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[_-]", " ", name).lower()
