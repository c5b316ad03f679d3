"""Logged conversations, as tasks and as recorded results."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import dropwhile
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from sparring.chat.openai_format import ToolEntry, call_entry, tool_entry
from sparring.chat.validity import without_null_padding
from sparring.data.formats.reading import LogReader, is_log
from sparring.data.pairing import LoggedMessage, Step, steps_of
from sparring.data.records import TASKS, Record, stream_records
from sparring.errors import InputError
from sparring.types import Action, Call, LogEntry, ReplyShape, Result, Task, Tool
from sparring.validation import validate

_TASK_KEYS = ("state", "kind", "evidence")
_SAID = (("system", "system"), ("prompt", "user"))
_REPLIES = {"calls", "reply"}
_TABLE = replace(TASKS, key_columns=("messages", "prompt", "conversations", "query", "input"))
_COLUMNS = {*_TABLE.key_columns, *_TASK_KEYS, "system", "tools", "functions", "calls", "reply"}
_COLUMNS |= {"answers", "output", "response", "type", "level", "instruction", "instructions"}


class _Chat(BaseModel):
    messages: list[LoggedMessage] = Field(min_length=1)


@dataclass(frozen=True)
class Logged:
    """A conversation: the task that it sets, the tools it offered and what its calls returned."""

    task: Task
    tools: list[Tool]
    reads: frozenset[str]  # the tools that say that they only read
    actions: list[Action]
    log: list[LogEntry]
    replies: list[list[ReplyShape]]  # for each turn, how its calls were grouped and introduced
    untaught: frozenset[int]  # counting those replies and each turn's closing one

    @property
    def task_with_log(self) -> Task:
        """The task with its log attached, so that each decision is scored alone."""
        if not any(entry.is_decision for entry in self.log):
            return self.task
        return self.task.model_copy(update={"log": self.log, "offered": self.tools or None})

    @property
    def messages(self) -> list[dict[str, Any]]:
        """The log as OpenAI messages, which read back the same."""
        messages = as_messages(self.log)
        is_mute = not any(entry.role == "assistant" for entry in self.log)
        return [*messages, {"role": "assistant", "content": ""}] if is_mute else messages

    @property
    def record(self) -> dict[str, Any]:
        """The same with its system prompt and tools."""
        system = [{"role": "system", "content": self.task.system}] if self.task.system else []
        return {"messages": system + self.messages, "tools": list(map(tool_entry, self.tools))}


@dataclass
class _Turn:
    user: str
    steps: list[Step] = field(default_factory=list)

    @property
    def closing(self) -> Step | None:
        return None if self.steps[-1].calls else self.steps[-1]

    @property
    def fields(self) -> dict[str, Any]:
        calls = [entry.call for step in self.steps for entry in step.calls]
        return {"user": self.user, "calls": calls, "reply": self.closing and self.closing.text}


def as_messages(log: Sequence[LogEntry]) -> list[dict[str, Any]]:
    """Entries as OpenAI messages."""
    messages, waiting = [], list[str]()
    for place, entry in enumerate(log):
        message = entry.model_dump(exclude={"calls"}, exclude_none=True)
        if entry.calls:
            waiting = [f"call_{place}_{number}" for number in range(len(entry.calls))]
            message["tool_calls"] = list(map(call_entry, entry.calls, waiting))
        elif entry.role == "tool":
            message["tool_call_id"] = waiting.pop(0)
        messages.append(message)
    return messages


def read_logs(path: Path) -> dict[str, Logged]:
    """The file's conversations by place. A `prompt` with its `calls` is one too."""
    records = stream_records(path, _COLUMNS, _TABLE)
    return conversations_in(((at, _as_log(record)) for at, record in records), path)


def conversations_in(
    records: Iterable[Record], path: Path, skipped: list[str] | None = None
) -> dict[str, Logged]:
    """Read records as conversations, leaving out any that is a prefix or a copy of another.

    With `skipped`, an unreadable record's error is added there instead of raised.
    """
    reader, prefixes = LogReader(), set[int]()
    found: dict[int, tuple[str, Logged]] = {}
    for at, record in records:
        try:
            read = list(_conversations(reader, record, f"{path}, {at}"))
        except InputError as error:
            if skipped is None:
                raise
            skipped.append(str(error))
            continue
        for place, logged in read:
            *earlier, whole = _prefix_hashes(logged)
            prefixes.update(earlier)
            for prefix in (*earlier, whole):
                found.pop(prefix, None)
            if whole not in prefixes:
                found[whole] = place, logged
    if not found and not skipped:
        raise InputError(
            f"{path} has no conversations. Write one on each line. Requests that failed, and "
            "spans without messages, do not count."
        )
    return dict(found.values())


def read_conversation(record: dict[str, Any], place: str) -> Logged:
    found = list(_conversations(LogReader(), record, place))
    if len(found) != 1:
        raise InputError(f"{place}: it holds {len(found)} finished conversations. Give it one.")
    return found[0][1]


