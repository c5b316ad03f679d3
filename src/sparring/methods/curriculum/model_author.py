"""A model in each of the paper's roles: planner, orchestrator, patcher, rewriter and judge."""

import copy
import json
import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sparring.chat.compact import write_call
from sparring.chat.signatures import list_tools
from sparring.growth.judge import BlindJudge
from sparring.jsontext import require_plain
from sparring.methods.curriculum.author import Author, Brief
from sparring.methods.curriculum.json_client import Example, JsonClient
from sparring.methods.curriculum.profile import data_edges
from sparring.methods.curriculum.traces import From, Trace, calls_of, with_field
from sparring.methods.curriculum.values import Value
from sparring.types import Call, Result, Schema, State, Task, Turn

_LONGEST_STATE = 4000  # characters that a prompt shows
_LONGEST_RESULT = 400
_MOST_EXAMPLES = 3
_UNWORDED = "…"
_SENTENCE = {"type": "string", "minLength": 4, "maxLength": 200}
_REQUEST = {"type": "string", "minLength": 4, "maxLength": 600}
_CLOSED = {"type": "object", "additionalProperties": False}

Roles = dict[str, set[tuple[bool, bool]]]  # by tool: whether it was fed, and whether it fed


def roles_in(traces: Sequence[Trace]) -> Roles:
    """For each tool, whether its calls have used earlier results and fed later calls."""
    roles: Roles = {}
    for trace in traces:
        for call, role in zip(trace.calls, _roles(trace), strict=True):
            roles.setdefault(call.name, set()).add(role)
    return roles


class ModelAuthor(Author):
    """An LLM author. Its variants are checked by their calls, whatever checks the seed had."""

    def __init__(
        self, brief: Brief, traces: Sequence[Trace], roles: Roles, client: JsonClient
    ) -> None:
        self._brief, self._seed, self._client = brief, brief.seed, client
        self._traces, self._known_roles = traces, roles
        self._story = ""

    async def plan(self) -> Task:
        seed, blocked = self._seed, self._brief.blocked_tools
        fields: dict[str, Schema] = {}
        for index, (fed, feeds) in enumerate(_roles(seed)):
            # A small planner mostly fails unless offered only tools that can stand here.
            fitting = [
                tool.name
                for tool in seed.tools
                for known in [self._known_roles.get(tool.name, {(fed, feeds)})]
                if any(was_fed == fed and (has_fed or not feeds) for was_fed, has_fed in known)
            ]
            allowed = [name for name in fitting if name not in blocked]
            fields[f"call_{index + 1}"] = {"enum": allowed or [seed.calls[index].name]}
        needs = [f"call_{b + 1} needs call_{a + 1}" for a, b in sorted(self._brief.profile.edges)]
        plan = await self._ask(
            seed.task.state,
            f"An example task:\n{_dialogue(seed)}\n\n"
            f"Plan a different task of the same shape: {'; '.join(needs) or 'independent calls'}. "
            f"Name a tool for each of {', '.join(fields)}. Then, as story, say in one sentence "
            "what the user wants, with other people and values than in the example.",
            _object(fields | {"story": _SENTENCE}),
        )
        self._story, names = plan["story"], iter(plan[key] for key in fields)
        turns = [
            Turn(user=_UNWORDED, calls=[Call(name=next(names)) for _ in turn.calls])
            for turn in seed.task.turns
            if turn.calls
        ]
        unsupported = {"evidence": None, "answer_evidence": None}
        return seed.task.model_copy(update={"turns": turns, **unsupported})

    async def fill(self, draft: Task, done: Sequence[Result]) -> Call:
        calls = calls_of(draft)
        tool = self._seed.tool(calls[len(done)].name)
        if not tool.parameters.get("properties"):
            return Call(name=tool.name)
        made = [_made(index, calls[index], result.text) for index, result in enumerate(done)]
        feeding = sorted(a + 1 for a, b in data_edges(self._seed) if b == len(done))
        uses = "".join(f" Use the result of call_{number}." for number in feeding)
        # Asked for the arguments alone, a model trained on calls gives a `name` the tool's name.
        call = await self._ask(
            draft.state,
            "\n".join([f"The story: {self._story}", *made])
            + f"\nWrite the next call, to {tool.name}."
            + (uses or " Whatever it names should exist in the state."),
            _object({"name": {"enum": [tool.name]}, "arguments": _CLOSED | tool.parameters}),
        )
        return Call(name=tool.name, arguments=call["arguments"])

    async def patch(self, draft: Task, call: Call, failure: Result) -> State | None:
        path = {"type": "array", "items": {"type": "string"}, "minItems": 1, "maxItems": 8}
        edits = {"type": "array", "items": _object({"path": path, "value": {}}), "maxItems": 4}
        reply = await self._ask(
            draft.state,
            f"{write_call(call)} fails: {failure.text:.{_LONGEST_RESULT}}\n"
            "Edit the state so that it works. Each of the edits has a path, which lists the keys "
            "from the top, and the value to put there. Give none if the state is not the cause.",
            _object({"edits": edits}),
        )
        state = copy.deepcopy(draft.state)
        try:
            for edit in reply["edits"]:
                _put(state, edit["path"], edit["value"])
            require_plain(state)
        except (TypeError, ValueError):
            return None
        return state if state != draft.state else None

    async def word(self, trace: Trace, *, rewrite: bool) -> Task:
        turns = range(len(trace.task.turns))
        if rewrite:
            requests = await self._requests(trace, turns, f"The story: {self._story}")
        else:
            requests = [(await self._requests(trace, [turn], ""))[0] for turn in turns]
        return with_field(trace.task, "user", requests)

    async def judge(self, trace: Trace) -> str | None:
        judge, log = BlindJudge(self._client.decide, self._brief.system, trace.tools), trace.log
        for place in (place for place, entry in enumerate(log) if entry.calls):
            if complaint := await judge.complaint(log, place):
                return complaint
        return None

    async def repair(self, trace: Trace, complaint: str) -> Task | None:
        earlier = " ".join(json.dumps(turn.user, ensure_ascii=False) for turn in trace.task.turns)
        turns = range(len(trace.task.turns))
        blank = replace(trace, task=with_field(trace.task, "user", [_UNWORDED for _ in turns]))
        context = f"The story: {self._story}\nThis wording will not do: {earlier} {complaint}"
        return with_field(trace.task, "user", await self._requests(blank, turns, context))

    async def withhold(self, turn: Turn, name: str, value: Value) -> tuple[str, str] | None:
        shown = {"request": "Book me a table in another city.", "answer": "In Porto."}
        reply = await self._ask(
            {},
            _for_withholding(turn.user, name, value),
            _object({"request": _REQUEST, "answer": _SENTENCE}),
            [(_for_withholding("Book me a table in Porto.", "city", "Porto"), shown)],
        )
        return reply["request"], reply["answer"]

    async def _requests(self, trace: Trace, turns: Sequence[int], context: str) -> list[str]:
        """What the user says in some turns of a task that has no words yet."""
        reply = await self._ask(
            trace.task.state,
            f"{context}\n{_for_wording(trace, turns)}".lstrip(),
            _object({f"turn_{turn + 1}": _REQUEST for turn in turns}),
            [_wording_of(example) for example in self._examples(trace)],
        )
        return [reply[f"turn_{turn + 1}"].strip() or _UNWORDED for turn in turns]

    def _examples(self, trace: Trace) -> list[Trace]:
        """A few training tasks that, between them, show how users ask for the trace's tools."""
        whole = [one for one in self._traces if all(turn.calls for turn in one.task.turns)]
        random.Random(self._client.seed).shuffle(whole)
        unshown = {call.name for call in trace.calls}
        chosen: list[Trace] = []
        while whole and unshown and len(chosen) < _MOST_EXAMPLES:
            best = max(whole, key=lambda one: len(unshown & {call.name for call in one.calls}))
            if unshown.isdisjoint(names := {call.name for call in best.calls}):
                break
            chosen.append(best)
            unshown -= names
        return chosen

    async def _ask(
        self, state: State, question: str, schema: Schema, examples: Sequence[Example] = ()
    ) -> Any:
        tools = list_tools(self._seed.tools).partition("\n")[2]
        system = (
            f"You write practice tasks for an assistant, and reply in JSON. Its tools:\n{tools}\n"
            f"The state: {json.dumps(state, ensure_ascii=False):.{_LONGEST_STATE}}"
        )
        return await self._client.ask(system, question, schema, examples)


