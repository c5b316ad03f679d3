"""Each command's result, worded for people."""

from pathlib import Path
from typing import Any

from sparring.runs.episodes import read_episodes
from sparring.runs.folder import RunFolder
from sparring.types import Episode

_STAGES = {"base": "before training", "sft": "after the warm start", "final": "after training"}
_SPEAKERS = {"user": "user", "assistant": "agent", "tool": "tool"}
_NOT_HELD_OUT = "These are the training tasks. Set 'env.eval_tasks' to score new ones."


def describe_run(summary: dict[str, Any]) -> str:
    """One task as played before and after, then the scores."""
    run = RunFolder(Path(summary["run"]))
    before = read_episodes(run.episode_file("eval-base"))
    after = read_episodes(run.episode_file(f"eval-{summary['final_checkpoint']}"))
    # The first task, not the best one: an example should not flatter the scores.
    lines = ["", *_transcript("Before", before[0]), "", *_transcript("After", after[0]), ""]

    scores = {_STAGES[stage]: score for stage, score in summary["eval"].items()}
    if not run.episode_file("eval-sft").exists():
        del scores[_STAGES["sft"]]
    scores |= {f"after training, {name}": score for name, score in summary["extra_eval"].items()}
    width = max(map(len, scores))
    lines.append(f"{'':{width}}  success  reward  tasks")
    for label, score in scores.items():
        lines.append(
            f"{label:{width}}  {score['success']:7.2f}  {score['reward']:6.2f}  {score['tasks']:5}"
        )
    if not summary["held_out"]:
        lines.append(_NOT_HELD_OUT)
    minutes, seconds = divmod(round(summary["seconds"]), 60)
    cost = f"{minutes} min {seconds} s and {summary['peak_memory_mb'] / 1024:.1f} GB"
    model = run.checkpoints.folder / summary["final_checkpoint"]
    return "\n".join([*lines, "", f"That took {cost}. The model is in {model}"])


def describe_check(counts: dict[str, Any]) -> str:
    """What `check` found."""
    return (
        f"Ready: {counts['tasks']} training, {counts['validation_tasks']} validation and "
        f"{counts['eval_tasks']} held-out tasks; {counts['call_format']} calls to "
        f"{', '.join(counts['tools']) or 'no tools'}."
    )


def describe_score(score: dict[str, Any]) -> str:
    """What `eval` measured."""
    line = (
        f"Success {score['success']:.2f}, reward {score['reward']:.2f} on {score['tasks']} tasks."
    )
    if score["unscored"]:
        line += f" {score['unscored']} episodes could not be scored."
    return line if score["held_out"] else f"{line}\n{_NOT_HELD_OUT}"


def describe_recipes(listing: dict[str, Any]) -> str:
    """A line for each recipe."""
    return "\n".join(f"{r['name']}  {r['description']}" for r in listing["recipes"])


def _transcript(title: str, episode: Episode) -> list[str]:
    lines = [
        f"{title} training, task {episode.task.id} {'passes' if episode.success else 'fails'}:"
    ]
    for message in episode.messages:
        text = " ".join(message.content.split())
        lines.append(
            f"  {_SPEAKERS[message.role]:5}  {text if len(text) <= 160 else text[:157] + '...'}"
        )
    return lines
