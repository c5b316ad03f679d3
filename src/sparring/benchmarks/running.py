"""Chooses a benchmark's questions, has them answered, and sums up."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from sparring.benchmarks import acebench, api_bank, bfcl
from sparring.benchmarks.answers import AnswerFile
from sparring.benchmarks.models import BenchmarkModel, open_model
from sparring.benchmarks.question import Question
from sparring.errors import InputError, SparringError, suggest
from sparring.evaluation.intervals import wilson
from sparring.llm import NoReply
from sparring.progress import Observer
from sparring.runs.files import read_json, write_json
from sparring.runs.folder import RunFolder
from sparring.seeds import derive_seed

_FROM_FILES = {"api-bank": api_bank.questions, "acebench": acebench.questions}
_AT_ONCE = 16


def choose_questions(
    benchmark: str, data: Path | None, categories: Sequence[str], limit: int | None
) -> list[Question]:
    """Pick up to `limit` tasks from each category, or prefix. A larger limit adds to a smaller."""
    if benchmark not in (known := [*_FROM_FILES, "bfcl"]):
        raise InputError(f"no benchmark '{benchmark}'. {suggest(benchmark, known)}")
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


def run_benchmark(
    benchmark: str,
    questions: Sequence[Question],
    source: str,
    overrides: Mapping[str, Any],
    out: Path | None,
    observer: Observer,
) -> dict[str, Any]:
    """Ask what has not been answered yet, and return the scores. A run also stores them."""
    run = RunFolder(Path(source))
    with open_model(source, overrides, observer.note) as model:
        final = run.checkpoints.state().final if run.exists else None
        usual = run.benchmark_folder / f"{benchmark}-{final}.jsonl"
        if not final:
            name = re.sub(r"[^\w.-]+", "-", model.name).strip(".-")
            usual = Path("runs", "benchmarks", f"{benchmark}-{name}.jsonl")
        answers = AnswerFile(out or usual, {"benchmark": benchmark} | model.facts)
        reused = sum(answers.answer_to(question) is not None for question in questions)
        failures = _ask(model, questions, answers, observer)
    result: dict[str, Any] = {"benchmark": benchmark, "file": str(answers.path)}
    result |= _scores(questions, answers)
    result["warnings"] = [
        f"{len(failures)} questions count as wrong, and will be asked again next time: {failure}"
        for failure in failures[:1]
    ]
    if reused and model.may_have_changed:
        result["warnings"].append(
            f"{reused} answers are from before. If the server's model has changed, use a new --out."
        )
    if final and not out:
        about = {"benchmark": benchmark, "checkpoint": final, "facts": model.facts}
        _keep(run.benchmark_folder / f"{benchmark}.scores.json", about, result["by_category"])
    return result


def _keep(path: Path, about: dict[str, Any], by_category: dict[str, Any]) -> None:
    """Store each category's largest sample, so that a spot check never replaces a whole result."""
    before = read_json(path) if path.exists() else {}
    kept = before["by_category"] if all(before.get(k) == v for k, v in about.items()) else {}
    larger = {c: s for c, s in by_category.items() if s["tasks"] >= kept.get(c, s)["tasks"]}
    write_json(path, about | {"by_category": kept | larger})


def _ask(
    model: BenchmarkModel, questions: Sequence[Question], answers: AnswerFile, observer: Observer
) -> list[NoReply]:
    due = [question for question in questions if answers.answer_to(question) is None]
    batches = [due[start : start + _AT_ONCE] for start in range(0, len(due), _AT_ONCE)]
    observer.begin("Answering", 0, len(batches) or None)
    failures: list[NoReply] = []
    for number, batch in enumerate(batches, 1):
        started, before = time.monotonic(), len(failures)
        for question, answer in zip(batch, model.ask(batch), strict=True):
            if isinstance(answer, NoReply):
                failures.append(answer)
            else:
                answers.add(question, answer)
        if len(failures) - before == min(_AT_ONCE, len(questions)):
            raise SparringError(f"{failures[-1]}. The same command continues.")
        observer.step({"step": number, "seconds": time.monotonic() - started})
    return failures


def _scores(questions: Sequence[Question], answers: AnswerFile) -> dict[str, Any]:
    passed: dict[str, dict[str, bool]] = defaultdict(dict)
    faults: Counter[str] = Counter()
    for question in questions:
        answer, tasks = answers.answer_to(question), passed[question.category]
        is_right = answer is not None and question.is_right(answer)
        tasks[question.task] = tasks.get(question.task, True) and is_right
        faults.update(filter(None, [answer.fault if answer else "no_reply"]))
    every = [outcome for tasks in passed.values() for outcome in tasks.values()]
    by_category = {category: _share([*tasks.values()]) for category, tasks in passed.items()}
    return _share(every) | {"by_category": by_category, "faults": dict(faults)}


def _share(outcomes: Sequence[bool]) -> dict[str, Any]:
    success, tasks = fmean(outcomes), len(outcomes)
    return {"tasks": tasks, "success": success, "interval": list(wilson(success, tasks))}
