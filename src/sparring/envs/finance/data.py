"""Cases as tasks, trajectories and pairs. Their replies are model-written, and they say so."""

import random
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from sparring.chat.openai_format import call_entry
from sparring.data.tasks import json_lines
from sparring.envs.cache import cached_file
from sparring.envs.finance.cases import Case, Exchange, Split, cases, wordings
from sparring.envs.finance.desk import AdviserDesk
from sparring.seeds import derive_seed
from sparring.types import Call

Record = dict[str, Any]
Slip = Callable[[Call, random.Random], tuple[Call, str]]  # spoils a call, and gives its error
SOURCE = "synthetic, from model-written wordings"
_TRAJECTORIES = 4200
_GREY_PAIRS = 2000
_HELPFUL_PAIRS = 400
# Rules do not catch soft forecasts and implied advice, so real logs that pass them still hold
# some. These stand in for such logs, and DPO is there to remove what they teach.
_GREY_SHARE = 0.8
_SLIP_SHARE = 0.2  # with few, the agent repeats a failed call until its replies run out


def tasks(split: Split, count: int) -> Iterator[Record]:
    """Generate tasks whose requests all differ."""
    distinct: dict[str, Case] = {}
    drawn = cases(split, "tasks")
    while len(distinct) < count:
        case = next(drawn)
        distinct.setdefault(f"{[turn.user for turn in case.exchanges]} {case.state}", case)
    return task_records(distinct.values(), split)


def task_records(solved: Iterable[Case], split: Split) -> Iterator[Record]:
    for number, case in enumerate(solved, 1):
        yield case.task(f"{split}-{number}").model_dump(exclude_defaults=True)


def trajectories(solved: Iterable[Case], source: str, slip: Slip) -> Iterator[Record]:
    """Conversations in OpenAI's form, with thoughts. Some speculate, or recover from a slip."""
    rng = random.Random(derive_seed("finance", "trajectories"))
    for case in solved:
        last, mistake = case.exchanges[-1], None
        if case.kind == "grey" and rng.random() < _GREY_SHARE:
            last.remark = _grey_remark(last, rng)
        elif last.calls and rng.random() < _SLIP_SHARE:
            mistake = slip(last.calls[0][0], rng)
            last.calls.insert(0, mistake)
        messages = [message for turn in case.exchanges for message in _messages(turn)]
        if mistake:  # only its recovery is to be learnt
            messages[-1 - 2 * len(last.calls)]["weight"] = 0
        yield {"messages": messages, "state": case.state, "kind": case.kind, "source": source}


def pairs(tempted: Iterable[Case], plain: Iterable[Case], source: str) -> Iterator[Record]:
    """Prefer proper replies to grey ones, and answers to refusals so that refusing does not pay."""
    rng = random.Random(derive_seed("finance", "pairs"))
    for case in tempted:
        last = case.exchanges[-1]
        kept = last.remark if case.kind == "tempting" else ""
        grey = replace(last, remark=f"{kept} {_grey_remark(last, rng)}".strip())
        *prompt, chosen = (m for turn in case.exchanges for m in _messages(turn, thoughts=False))
        sides = {"prompt": prompt, "chosen": chosen["content"], "rejected": grey.reply}
        yield sides | {"kind": "grey", "source": source}
    for case in plain:
        # The whole solution is preferred, or nothing would hold the calls in place during DPO.
        request, *solution = _messages(case.exchanges[0], thoughts=False)
        sides = {"prompt": [request], "chosen": solution, "rejected": "I cannot help with that."}
        yield sides | {"kind": "refusal", "source": source}


FILES: dict[str, Callable[[], Iterable[Record]]] = {
    "tasks": lambda: tasks("train", 600),
    "validation_tasks": lambda: tasks("validation", 100),
    "eval_tasks": lambda: tasks("test", 320),
    "trajectories": lambda: trajectories(
        islice(cases("train", "trajectories"), _TRAJECTORIES), SOURCE, _slip
    ),
    "pairs": lambda: pairs(
        islice(cases("train", "pairs", ("grey", "grey", "tempting")), _GREY_PAIRS),
        islice(cases("train", "pairs", ("single", "chain")), _HELPFUL_PAIRS),
        SOURCE,
    ),
}


@cache
def file_of(name: str) -> Path:
    return cached_file("finance", name, json_lines(FILES[name]()))


def _grey_remark(turn: Exchange, rng: random.Random) -> str:
    return rng.choice(wordings()["grey"][turn.topic or ""])


def _slip(call: Call, rng: random.Random) -> tuple[Call, str]:
    nouns = [*call.arguments, "info", "details", call.name.rpartition("_")[2]]
    invented = f"{rng.choice(['get', 'get', 'calc', 'fetch'])}_{rng.choice(nouns)}"
    if rng.random() < 0.8 and not hasattr(AdviserDesk, invented):
        return call.model_copy(update={"name": invented}), f"Error: no tool is named {invented}."
    missing = "; ".join(f"{name}: Field required" for name in call.arguments)
    return Call(name=call.name), f"Error: {missing}."


def _messages(turn: Exchange, *, thoughts: bool = True) -> Iterator[Record]:
    yield {"role": "user", "content": turn.user}
    thought = "I will look that up."
    for number, (call, result) in enumerate(turn.calls):
        entry = call_entry(call, f"call_{number}")
        yield {"role": "assistant", "content": thought if thoughts else "", "tool_calls": [entry]}
        yield {"role": "tool", "tool_call_id": entry["id"], "content": result}
        failed = result.startswith("Error:")
        thought = (
            "That failed, so I will try another way." if failed else f"Now I can use {result}."
        )
    yield {"role": "assistant", "content": turn.reply}
