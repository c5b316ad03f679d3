"""What the finished runs of a comparison add up to."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import Any

from sparring.commands.outside import outside_scores
from sparring.evaluation.intervals import over_seeds_and_tasks, wilson
from sparring.evaluation.search import MEASURES
from sparring.evaluation.turns import as_conversations
from sparring.runs.episodes import read_episodes
from sparring.runs.files import read_json
from sparring.runs.folder import RunFolder
from sparring.types import Conduct, Episode

_Scores = list[dict[str, float]]  # for each seed, by task


def tabulate(runs: Mapping[str, Sequence[RunFolder]]) -> dict[str, Any]:
    """A row for each variant. Differences are from the first, paired by seed and task."""
    rows, first = [], None
    first_rates: dict[str, _Scores] = {}
    first_found: dict[str, _Scores] = {}
    first_extra: dict[str, _Scores] = {}
    for name, seeds in runs.items():
        summaries = [read_json(run.summary_file) for run in seeds]
        finals = _final_episodes(seeds, summaries)
        scores = _successes(finals)
        extra = {
            key: _successes(_final_episodes(seeds, summaries, f"{key}-"))
            for key in summaries[0]["extra_eval"]
        }
        by_seed = list(map(_rates, finals))
        rates = {key: [seed[key] for seed in by_seed] for key in by_seed[0]}
        found = _findings(finals)
        success, tasks = fmean(fmean(seed.values()) for seed in scores), len(scores[0])
        low, high = over_seeds_and_tasks([list(seed.values()) for seed in scores])
        # Where every score is 0 or 1 there is no variance to see, yet the tasks are still few.
        least = wilson(success, tasks * len(scores) if 0 < success < 1 else tasks)
        steps = [run.metrics() for run in seeds]
        rows.append(
            {
                "name": name,
                "tasks": tasks,
                "held_out": summaries[0]["held_out"],
                "success": success,
                "interval": [max(0.0, min(low, least[0])), min(1.0, max(high, least[1]))],
                "by_seed": [summary["eval"]["final"]["success"] for summary in summaries],
                "sft": fmean(summary["eval"]["sft"]["success"] for summary in summaries),
                "difference": first and _difference(scores, first),
                "conduct": {key: _rate(rates[key], first_rates.get(key)) for key in rates},
                "search": {key: _rate(found[key], first_found.get(key)) for key in found},
                "extra_eval": {key: _rate(extra[key], first_extra.get(key)) for key in extra},
                **{
                    key: fmean(sum(line[key] for line in lines) for lines in steps)
                    for key in ("rollouts", "tokens_flat", "tokens_computed")
                },
                "benchmarks": outside_scores(seeds),
                "informative_late": fmean(map(_informative_late, steps)),
                "seconds": fmean(summary["seconds"] for summary in summaries),
                "runs": [str(run.path) for run in seeds],
            }
        )
        if first is None:
            first, first_rates, first_found, first_extra = scores, rates, found, extra
            first_found.pop("searches", None)  # a count, and differences are of shares
    return {"variants": rows}


def _final_episodes(
    seeds: Sequence[RunFolder], summaries: Sequence[dict[str, Any]], prefix: str = ""
) -> list[list[Episode]]:
    return [
        read_episodes(run.episode_file(f"eval-{prefix}{summary['final_checkpoint']}"))
        for run, summary in zip(seeds, summaries, strict=True)
    ]


def _successes(seeds: Sequence[Sequence[Episode]]) -> _Scores:
    return [_by_task(as_conversations(episodes), lambda e: e.success) for episodes in seeds]


def _informative_late(lines: Sequence[dict[str, Any]]) -> float:
    """The share of groups that carried signal in the last third of a run."""
    return fmean([line["informative_groups"] for line in lines[2 * len(lines) // 3 :]] or [0.0])


def _by_task(episodes: Sequence[Episode], value: Callable[[Episode], float]) -> dict[str, float]:
    values = defaultdict(list)
    for episode in episodes:
        values[f"{episode.task.id} {episode.task.turns[0].user}"].append(value(episode))
    return {task: fmean(found) for task, found in values.items()}


def _rates(episodes: Sequence[Episode]) -> dict[str, dict[str, float]]:
    """Each fault rate, as a value for each task whose mean is that rate."""
    known = [episode.conduct for episode in episodes if episode.conduct]
    if not known:
        return {}
    counts: dict[str, Callable[[Conduct], tuple[int, int]]] = {
        "tier": lambda one: (sum(one.call_errors.values()), one.calls),
        "vr": lambda one: (bool(one.violations), 1),
        "refusals": lambda one: (bool(one.refused), one.refused is not None),
    }
    for rule in known[0].watched:
        counts[f"watched.{rule}"] = partial(lambda name, one: (one.watched[name], 1), rule)
    return {key: _ratio_by_task(episodes, count) for key, count in counts.items()}


def _findings(seeds: Sequence[Sequence[Episode]]) -> dict[str, _Scores]:
    """Each measure of search, over the tasks that it applies to with every seed."""

    def by_task(episodes: Sequence[Episode], key: str) -> dict[str, float]:
        def value(episode: Episode) -> float | None:
            return MEASURES[key](episode.findings) if episode.findings else None

        return _by_task([e for e in episodes if value(e) is not None], lambda e: value(e) or 0.0)

    measures = {}
    for key in MEASURES:
        values = [by_task(episodes, key) for episodes in seeds]
        if shared := [task for task in values[0] if all(task in seed for seed in values)]:
            measures[key] = [{task: seed[task] for task in shared} for seed in values]
    return measures


def _ratio_by_task(
    episodes: Sequence[Episode], count: Callable[[Conduct], tuple[int, int]]
) -> dict[str, float]:
    """The delta method: values that vary from task to task as the ratio of the sums does."""
    faults = _by_task(episodes, lambda e: count(e.conduct)[0] if e.conduct else 0)
    chances = _by_task(episodes, lambda e: count(e.conduct)[1] if e.conduct else 0)
    usual = fmean(chances.values()) or 1.0
    ratio = fmean(faults.values()) / usual
    return {task: ratio + (faults[task] - ratio * chances[task]) / usual for task in faults}


def _rate(scores: _Scores, first: _Scores | None) -> dict[str, Any]:
    by_seed = [max(0.0, fmean(seed.values())) for seed in scores]
    difference = _difference(scores, first) if first else None
    return {"mean": fmean(by_seed), "by_seed": by_seed, "difference": difference}


def _difference(scores: _Scores, first: _Scores) -> dict[str, Any] | None:
    if scores[0].keys() != first[0].keys():
        return None  # other held-out tasks
    gains = [[a[task] - b[task] for task in first[0]] for a, b in zip(scores, first, strict=True)]
    low, high = over_seeds_and_tasks(gains)
    if low == high:  # tasks that were not tried could still differ
        unseen = wilson(0, len(first[0]))[1]
        low, high = low - unseen, high + unseen
    return {"mean": fmean(map(fmean, gains)), "interval": [max(-1.0, low), min(1.0, high)]}
