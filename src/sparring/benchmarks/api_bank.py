"""API-Bank's three levels (Li et al., 2023), in the form that ToolRL publishes them.

Level 2's tasks 6, 13, 14, 19, 25 and 54 call a tool that is not offered.
"""

import ast
import re
import warnings
from functools import partial
from pathlib import Path
from typing import Any

from sparring.benchmarks.files import files_in, reading, records_in
from sparring.benchmarks.question import Answer, Question, as_tool, tool_name
from sparring.chat.openai_format import CallBody, ChatMessage, ToolCall
from sparring.jsontext import parse_json
from sparring.types import Role, Tool

_ADVICE = "Give --data the folder benchmarks/API-Bank of ToolRL's repository."
_TOOL = re.compile(r"^\d+\. (?:Name: )?(\w+)(?:\nDescription)?: (.*)\nParameters: (.*)$", re.M)
_ENTRY = re.compile(r"<(user|response|tool_call|obs)>(.*?)</\1>", re.S)
_LONGEST_LITERAL = 10_000


def questions(data: Path) -> list[Question]:
    """Read the questions, each of which asks for the next call of a dialogue."""
    found = []
    with files_in(data, "level-?-api_processed.json*", _ADVICE) as paths:
        for level, path in {path.name[: len("level-1")]: path for path in paths}.items():
            for number, (place, record) in enumerate(records_in(path)):
                with reading(f"{path.name}, {place}"):
                    found.append(_question(f"{level}-{number}", level, record))
    return found


def _question(name: str, level: str, record: dict[str, Any]) -> Question:
    call = record["answer"][0] if isinstance(record["answer"], list) else record["answer"]
    is_right = partial(_is_right, call["name"], call["parameters"])
    tools, messages = _tools(record["system"]), _dialogue(record["user"])
    if not (tools and messages):
        raise ValueError("it has no tools or no dialogue")
    return Question(name, name, level, messages, tools, call, is_right)


def _tools(system: str) -> list[Tool]:
    tools = []
    for name, description, listed in _TOOL.findall(system):
        fields = ast.literal_eval(listed)
        tools.append(as_tool(name, description, {"properties": fields, "required": [*fields]}))
    return tools


def _dialogue(history: str) -> list[ChatMessage]:
    messages: list[ChatMessage] = []
    for tag, text in _ENTRY.findall(history):
        if tag == "tool_call":
            call = parse_json(text)
            body = CallBody(name=call["name"], arguments=call["parameters"])
            entry = ToolCall(id=f"call_{len(messages)}", function=body)
            messages.append(ChatMessage(role="assistant", tool_calls=[entry]))
        elif tag == "obs":
            answered = f"call_{len(messages) - 1}"
            messages.append(ChatMessage(role="tool", content=text.strip(), tool_call_id=answered))
        else:
            role: Role = "user" if tag == "user" else "assistant"
            messages.append(ChatMessage(role=role, content=text.strip()))
    return messages


def _is_right(name: str, arguments: dict[str, str], answer: Answer) -> bool:
    if len(answer.calls) != 1 or (call := answer.calls[0]).name != tool_name(name):
        return False
    return call.arguments.keys() == arguments.keys() and all(
        value == arguments[key] or (not isinstance(value, str) and value == _spelt(arguments[key]))
        for key, value in call.arguments.items()
    )


def _spelt(text: str) -> Any:
    """The value that a text spells, since the references hold numbers and lists as text."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text) if len(text) < _LONGEST_LITERAL else text
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text
