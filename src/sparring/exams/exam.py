"""Chooses a benchmark's questions, has them answered, and sums up."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from sparring.errors import InputError, SparringError, suggest
from sparring.evaluation.intervals import wilson
from sparring.exams import acebench, api_bank, bfcl
from sparring.exams.examinees import Examinee, open_examinee
from sparring.exams.question import Question
from sparring.exams.sheet import Sheet
from sparring.remote.client import NoReply
from sparring.runs.files import write_json
from sparring.runs.folder import RunFolder
from sparring.seeds import derive_seed
from sparring.training.observer import Observer

_FROM_FILES = {"api-bank": api_bank.questions, "acebench": acebench.questions}
_AT_ONCE = 16


def choose_questions(
    benchmark: str, data: Path | None, categories: Sequence[str], limit: int | None
) -> list[Question]:
    """The categories that begin so, with `limit` tasks each. A larger limit adds to a smaller."""
    if benchmark not in (*_FROM_FILES, "bfcl"):
        raise InputError(
            f"no benchmark '{benchmark}'. {suggest(benchmark, [*_FROM_FILES, 'bfcl'])}"
        )
    if limit is not None and limit < 1:
        raise InputError(f"the limit is {limit}. Ask for at least one task.")
    if (data is None) == (benchmark in _FROM_FILES):
        advice = "Leave out --data." if data else "Name its files in --data."
        raise InputError(f"{benchmark} is {'' if data else 'not '}downloaded for you. {advice}")
    questions = _FROM_FILES[benchmark](data) if data else bfcl.questions()
    tasks: dict[str, set[str]] = defaultdict(set)
    for question in questions:
        tasks[question.category].add(question.task)
    for wanted in categories:
        if not any(category.startswith(wanted) for category in tasks):
            raise InputError(f"{benchmark} has no category '{wanted}'. {suggest(wanted, tasks)}")
    chosen = {
        task
        for category, own in tasks.items()
        if category.startswith(tuple(categories) or "")
        for task in sorted(own, key=derive_seed)[:limit]
    }
    return [question for question in questions if question.task in chosen]


def sit(
    benchmark: str,
    questions: Sequence[Question],
    source: str,
    overrides: Mapping[str, Any],
    out: Path | None,
    observer: Observer,
) -> dict[str, Any]:
    """Ask what has not been answered yet, and return the scores. A run keeps its own."""
    run = RunFolder(Path(source))
    with open_examinee(source, overrides, observer.note) as examinee:
        final = run.checkpoints.state().final if run.exists else None
        usual = run.benchmark_folder / f"{benchmark}-{final}.jsonl"
        if not final:
            name = re.sub(r"[^\w.-]+", "-", examinee.name).strip(".-")
            usual = Path("runs", "benchmarks", f"{benchmark}-{name}.jsonl")
        sheet = Sheet(out or usual, {"benchmark": benchmark} | examinee.facts)
        failures = _ask(examinee, questions, sheet, observer)
    result = {"benchmark": benchmark, "file": str(sheet.path)} | _scores(questions, sheet)
    result["warnings"] = [
        f"{len(failures)} questions count as wrong, and will be asked again next time: {failure}"
        for failure in failures[:1]
    ]
    if final and not out:
        write_json(run.benchmark_folder / f"{benchmark}.json", result | {"checkpoint": final})
    return result


def _ask(
    examinee: Examinee, questions: Sequence[Question], sheet: Sheet, observer: Observer
) -> list[NoReply]:
    due = [question for question in questions if sheet.answer_to(question) is None]
    batches = [due[start : start + _AT_ONCE] for start in range(0, len(due), _AT_ONCE)]
    observer.begin("Answering", 0, len(batches) or None)
    failures: list[NoReply] = []
    for number, batch in enumerate(batches, 1):
        started, before = time.monotonic(), len(failures)
        for question, answer in zip(batch, examinee.ask(batch), strict=True):
            if isinstance(answer, NoReply):
                failures.append(answer)
            else:
                sheet.add(question, answer)
        if len(failures) - before == min(_AT_ONCE, len(questions)):
            raise SparringError(f"{failures[-1]}. The same command continues.")
        observer.step({"step": number, "seconds": time.monotonic() - started})
    return failures


def _scores(questions: Sequence[Question], sheet: Sheet) -> dict[str, Any]:
    passed: dict[str, dict[str, bool]] = defaultdict(dict)
    faults: Counter[str] = Counter()
    for question in questions:
        answer, tasks = sheet.answer_to(question), passed[question.category]
        is_right = answer is not None and question.is_right(answer)
        tasks[question.task] = tasks.get(question.task, True) and is_right
        faults.update(filter(None, [answer.fault if answer else "no_reply"]))
    every = [outcome for tasks in passed.values() for outcome in tasks.values()]
    by_category = {category: _share([*tasks.values()]) for category, tasks in passed.items()}
    return _share(every) | {"by_category": by_category, "faults": dict(faults)}


def _share(outcomes: Sequence[bool]) -> dict[str, Any]:
    success, tasks = fmean(outcomes), len(outcomes)
    return {"tasks": tasks, "success": success, "interval": list(wilson(success, tasks))}
