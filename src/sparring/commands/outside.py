"""The benchmark results in a run's `benchmarks` folder: Sparring's own, and other harnesses'."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from sparring.errors import InputError, describe
from sparring.runs.files import read_json
from sparring.runs.folder import RunFolder
from sparring.textfiles import read_text

_Score = tuple[str, float, int]  # a category, its mean and its number of tasks
_VERDICTS = {"AnswerStatus.Solved": 1.0, "AnswerStatus.Unsure": 0.5}


def outside_scores(seeds: Sequence[RunFolder]) -> dict[str, dict[str, Any]]:
    """The score of each "benchmark/category", over the seeds that have it."""
    found: dict[str, list[tuple[float, int]]] = defaultdict(list)
    for run in seeds:
        for name, score, tasks in [*_own(run), *_of_harnesses(run.benchmark_folder)]:
            found[name].append((score, tasks))
    return {
        name: {
            "mean": fmean(score for score, _ in scores),
            "by_seed": [score for score, _ in scores],
            "tasks": min(tasks for _, tasks in scores),
        }
        for name, scores in sorted(found.items())
    }


def _own(run: RunFolder) -> Iterator[_Score]:
    for result in map(read_json, sorted(run.benchmark_folder.glob("*.scores.json"))):
        if result.get("checkpoint") == run.checkpoints.state().final:  # not trained on since
            for category, one in result["by_category"].items():
                yield f"{result['benchmark']}/{category}", one["success"], one["tasks"]


def _of_harnesses(folder: Path) -> Iterator[_Score]:
    for harness, (pattern, read) in _HARNESSES.items():
        seen = set()
        for path in sorted((folder / harness).rglob(pattern)):
            try:
                category, score, tasks = read(path)
            except (LookupError, ValueError, TypeError, AttributeError, RecursionError) as error:
                raise InputError(
                    f"{path} is no result of {harness} ({describe(error):.80}). Move it away."
                ) from None
            if category in seen:
                raise InputError(f"{folder / harness} has '{category}' twice. Keep one file.")
            seen.add(category)
            yield f"{harness}/{category}", score, tasks


def _tau2(path: Path) -> _Score:
    """tau2-bench's pass^1, which leaves out the simulations that could not be run."""
    results, passes = json.loads(read_text(path)), defaultdict(list)
    for one in results["simulations"]:
        if one["termination_reason"] != "infrastructure_error":
            passes[one["task_id"]].append((one["reward_info"] or {}).get("reward", 0) > 1 - 1e-6)
    domain = results["info"]["environment_info"]["domain_name"]
    return str(domain), fmean(map(fmean, passes.values())), len(passes)


def _score_file(path: Path) -> _Score:
    """The totals that BFCL's and ACEBench's score files both begin with."""
    totals, _ = json.JSONDecoder().raw_decode(read_text(path).lstrip())
    category = path.stem.removesuffix("_score").removeprefix("BFCL_v4_").removeprefix("data_")
    accuracy = totals["accuracy"] if "accuracy" in totals else totals["end_to_end_accuracy"]
    return category, float(accuracy), int(totals["total_count"])


def _pass_rate(path: Path) -> _Score:
    """StableToolBench's solvable pass rate. Its files begin with their test set, as in G1_tool."""
    queries = json.loads(read_text(path)).values()
    solved = [fmean(_VERDICTS.get(v, 0.0) for v in one["is_solved"].values()) for one in queries]
    return "_".join(path.stem.split("_")[:2]), fmean(solved), len(solved)


_HARNESSES: dict[str, tuple[str, Callable[[Path], _Score]]] = {
    "tau2": ("*.json", _tau2),
    "bfcl-harness": ("*_score.json", _score_file),
    "acebench-harness": ("*_score.json", _score_file),
    "stabletoolbench": ("*.json", _pass_rate),
}
