"""Puts runs, the page's code and the charting library into one file."""

import base64
import dataclasses
import hashlib
import os
import tomllib
from collections.abc import Callable, Sequence
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import jinja2
from jinja2.utils import htmlsafe_json_dumps

from sparring.evaluation.scores import assess
from sparring.reporting.charts import (
    held_out_misses,
    held_out_violations,
    preferences,
    training_charts,
)
from sparring.reporting.sample import sample_file, sample_training
from sparring.reporting.transcripts import describe_episode, describe_task
from sparring.runs.episodes import read_episodes
from sparring.runs.files import write_whole
from sparring.runs.folder import RunFolder
from sparring.textfiles import read_text

MOST_EPISODES = 3000  # of training, shared among the runs
_MOST_PAIRS = 300
_ASSETS = Path(__file__).with_name("assets")
_HELD_OUT = ("eval_tasks", "hold_out")
_STAGES = {
    "base": "Untrained",
    "sft": "After the warm start",
    "grpo": "After RL",
    "final": "After training",
}


def write_page(
    runs: Sequence[RunFolder], path: Path, panels: Callable[[RunFolder], list[dict[str, Any]]]
) -> None:
    """Write a page that needs no network, with each run's further `panels`.

    Its content policy lets no script run but its own two.
    """
    folders = [run.path.resolve() for run in runs]
    common = os.path.commonpath([folder.parent for folder in folders])
    names = [folder.relative_to(common).as_posix() for folder in folders]
    data = [
        _describe(run, name, len(runs), panels(run)) for run, name in zip(runs, names, strict=True)
    ]
    template, scripts, hashes = _assets()
    page = template.render(
        title=names[0] if len(names) == 1 else f"{len(names)} runs",
        data=htmlsafe_json_dumps(data, separators=(",", ":")),
        hashes=hashes,
    )
    start, end, rest = page.encode(errors="replace").rpartition(b"</body>")
    write_whole(path, b"".join([start, *scripts, end, rest]))


@cache
def _assets() -> tuple[jinja2.Template, list[bytes], list[str]]:
    """The template, the scripts as elements, and their hashes. A run writes the page often."""
    plotly = Path(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js")))
    scripts = [file.read_text(encoding="utf-8").encode() for file in (plotly, _ASSETS / "page.js")]
    hashes = [base64.b64encode(hashlib.sha256(script).digest()).decode() for script in scripts]
    pages = jinja2.Environment(loader=jinja2.FileSystemLoader(_ASSETS), autoescape=True)
    return pages.get_template("page.html"), [b"<script>%s</script>" % s for s in scripts], hashes


def _describe(
    run: RunFolder, name: str, share: int, panels: list[dict[str, Any]]
) -> dict[str, Any]:
    config, metrics = tomllib.loads(read_text(run.config_file)), run.metrics()
    summary = run.summary()
    groups = sample_training(run, MOST_EPISODES // share)
    charts = list(filter(None, training_charts(metrics, groups))) if metrics else []
    files = {stage: run.episode_file(f"eval-{stage}") for stage in ("base", "sft")}
    state = run.checkpoints.state()
    files |= {"grpo": run.episode_file(f"eval-{state.reinforced}")} if state.dpo else {}
    files |= {"final": run.episode_file(f"eval-{summary['final_checkpoint']}")} if summary else {}
    files = {stage: file for stage, file in files.items() if file.exists()}
    scores = _scores(files, summary)
    charts += filter(
        None, [held_out_misses(scores), preferences(state.dpo), held_out_violations(scores)]
    )
    return {
        "name": name,
        "model": Path(config["model"]).name,
        "steps": [len(metrics), config["train"]["steps"]],
        "seconds": summary and summary["seconds"],
        "held_out": summary["held_out"] if summary else any(map(config["env"].get, _HELD_OUT)),
        "scores": scores,
        "validation": state.validation,
        "charts": [*map(dataclasses.asdict, charts), *(p for p in panels if "series" in p)],
        "rollouts": sum(line["rollouts"] for line in metrics),
        "groups": [
            describe_task(group.episodes[0].task)
            | {"step": group.step, "episodes": list(map(describe_episode, group.episodes))}
            for group in groups
        ],
        "pairs": _before_and_after(files, _MOST_PAIRS // share),
        "sections": [panel for panel in panels if "series" not in panel],
    }


def _scores(files: dict[str, Path], summary: dict[str, Any] | None) -> list[dict[str, Any]]:
    known = summary["eval"] if summary else {}
    scores = {
        _STAGES[stage]: known.get(stage) or assess(read_episodes(file))
        for stage, file in files.items()
    }
    extras = summary["extra_eval"] if summary else {}
    scores |= {f"After training, {name}": score for name, score in extras.items()}
    return [score | {"stage": stage} for stage, score in scores.items()]


def _before_and_after(files: dict[str, Path], most: int) -> list[dict[str, Any]]:
    pairs: dict[str, dict[str, Any]] = {}
    for stage, file in files.items():
        by_task = {group[0].task.id: group[0] for group in reversed(sample_file(file, most))}
        for task, episode in reversed(by_task.items()):
            pair = pairs.setdefault(task, describe_task(episode.task) | {"episodes": []})
            pair["episodes"].append(describe_episode(episode) | {"stage": _STAGES[stage]})
    return list(pairs.values())