def _for_wording(trace: Trace, turns: Sequence[int]) -> str:
    lines, told = [], set()
    for turn in turns:
        calls = [index for index, of in enumerate(trace.turn_of) if of == turn]
        sources = [source for index in calls for source in trace.sources[index].values()]
        hidden = dict.fromkeys(str(s.value) for s in sources if s.kind == From.RESULT)
        named = dict.fromkeys(str(s.value) for s in sources if s.kind != From.RESULT)
        news = [value for value in named if value not in told]
        told.update(news)
        lines.append(
            f"turn_{turn + 1} leads to: {', '.join(write_call(trace.calls[i]) for i in calls)}."
            + (f" The user does not know {' or '.join(hidden)}." if hidden else "")
            + (f" It must mention {' and '.join(news)}." if news else "")
        )
    ask = "Write what the user says in each turn: a request in plain words, naming no tool."
    return "\n".join([*lines, ask])


def _wording_of(trace: Trace) -> Example:
    said = {f"turn_{number + 1}": turn.user for number, turn in enumerate(trace.task.turns)}
    return _for_wording(trace, range(len(said))), said


def _for_withholding(request: str, name: str, value: Value) -> str:
    return (
        f"A user wrote: {request}\nWrite this request again without the {name}, {value}, so that "
        "the assistant must ask for it. Then write the user's answer, which gives it."
    )


def _roles(trace: Trace) -> list[tuple[bool, bool]]:
    edges = data_edges(trace)
    feeding, fed = {a for a, _ in edges}, {b for _, b in edges}
    return [(index in fed, index in feeding) for index in range(len(trace.calls))]


def _object(fields: dict[str, Any]) -> Schema:
    return _CLOSED | {"properties": fields, "required": list(fields)}


def _made(index: int, call: Call, result: str) -> str:
    return f"call_{index + 1}: {write_call(call)} returns {result:.{_LONGEST_RESULT}}"


def _dialogue(trace: Trace) -> str:
    lines = []
    for number, turn in enumerate(trace.task.turns):
        lines.append(f"The user: {turn.user}")
        calls = [index for index, of in enumerate(trace.turn_of) if of == number]
        lines += [_made(index, trace.calls[index], trace.results[index]) for index in calls]
    return "\n".join(lines)


def _put(holder: Any, path: Sequence[str], value: Any) -> None:
    """Set the value at a path, creating dicts on the way. An index past a list's end appends."""
    key, *rest = path
    if isinstance(holder, list):
        if (index := min(abs(int(key)), len(holder))) == len(holder):
            holder.append({})
        inner = holder[index] = holder[index] if rest else value
    elif isinstance(holder, dict):
        inner = holder[key] = holder.get(key, {}) if rest else value
    else:
        raise TypeError("the path leads through a plain value")
    if rest:
        _put(inner, rest, value)
