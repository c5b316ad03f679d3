"""Finds calls that work by trying them, each from a fresh start.

A parameter's values come from a *column*: one field of the state, of the tools' results, or of
values made up from its schema. A column suits it if its values work and a made-up one fails, or if
a made-up one is written there.
"""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from sparring.chat.schemas import merged
from sparring.envs.env import NOT_SENT, EnvFactory
from sparring.envs.session import open_session
from sparring.jsontext import json_or_text, leaves
from sparring.scaffold.made_up import made_up, typed
from sparring.types import Action, Call, Schema, State, Task, Tool, Turn

Columns = dict[tuple[str, ...], list[Any]]
_NOWHERE = Task(turns=[Turn(user="-", calls=[])])
_TRIES, _MOST_VALUES, _ROUNDS = 200, 50, 2
_MARKS = ("Zqxv", 7919)  # which no state holds


@dataclass
class Explorer:
    """Learns `values`: for each tool that it got to work, what each parameter can be."""

    factory: EnvFactory
    timeout: float
    rng: random.Random
    tools: Sequence[Tool] = ()
    values: dict[str, dict[str, list[Any]]] = field(default_factory=dict)
    checked: set[tuple[str, str]] = field(default_factory=set)  # those that refuse unknown values
    writes: set[str] = field(default_factory=set)  # the tools that were seen to change the state
    lookups: list[Action] = field(default_factory=list)  # calls of the other tools that worked
    failures: dict[str, str] = field(default_factory=dict)  # why a tool never worked
    state: State = field(default_factory=dict)

    async def explore(self) -> None:
        """The second round has the first one's results, such as ids, to draw on."""
        async with open_session(self.factory, _NOWHERE, self.timeout) as session:
            self.tools, self.state = session.tools, await session.state()
        for tool in [*self.tools] * _ROUNDS:
            if tool.name not in self.values:
                await self._learn(tool)

    async def run(self, calls: Sequence[Call]) -> tuple[list[Action], State]:
        """The calls' results, and the state after them."""
        async with open_session(self.factory, _NOWHERE, self.timeout) as session:
            return [await session.act(call) for call in calls], await session.state()

    def draw(self, tool: Tool) -> Call:
        """A call with every required argument, and some of the others."""
        required = merged(tool.parameters)["required"]
        given = {
            name: self.rng.choice(values)
            for name, values in self.values[tool.name].items()
            if values and (name in required or self.rng.random() < 0.5)
        }
        return Call(name=tool.name, arguments=given)

    async def _learn(self, tool: Tool) -> None:
        schema = merged(tool.parameters)
        fields = {name: merged(one) for name, one in schema["properties"].items()}
        options = {name: self._options(name, one) for name, one in fields.items()}
        if empty := [name for name in schema["required"] if not options.get(name)]:
            self.failures[tool.name] = f"no value is known for '{empty[0]}'"
            return
        for attempt in range(_TRIES):
            # The likeliest columns come first, and the search widens.
            reach = 1 + attempt // 8
            chosen = {n: self.rng.choice(options[n][:reach]) for n in schema["required"]}
            call = Call(
                name=tool.name, arguments={n: self.rng.choice(c) for n, c in chosen.items()}
            )
            [action], _ = await self.run([call])
            if action.result == NOT_SENT:
                self.failures[tool.name] = "it may write outside the toolbox, so it was not called"
                return
            if not action.result.failed and not _is_empty(action, is_patient=attempt < _TRIES // 2):
                break
            self.failures[tool.name] = f"every call failed, the last with {action.result.text:.80}"
        else:
            return
        self.failures.pop(tool.name, None)
        values = {n: await self._column(call, n, fields[n], chosen.get(n)) for n in fields}
        self.values[tool.name] = values
        drawn = {one.key: one for one in (self.draw(tool) for _ in range(_MOST_VALUES))}
        tried = [await self.run([call]) for call in drawn.values()]
        if any(state != self.state for _, state in tried):
            self.writes.add(tool.name)
        else:
            self.lookups += [action for [action], _ in tried if not action.result.failed]

    async def _column(
        self, working: Call, name: str, schema: Schema, column: list[Any] | None
    ) -> list[Any]:
        """The values for one parameter of a call that works with one from `column`."""
        marks = typed(_MARKS, schema)
        own = made_up(name, schema, self.rng)
        if "enum" in schema or not marks:
            return own
        marked = working.model_copy(update={"arguments": working.arguments | {name: marks[0]}})
        [action], state = await self.run([marked])
        if action.result.failed or _is_empty(action, is_patient=True):
            self.checked |= {(working.name, name)} if column and column != own else set()
            return column or next(iter(self._options(name, schema)), [])
        landed = (key for key, value in _all_cells(state) if value == marks[0])
        held = (typed(columns_of(self.state).get(key, []), schema) for key in landed)
        return [*next(held, []), *own]

    def _options(self, name: str, schema: Schema) -> list[list[Any]]:
        """The columns that a parameter might take, those that share a word with it first."""
        own = made_up(name, schema, self.rng)
        if "enum" in schema:
            return [own]
        results = defaultdict(list)
        for action in self.lookups:
            results[action.call.name if action.call else ""].append(
                json_or_text(action.result.text)
            )
        columns = columns_of(self.state) | columns_of(dict(results))
        stems = [word[:4] for word in name.lower().split("_")]
        ranked = sorted(columns, key=lambda key: -sum(s in key[-1].lower() for s in stems))
        found = list(filter(None, (typed(columns[key], schema) for key in ranked)))
        return list(filter(None, [*found[:1], own, *found[1:]]))


def columns_of(data: dict[str, Any]) -> Columns:
    """Values by field. A table of records has one column for each field, and one of its keys."""
    columns: Columns = defaultdict(list)
    for key, value in _all_cells(data):
        if value is not None and len(columns[key]) < _MOST_VALUES and value not in columns[key]:
            columns[key].append(value)
    return dict(columns)


def _all_cells(data: dict[str, Any]) -> Iterator[tuple[tuple[str, ...], Any]]:
    return (cell for name, part in data.items() for cell in _cells(part, (name,)))


def _cells(
    data: Any, key: tuple[str, ...], *, is_record: bool = False
) -> Iterator[tuple[tuple[str, ...], Any]]:
    """An attribute's dict is a table, and the dicts within a table or a list are records."""
    if isinstance(data, list):
        yield from (cell for item in data for cell in _cells(item, key, is_record=True))
    elif not isinstance(data, dict):
        yield key, data
    elif is_record:
        yield from (cell for name, item in data.items() for cell in _cells(item, (*key, name)))
    else:
        yield from (((*key, f"{key[-1]} id"), name) for name in data)
        yield from _cells(list(data.values()), key)


def _is_empty(action: Action, *, is_patient: bool) -> bool:
    """A search that finds nothing has not been understood, unless nothing better turns up."""
    result = json_or_text(action.result.text)
    return is_patient and isinstance(result, list | dict) and not any(leaves(result))
