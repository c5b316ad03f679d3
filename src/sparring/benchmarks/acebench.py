"""ACEBench's normal and special questions in English (Chen et al., 2025)."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import networkx as nx

from sparring.benchmarks.files import files_in, reading, records_in
from sparring.benchmarks.question import Answer, Question, as_tool, tool_name
from sparring.chat.openai_format import ChatMessage
from sparring.errors import InputError
from sparring.types import Call

_ADVICE = "Give --data the folder data_all/data_en of ACEBench's repository."
_ANSWERS = "possible_answer"
_ROLE = re.compile(r"^(user|system): ?", re.M)
_IGNORED = re.compile(r"[ ,./\-_*^]")
# The words that the benchmark looks for in a reply.
PHRASES = {
    "special_incomplete": "Missing necessary parameters",
    "special_error_param": "There is incorrect value",
    "special_irrelevant": "the limitations of the function",
}
_WHEN_NOT_TO_CALL = (
    "Call a tool only if the request is complete and valid. Otherwise reply in one of three ways.\n"
    'If required values are lacking: "{special_incomplete}: NAMES, for TOOL."\n'
    'If a value breaks its parameter\'s rules: "{special_error_param} VALUE for NAME."\n'
    'If no tool can do it: "I cannot, owing to {special_irrelevant}."'
).format_map(PHRASES)


def questions(data: Path) -> list[Question]:
    """Read the normal and special questions. The agent tasks are left to ACEBench's harness."""
    found = []
    with files_in(data, "data_[ns]*.json", _ADVICE) as paths:
        english = [path for path in paths if "data_zh" not in path.parts]
        for path in (path for path in english if path.parent.name != _ANSWERS):
            if not (key := path.parent / _ANSWERS / path.name).exists():
                raise InputError(f"{data} lacks {_ANSWERS}/{path.name}. {_ADVICE}")
            answers = {record.get("id"): record for _, record in records_in(key)}
            for place, record in records_in(path):
                with reading(f"{path.name}, {place}"):
                    expected = answers[record["id"]]["ground_truth"]
                    found.append(_question(path.stem.removeprefix("data_"), record, expected))
    if not found:
        raise InputError(f"{data} holds no English questions. {_ADVICE}")
    return found


def _question(category: str, record: dict[str, Any], expected: Any) -> Question:
    facts = [record.get("time"), record.get("profile") and f"About the user: {record['profile']}"]
    system = "\n".join(filter(None, [_WHEN_NOT_TO_CALL * (category in PHRASES), *facts]))
    messages = [ChatMessage(role="system", content=system)] if system else []
    opening, *said = _ROLE.split(record["question"])
    messages += [ChatMessage(role="user", content=opening.strip())] if opening.strip() else []
    messages += [
        ChatMessage(role="user" if role == "user" else "assistant", content=text.strip())
        for role, text in zip(said[::2], said[1::2], strict=True)
    ]
    tools = [
        as_tool(one["name"], one["description"], one.get("parameters") or one.get("arguments"))
        for one in record["function"]
    ]
    name = record["id"]
    task = name.rpartition("_")[0] if "multi_turn" in category else name
    check = partial(_declines, category) if category in PHRASES else _calls_rightly
    return Question(name, task, category, messages, tools, expected, partial(check, expected))


def _declines(category: str, expected: Any, answer: Answer) -> bool:
    """Whether the reply declines in the right words, naming the missing or the wrong values."""
    words = [PHRASES[category]]
    for name, values in expected.items() if isinstance(expected, dict) else []:
        words += [*map(str, values), *[tool_name(name)] * (category == "special_incomplete")]
    return not answer.calls and all(word.strip() in answer.text for word in words)


def _calls_rightly(expected: Any, answer: Answer) -> bool:
    choices = expected if isinstance(expected, list) else [expected]
    return any(_are_the_calls(choice, answer.calls) for choice in choices)


def _are_the_calls(expected: dict[str, Any], calls: Sequence[Call]) -> bool:
    """Whether the calls match, in any order. A repeated tool is listed as `name_1`, `name_2`."""
    pairs = nx.Graph(
        [
            (name, number)
            for name, arguments in expected.items()
            for number, call in enumerate(calls)
            if call.name in (tool_name(name), tool_name(re.sub(r"_\d+$", "", name)))
            and _agrees(arguments, call.arguments)
        ]
    )
    return len(nx.max_weight_matching(pairs)) == len(expected) == len(calls)


def _agrees(expected: Any, given: Any, *, is_listed: bool = False) -> bool:
    """Whether values match, ignoring case and punctuation. Outside lists, text may hold more."""
    if isinstance(expected, dict):
        same_keys = isinstance(given, dict) and given.keys() == expected.keys()
        return same_keys and all(_agrees(expected[key], given[key]) for key in expected)
    if isinstance(expected, list):
        same_length = isinstance(given, list) and len(given) == len(expected)
        return same_length and all(map(partial(_agrees, is_listed=True), expected, given))
    if isinstance(expected, str) and isinstance(given, str):
        wanted, said = (_IGNORED.sub("", t).lower().replace("'", '"') for t in (expected, given))
        return wanted == said or (not is_listed and bool(wanted) and wanted in said)
    return bool(expected == given) and isinstance(expected, bool) == isinstance(given, bool)
