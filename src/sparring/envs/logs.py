"""Conversations in OpenAI's `messages` form, as tasks and as recorded results."""

import re
from dataclasses import dataclass, field
from itertools import dropwhile
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from sparring.chat.openai_format import ChatMessage, ToolEntry, results_in_call_order
from sparring.envs.records import Record, read_records
from sparring.envs.replay import Reply
from sparring.errors import InputError
from sparring.jsontext import json_or_text
from sparring.types import Action, Call, LogEntry, Result, Task, Tool
from sparring.validation import validate

_TASK_KEYS = ("state", "kind", "evidence")
_SAID = (("system", "system"), ("prompt", "user"))
_ERROR = re.compile(
    r"\s*((HTTP )?[45]\d\d:? )?(internal server )?(\w*(error|exception)|traceback)\b", re.I
)


class _Entry(BaseModel):
    """Logs hold much else, such as times and usage, which is ignored."""

    messages: list[ChatMessage] = Field(min_length=1)
    tools: list[ToolEntry] | None = None


@dataclass(frozen=True)
class Logged:
    """A conversation: the task that it sets, the tools it offered and what its calls returned."""

    task: Task
    tools: list[Tool]
    actions: list[Action]
    messages: list[ChatMessage]
    replies: list[list[Reply]]  # for each turn, how its calls were grouped and introduced

    @property
    def task_with_log(self) -> Task:
        """The task, to be judged a decision at a time."""
        log: list[LogEntry] = []
        for message in dropwhile(lambda one: one.role != "user", self.messages):
            role = "user" if message.role == "system" else message.role
            text, calls = message.content, [entry.call for entry in message.tool_calls or []]
            if role == "assistant" and log[-1].role == "assistant" and not log[-1].calls:
                text = "\n".join(filter(None, [log.pop().content, text]))  # one reply, in parts
            if role != "assistant" or calls or text.strip():
                log.append(LogEntry(role=role, content=text, calls=calls))
        is_answered = any(entry.role == "assistant" for entry in log)
        return self.task.model_copy(update={"log": log}) if is_answered else self.task


@dataclass
class _Turn:
    user: str
    calls: list[Call] = field(default_factory=list)
    reply: str | None = None
    replies: list[Reply] = field(default_factory=list)

    @property
    def answered(self) -> bool:
        return bool(self.calls) or self.reply is not None


def is_log(record: dict[str, Any]) -> bool:
    """Whether a record is a conversation, or a request that holds one."""
    return "messages" in record or "request" in record


def read_logs(path: Path) -> dict[str, Logged]:
    """The file's conversations by place. A `prompt` with its `calls` is one too."""
    return conversations_in([(at, _as_log(record)) for at, record in read_records(path)], path)


def conversations_in(records: list[Record], path: Path) -> dict[str, Logged]:
    """A file's records as conversations. One that a later one only continues is left out."""
    placed = {f"{path}, {place}": record for place, record in records}
    logs = {place: read_conversation(record, place) for place, record in placed.items()}
    if not logs:
        raise InputError(f"{path} has no conversations. Write one on each line.")
    beginnings: set[int] = set()
    kept = {}
    for place, logged in reversed(logs.items()):
        marks = [0]
        for message in logged.messages:
            calls = tuple(entry.call.key for entry in message.tool_calls or [])
            marks.append(hash((marks[-1], message.role, message.content, calls)))
        if marks[-1] not in beginnings:
            kept[place] = logged
        beginnings.update(marks)
    return dict(reversed(kept.items()))


def read_conversation(record: dict[str, Any], place: str) -> Logged:
    """The assistant's calls become each turn's reference, and its last words the `reply`."""
    entry = validate(_Entry, _with_response(record), place)
    messages = results_in_call_order(entry.messages)
    system: list[str] = []
    turns: list[_Turn] = []
    actions: list[Action] = []
    waiting: list[Call] = []
    for message in messages:
        if message.role == "system" and not turns:
            system.append(message.content)
        elif message.role in ("user", "system"):
            if turns and not turns[-1].answered:
                turns[-1].user += f"\n\n{message.content}"
            else:
                turns.append(_Turn(message.content))
        elif message.role == "tool":
            if not waiting:
                raise InputError(f"{place}: a tool's result follows no call. Correct the order.")
            actions.append(Action(waiting.pop(0), Result(message.content)))
        elif turns:  # a greeting before the user has spoken is no part of any turn
            waiting = [call.call for call in message.tool_calls or []]
            if waiting:
                thought = "\n".join(filter(None, [turns[-1].reply, message.content]))
                turns[-1].replies.append(Reply(thought, len(waiting)))
            turns[-1].calls += waiting
            turns[-1].reply = None if waiting else message.content
    answered = [vars(turn) for turn in turns if turn.answered]
    replies = [turn.pop("replies") for turn in answered]
    if not answered:
        raise InputError(f"{place}: no user is answered there, so nothing is checked. Remove it.")
    fields = {key: record[key] for key in _TASK_KEYS if key in record}
    fields |= {"turns": answered, "system": "\n\n".join(system) if system else None}
    tools = [listed.tool for listed in entry.tools or []]
    return Logged(validate(Task, fields, place), tools, actions, messages, replies)


def reports_error(result: str) -> bool:
    """Whether a logged result is a failure. Many services send `"error": null` on success."""
    data = json_or_text(result)
    if isinstance(data, dict):
        return bool(data.get("error") or data.get("errors")) or data.get("status") == "error"
    return isinstance(data, str) and bool(_ERROR.match(data))


def _as_log(record: dict[str, Any]) -> dict[str, Any]:
    if is_log(record) or "prompt" not in record or not isinstance(record.get("calls"), list):
        return record
    entries = [{"function": call} for call in record["calls"]]
    reply = {"tool_calls": entries} if entries else {"content": record.get("reply")}
    said = [{"role": role, "content": record.get(key)} for key, role in _SAID if key in record]
    return record | {"messages": [*said, {"role": "assistant"} | reply]}


def _with_response(record: dict[str, Any]) -> dict[str, Any]:
    """Gateways log a request and its response side by side."""
    request = record.get("request", record)
    if not isinstance(request, dict):
        return {}
    try:
        reply = record["response"]["choices"][0]["message"]
        return request | {"messages": [*request["messages"], reply]}
    except (LookupError, TypeError):
        return request
