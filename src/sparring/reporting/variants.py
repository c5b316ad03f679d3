"""The curriculum's variants, each beside its seed."""

from collections.abc import Collection
from typing import Any

from sparring.envs.tasks import read_tasks
from sparring.reporting.transcripts import clip, wanted_in
from sparring.runs.folder import RunFolder
from sparring.runs.redaction import redact
from sparring.types import Task, Turn


def describe_variants(
    run: RunFolder, steps: int, most: int, redacted: Collection[str]
) -> list[dict[str, Any]]:
    """At most `most` of them, spread over the run, with what became of each."""
    rounds = run.journal.until(steps)
    if not rounds:
        return []
    tasks = {task.id: task for task in read_tasks(run.task_file("tasks")).values()}
    variants: dict[str, dict[str, Any]] = {}
    for step, record in rounds.items():
        for arrival in (arrival for arrival in record["arrivals"] if "variant" in arrival):
            task = Task.model_validate(arrival["variant"])
            tasks[task.id] = task
            variants[task.id] = {"seed": arrival["seed"], "step": step, "fate": "queued"}
        for name, fate in (
            dict.fromkeys(record["injected"], "in the pool") | record["retired"]
        ).items():
            variants[name]["fate"] = fate
    stride = -(-len(variants) // max(1, most)) or 1
    return [
        {"task": name, "kind": tasks[name].kind or "base"}
        | variant
        | {"sides": [_script(tasks[one], redacted) for one in (variant["seed"], name)]}
        for name, variant in list(variants.items())[::stride]
    ]


def _script(task: Task, redacted: Collection[str]) -> list[dict[str, str]]:
    """What the user says, and what is wanted after each turn."""
    lines = []
    for turn in redact(task.model_dump(mode="json"), redacted)["turns"]:
        if turn["new_tools"]:
            lines.append(("system", f"New tools: {', '.join(turn['new_tools'])}"))
        lines.append(("user", turn["user"]))
        lines += [("assistant", text) for text in wanted_in(Turn.model_validate(turn))]
    return [{"role": role, "text": clip(text)} for role, text in lines]