def _conversations(
    reader: LogReader, record: dict[str, Any], place: str
) -> Iterator[tuple[str, Logged]]:
    chats = reader.chats(record, place)
    fields = {key: record[key] for key in _TASK_KEYS if record.get(key) is not None}
    if "messages" not in record and "request" not in record:
        fields = {}  # another format means something else by them
    for number, chat in enumerate(chats, 1):
        own = place if len(chats) == 1 else f"{place} ({number})"
        yield own, _logged(chat, fields, own)


def _logged(chat: dict[str, Any], fields: dict[str, Any], place: str) -> Logged:
    """The assistant's calls become each turn's reference, and its last words the `reply`."""
    try:
        tools, reads = _tools(json.dumps(chat["tools"]))
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    messages = validate(_Chat, chat, place).messages
    _drop_padding(messages, chat["messages"], tools)
    try:
        steps = steps_of(messages)
    except ValueError as error:
        raise InputError(f"{place}: {error}. Correct or remove it.") from None
    said = list(dropwhile(lambda step: step.role != "user", steps))  # a greeting is no reply
    system = [step.text for step in steps[: len(steps) - len(said)] if step.role == "system"]
    turns = _turns(said)
    if not any(step.is_taught for turn in turns for step in turn.steps):
        raise InputError(f"{place}: no user is answered there, so nothing is checked. Remove it.")
    own = {
        "turns": [turn.fields for turn in turns],
        "system": "\n\n".join(system) if system else None,
    }
    log = [entry for step in said for entry in _entries(step)]
    actions = [
        Action(entry.call, Result(text))
        for step in said
        for entry, text in zip(step.calls, step.results, strict=True)
        if text is not None
    ]
    calling = [[step for step in turn.steps if step.calls] for turn in turns]
    replies = [[ReplyShape(step.text, len(step.calls)) for step in steps] for steps in calling]
    written = [s for t, steps in zip(turns, calling, strict=True) for s in (*steps, t.closing)]
    untaught = frozenset(n for n, step in enumerate(written) if step and not step.is_taught)
    task = validate(Task, fields | own, place)
    return Logged(task, tools, reads, actions, log, replies, untaught)


@lru_cache(maxsize=256)  # most rows list the same ones, which then take no room
def _tools(listed: str) -> tuple[list[Tool], frozenset[str]]:
    entries: dict[str, ToolEntry] = {}
    for number, given in enumerate(json.loads(listed), 1):
        entry = validate(ToolEntry, given, f"tool {number}")
        if entries.setdefault(entry.name, entry) != entry:
            raise InputError(f"two of its tools are named '{entry.name}'. Rename one.")
    reads = frozenset(name for name, entry in entries.items() if entry.only_reads)
    return [entry.tool for entry in entries.values()], reads


def _drop_padding(
    messages: Sequence[LoggedMessage], given: Sequence[dict[str, Any]], tools: Sequence[Tool]
) -> None:
    """Drop the nulls with which Arrow pads arguments that were saved as objects."""
    for message, raw in zip(messages, given, strict=True):
        listed = [raw["function_call"]] if raw.get("function_call") else raw.get("tool_calls")
        for entry, written in zip(message.tool_calls or [], listed or [], strict=True):
            if not isinstance(written.get("function", written).get("arguments"), str):
                body = entry.function
                schema = next((tool.parameters for tool in tools if tool.name == body.name), {})
                body.arguments = without_null_padding(body.arguments, schema)


def _turns(steps: Sequence[Step]) -> list[_Turn]:
    turns: list[_Turn] = []
    for step in steps:
        if step.role == "assistant":
            turns[-1].steps.append(step)
        elif turns and not turns[-1].steps:
            turns[-1].user += f"\n\n{step.text}"
        else:
            turns.append(_Turn(step.text))
    return [turn for turn in turns if turn.steps]


def _entries(step: Step) -> Iterator[LogEntry]:
    if step.role != "assistant":
        yield LogEntry(role="user", content=step.text)
    elif step.calls or step.text.strip():
        calls: list[Call] = [entry.call for entry in step.calls]
        yield LogEntry(
            role="assistant", content=step.text, calls=calls, weight=None if step.is_taught else 0
        )
    # A result is known by its place, so one that is missing leaves a gap before the others.
    if any(text is not None for text in step.results):
        yield from (LogEntry(role="tool", content=text or "") for text in step.results)


def _prefix_hashes(logged: Logged) -> list[int]:
    hashes = [hash((logged.task.system, json.dumps(logged.task.state, sort_keys=True)))]
    for entry in logged.log:
        calls = tuple(call.key for call in entry.calls)
        hashes.append(hash((hashes[-1], entry.role, entry.content, calls, entry.weight)))
    return hashes


def _as_log(record: dict[str, Any]) -> dict[str, Any]:
    if is_log(record) or "prompt" not in record:
        return record
    if not isinstance(calls := record.get("calls") or [], list) or not record.keys() & _REPLIES:
        return record
    reply = {"tool_calls": calls} if calls else {"content": record.get("reply")}
    said = [{"role": role, "content": record[key]} for key, role in _SAID if record.get(key)]
    return record | {"messages": [*said, {"role": "assistant"} | reply]}
