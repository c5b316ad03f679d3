"""BFCL V4's single-turn categories (Patil et al., 2025), scored by the wheel's own checker.

The checker rejects seven published references: simple_java_36, _64 and _65,
live_simple_106-63-0 and _112-68-0, and live_multiple_862-181-3 and _964-207-0.
"""

from functools import cache, partial
from types import ModuleType, SimpleNamespace
from typing import Any

from sparring.benchmarks.question import Answer, Question, as_tool
from sparring.chat.openai_format import ChatMessage
from sparring.envs.bfcl import wheel
from sparring.types import Tool

_OF_CALLS = ("simple", "multiple", "parallel", "parallel_multiple")
_LANGUAGES = {"simple_java": "java", "simple_javascript": "javascript"}
_WHETHER_TO_CALL = {"irrelevance": False, "live_irrelevance": False, "live_relevance": True}
CATEGORIES = (
    "simple_python",
    *_LANGUAGES,
    *_OF_CALLS[1:],
    *(f"live_{name}" for name in _OF_CALLS),
    *_WHETHER_TO_CALL,
)
_MODEL = "ours"


def questions() -> list[Question]:
    found = []
    for category in CATEGORIES:
        entries = wheel.read_lines(name := f"BFCL_v4_{category}")
        expected = [_WHETHER_TO_CALL.get(category)] * len(entries)
        if category not in _WHETHER_TO_CALL:  # in the same order, though some ids differ
            expected = [one["ground_truth"] for one in wheel.read_lines(f"possible_answer/{name}")]
        found += [_question(category, *pair) for pair in zip(entries, expected, strict=True)]
    return found


def _question(category: str, entry: dict[str, Any], expected: Any) -> Question:
    messages = [ChatMessage(**message) for message in entry["question"][0]]
    tools = [_tool(function, _LANGUAGES.get(category)) for function in entry["function"]]
    is_right = partial(_is_right, category, entry["function"], expected)
    return Question(entry["id"], entry["id"], category, messages, tools, expected, is_right)


def _tool(function: dict[str, Any], language: str | None) -> Tool:
    """A function as a tool. The checker takes Java's and JavaScript's values as source strings."""
    parameters = function["parameters"]
    if language:
        fields = {
            name: {
                "type": "string",
                "description": f"{field['description']} Write it in {language}: {_type(field)}",
            }
            for name, field in parameters["properties"].items()
        }
        parameters = parameters | {"properties": fields}
    return as_tool(function["name"], function["description"], parameters)


def _type(field: dict[str, Any]) -> str:
    return f"{field['type']}<{field['items']['type']}>" if "items" in field else str(field["type"])


def _is_right(category: str, functions: list[Any], expected: Any, answer: Answer) -> bool:
    if isinstance(expected, bool):
        return bool(answer.calls) == expected
    checker = _module("eval_checker/ast_eval/ast_checker")
    calls = [{call.name: call.arguments} for call in answer.calls]
    language = checker.Language(_LANGUAGES.get(category, "python"))
    try:
        verdict = checker.ast_checker(functions, calls, expected, language, category, _MODEL)
    except (LookupError, TypeError, ValueError, AttributeError):  # on values of unforeseen types
        return False
    return bool(verdict["valid"])


@cache
def _module(path: str) -> ModuleType:
    if path == "constants/model_config":  # which would import every vendor's client
        models = ModuleType(path)
        vars(models)["MODEL_CONFIG_MAPPING"] = {_MODEL: SimpleNamespace(underscore_to_dot=True)}
        return models
    return wheel.run_module(path, _module)
