"""What the finished runs of a comparison add up to."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from sparring.evaluation.intervals import over_seeds_and_tasks, wilson
from sparring.evaluation.scores import outcomes_by_task
from sparring.runs.episodes import read_episodes
from sparring.runs.files import read_json
from sparring.runs.folder import RunFolder

_Scores = list[dict[str, float]]  # for each seed, by task


def tabulate(runs: Mapping[str, Sequence[RunFolder]]) -> dict[str, Any]:
    """A row for each variant. Differences are from the first, paired by seed and task."""
    rows, first = [], None
    for name, seeds in runs.items():
        summaries = [read_json(run.summary_file) for run in seeds]
        scores = [_by_task(run, summary) for run, summary in zip(seeds, summaries, strict=True)]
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
                **{
                    key: fmean(sum(line[key] for line in lines) for lines in steps)
                    for key in ("rollouts", "tokens_flat", "tokens_computed")
                },
                "informative_late": fmean(map(_informative_late, steps)),
                "seconds": fmean(summary["seconds"] for summary in summaries),
                "runs": [str(run.path) for run in seeds],
            }
        )
        first = first or scores
    return {"variants": rows}


def _informative_late(lines: Sequence[dict[str, Any]]) -> float:
    """The share of groups that carried signal in the last third of a run."""
    return fmean([line["informative_groups"] for line in lines[2 * len(lines) // 3 :]] or [0.0])


def _by_task(run: RunFolder, summary: dict[str, Any]) -> dict[str, float]:
    episodes = read_episodes(run.episode_file(f"eval-{summary['final_checkpoint']}"))
    prompts = {episode.task.id: episode.task.turns[0].user for episode in episodes}
    outcomes = outcomes_by_task(episodes)
    return {f"{task} {prompts[task]}": fmean(passed) for task, passed in outcomes.items()}


def _difference(scores: _Scores, first: _Scores) -> dict[str, Any] | None:
    if scores[0].keys() != first[0].keys():
        return None  # other held-out tasks
    gains = [[a[task] - b[task] for task in first[0]] for a, b in zip(scores, first, strict=True)]
    low, high = over_seeds_and_tasks(gains)
    if low == high:  # tasks that were not tried could still differ
        unseen = wilson(0, len(first[0]))[1]
        low, high = low - unseen, high + unseen
    return {"mean": fmean(map(fmean, gains)), "interval": [max(-1.0, low), min(1.0, high)]}
