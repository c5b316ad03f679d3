"""BFCL's 800 multi-turn entries as task files, in three splits."""

import ast
from functools import cache
from pathlib import Path
from typing import Any

from sparring.data.tasks import format_tasks
from sparring.envs.bfcl import wheel
from sparring.envs.bfcl.env import LONG_CONTEXT
from sparring.envs.bfcl.simulators import MODULES, tools_of
from sparring.envs.cache import cached_file
from sparring.errors import InputError, suggest
from sparring.jsontext import parse_json
from sparring.seeds import derive_seed, shuffled
from sparring.textfiles import read_text
from sparring.types import Call, Task, Tool, Turn

CATEGORIES = ("base", "miss_func", "miss_param", "long_context")
_SPLITS = {"train": "tasks", "val": "validation_tasks", "test": "eval_tasks"}
_SCENARIOS = {"train": slice(100), "val": slice(100, 125), "test": slice(125, None)}
_SPLIT_FILE = "multi_turn_split_ids.json"
_NO_CALL_REPLY = "I cannot do that yet: a tool or a value is missing."


def split_files(split: Path | None, simulator: str | None = None) -> dict[str, Path]:
    """Write each split to the cache, and return the files by their `[env]` keys."""
    tasks = all_tasks()
    ids = _read_split(split, tasks) if split else _seeded_split(tasks)
    if simulator:
        if simulator not in MODULES:
            hint = suggest(simulator, MODULES)
            raise InputError(f"'env.simulator': BFCL has no '{simulator:.60}'. {hint}")
        ids = {name: [one for one in ids[name] if simulator in tasks[one].state] for name in ids}
        if not ids["train"]:
            raise InputError(f"no training task of {split} uses {simulator}. Add some.")
    texts = {name: format_tasks(tasks[one] for one in ids[name]) for name in ids if ids[name]}
    folder = f"bfcl-{wheel.VERSION}"
    return {_SPLITS[name]: cached_file(folder, name, text) for name, text in texts.items()}


@cache
def all_tasks() -> dict[str, Task]:
    """Every task, by its published id."""
    tasks: dict[str, Task] = {}
    for category in CATEGORIES:
        name = f"BFCL_v4_multi_turn_{category}"
        answers = {a["id"]: a["ground_truth"] for a in wheel.read_lines(f"possible_answer/{name}")}
        tasks |= {e["id"]: _task(e, answers[e["id"]], category) for e in wheel.read_lines(name)}
    return tasks


def _task(entry: dict[str, Any], answers: list[list[str]], category: str) -> Task:
    involved = entry["involved_classes"]
    tools = {tool.name: tool for name in involved for tool in tools_of(name)}
    turns = [
        Turn(
            user=messages[0]["content"] if messages else _announcement(),
            calls=[_call(text, tools) for text in calls],
            new_tools=entry.get("missed_function", {}).get(str(index)),
            reply=None if calls else _NO_CALL_REPLY,
        )
        for index, (messages, calls) in enumerate(zip(entry["question"], answers, strict=True))
    ]
    state = {name: entry["initial_config"].get(name, {}) for name in involved}
    state |= {LONG_CONTEXT: True} if category == "long_context" else {}
    return Task(id=entry["id"], kind=category, state=state, turns=turns)


def _call(text: str, tools: dict[str, Tool]) -> Call:
    node = ast.parse(text, mode="eval").body
    assert isinstance(node, ast.Call)
    name = ast.unparse(node.func)
    given = dict(zip(tools[name].parameters["properties"], node.args, strict=False))
    given |= {keyword.arg: keyword.value for keyword in node.keywords}
    return Call(name=name, arguments={key: ast.literal_eval(v) for key, v in given.items()})


@cache
def _announcement() -> str:
    """What the benchmark's user says when a withheld tool appears."""
    [text] = [
        ast.literal_eval(node.value)
        for node in ast.parse(wheel.read("constants/default_prompts.py")).body
        if isinstance(node, ast.Assign)
        and ast.unparse(node.targets[0]) == "DEFAULT_USER_PROMPT_FOR_ADDITIONAL_FUNCTION_FC"
    ]
    return str(text)


def _seeded_split(tasks: dict[str, Task]) -> dict[str, list[str]]:
    """Split by scenario, with a fixed seed so that runs are comparable."""
    scenarios = sorted({int(name.rpartition("_")[2]) for name in tasks})
    order = shuffled(scenarios, derive_seed("bfcl split"))
    return {
        name: [f"multi_turn_{kind}_{n}" for n in sorted(order[share]) for kind in CATEGORIES]
        for name, share in _SCENARIOS.items()
    }


def _read_split(path: Path, tasks: dict[str, Task]) -> dict[str, list[str]]:
    path = path / _SPLIT_FILE if path.is_dir() else path
    advice = 'Write {"train": [ids], "val": [ids], "test": [ids]}.'
    try:
        given = parse_json(read_text(path))
    except ValueError as error:
        raise InputError(f"{path}: not valid JSON ({error}). {advice}") from None
    split: dict[str, list[str]] = {}
    seen: set[str] = set()
    for key, ids in given.items() if isinstance(given, dict) else []:
        name = key.strip().lower().replace("validation", "val")
        if name not in _SPLITS or name in split or not isinstance(ids, list):
            raise InputError(f"{path}: '{key:.60}' is not one of three lists of ids. {advice}")
        for one in map(str, ids):
            if one not in tasks:
                hint = suggest(one[:60], tasks) if "multi" in one.lower() else advice
                raise InputError(f"{path}: BFCL has no task '{one:.60}'. {hint:.80}")
            if one in seen:
                raise InputError(f"{path}: '{one}' is listed twice. Keep it in one split.")
            seen.add(one)
        split[name] = ids
    if not split.get("train"):
        raise InputError(f"{path} lists no training tasks. {advice}")
    return split
