"""Puts a conversation's messages in order: each reply, and then the results of its own calls."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from sparring.chat.openai_format import ChatMessage, ToolCall
from sparring.jsontext import json_or_text

_ERROR = re.compile(
    r"\s*((HTTP )?[45]\d\d:? )?(internal server )?(\w*(error|exception)|traceback)\b", re.I
)


class LoggedMessage(ChatMessage):
    """A chat message from a log. A `weight` of 0 marks a reply that is not trained on."""

    name: str | None = None
    weight: float | None = None


@dataclass
class Step:
    """A message, with a result or None for each of its calls."""

    role: str
    text: str
    calls: list[ToolCall] = field(default_factory=list)
    results: list[str | None] = field(default_factory=list)
    is_taught: bool = True


def steps_of(messages: Sequence[LoggedMessage]) -> list[Step]:
    """Pair calls with results. Raises ValueError for a stray result, or a partly missing set."""
    steps: list[Step] = []
    previous = None
    for message in messages:
        if message.role == "tool":
            step, index = _call_of(message, steps)
            step.results[index] = message.content
        elif message.role != "assistant":
            steps.append(Step(message.role, message.content))
        elif message.tool_calls or message.content.strip() or previous == "user":
            is_taught = message.weight != 0
            # One reply is often logged in parts: its words, and each of its calls.
            continues = previous == "assistant" and steps[-1].is_taught == is_taught
            if not continues or (steps[-1].calls and not message.tool_calls):
                steps.append(Step("assistant", "", is_taught=is_taught))
            steps[-1].text = "\n".join(filter(None, [steps[-1].text, message.content]))
            steps[-1].calls += message.tool_calls or []
            steps[-1].results += [None] * len(message.tool_calls or [])
        else:
            continue
        previous = message.role
    for step in steps[:-1]:
        if None in step.results and any(text is not None for text in step.results):
            name = step.calls[step.results.index(None)].function.name
            raise ValueError(f"the call to '{name}' has no result, though one beside it has")
    return [step for index, step in enumerate(steps) if not _is_false_start(steps, index)]


def reports_error(result: str) -> bool:
    """Whether a logged result is a failure. Many services send `"error": null` on success."""
    data = json_or_text(result)
    if isinstance(data, dict):
        return bool(data.get("error") or data.get("errors")) or data.get("status") == "error"
    return isinstance(data, str) and bool(_ERROR.match(data))


def _call_of(result: LoggedMessage, steps: Sequence[Step]) -> tuple[Step, int]:
    """Find a result's call by id, else by tool, else in order. Later replies may reuse an id."""
    wanted = result.tool_call_id
    for step in reversed(steps):
        waiting = [index for index, text in enumerate(step.results) if text is None]
        found = [index for index in waiting if wanted and step.calls[index].id == wanted]
        found = found or [index for index in waiting if not (wanted and step.calls[index].id)]
        named = [index for index in found if step.calls[index].function.name == result.name]
        if found:
            return step, (named or found)[0]
        if step.calls and (not wanted or any(call.id == wanted for call in step.calls)):
            break
    if wanted and any(step.calls for step in steps):
        raise ValueError(f"a result has the id '{wanted}', but no call with that id awaits one")
    raise ValueError("a tool's result follows no call")


def _is_false_start(steps: Sequence[Step], index: int) -> bool:
    """A call of weight 0 that is made anew at once, with no error to say why, and never used.

    As context, it would teach the right call only as a second try.
    """
    step = steps[index]
    if step.is_taught or not step.calls or index + 1 == len(steps):
        return False
    retry, results = steps[index + 1], [text or "" for text in step.results]
    names = [{call.function.name for call in one.calls} for one in (step, retry)]
    if not retry.is_taught or names[0] != names[1] or any(map(reports_error, results)):
        return False
    others = [one for one in steps if one is not step]
    known = [one.text for one in others if one.role != "assistant"]
    known += [text or "" for one in others for text in one.results]
    used = [one.text for one in steps[index + 1 :]]
    used += [call.call.key for one in steps[index + 1 :] for call in one.calls]
    return (_words(results) - _words(known)).isdisjoint(_words(used))


def _words(texts: Sequence[str]) -> set[str]:
    return set(re.findall(r"\w+", " ".join(texts).casefold()))
