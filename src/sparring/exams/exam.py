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
from sparring.runs.files import read_json, write_json
from sparring.runs.folder import RunFolder
from sparring.seeds import derive_seed
from sparring.training.observer import Observer

_FROM_FILES = {"api-bank": api_bank.questions, "acebench": acebench.questions}
_AT_ONCE = 16


def choose_questions(
    benchmark: str, data: Path | None, categories: Sequence[str], limit: int | None
) -> list[Question]:
    """Those categories, or the ones that begin so. A larger `limit` on each adds to a smaller."""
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
    chosen: set[str] = set()
    for wanted in categories or [""]:
        meant = [wanted] if wanted in tasks else [c for c in tasks if c.startswith(wanted)]
        if not meant:
            raise InputError(f"{benchmark} has no category '{wanted}'. {suggest(wanted, tasks)}")
        chosen.update(task for one in meant for task in sorted(tasks[one], key=derive_seed)[:limit])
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
        reused = sum(sheet.answer_to(question) is not None for question in questions)
        failures = _ask(examinee, questions, sheet, observer)
    result: dict[str, Any] = {"benchmark": benchmark, "file": str(sheet.path)}
    result |= _scores(questions, sheet)
    result["warnings"] = [
        f"{len(failures)} questions count as wrong, and will be asked again next time: {failure}"
        for failure in failures[:1]
    ]
    if reused and examinee.may_have_changed:
        result["warnings"].append(
            f"{reused} answers are from before. If the server's model has changed, use a new --out."
        )
    if final and not out:
        about = {"benchmark": benchmark, "checkpoint": final, "facts": examinee.facts}
        _keep(run.benchmark_folder / f"{benchmark}.scores.json", about, result["by_category"])
    return result


def _keep(path: Path, about: dict[str, Any], by_category: dict[str, Any]) -> None:
    """Each category's largest sample, so that a spot check does not replace a whole result."""
    before = read_json(path) if path.exists() else {}
    kept = before["by_category"] if all(before.get(k) == v for k, v in about.items()) else {}
    larger = {c: s for c, s in by_category.items() if s["tasks"] >= kept.get(c, s)["tasks"]}
    write_json(path, about | {"by_category": kept | larger})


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
