"""The pool, the rejected drafts and each variant beside its seed, in the report."""

from collections import Counter
from collections.abc import Collection, Iterator

from sparring.config.files import read_toml
from sparring.data.tasks import read_tasks
from sparring.methods.curriculum.journal import Journal
from sparring.methods.curriculum.pool import Zone
from sparring.reporting.panels import Chart, Gallery, Panel, Series, SideBySide, by_step
from sparring.reporting.sample import spread
from sparring.reporting.transcripts import clip, wanted_in
from sparring.runs.folder import RunFolder
from sparring.runs.redaction import redact
from sparring.types import Task, Turn

_MOST_REASONS, _MOST_VARIANTS = 12, 1000
_FATES = {"burn_in": "too hard", "drift": "drifted", "stuck": "stuck", "capacity": "no room"}


def curriculum_panels(run: RunFolder) -> Iterator[Panel]:
    def zone(name: str) -> Series:
        return by_step(pooled, name, lambda line: line["curriculum"][name])

    if not (pooled := [line for line in run.metrics() if "curriculum" in line]):
        return
    note = "The pool's tasks by mean progress. Those at the boundary teach most."
    yield Chart("Zones", note, "stack", list(map(zone, [*Zone, "unmeasured"])))
    counts = sum((Counter(m["curriculum"].get("rejected", {})) for m in pooled), Counter[str]())
    if reasons := dict(counts.most_common(_MOST_REASONS)):
        series = Series("attempts", list(reasons), list(reasons.values()))
        yield Chart("Rejected drafts", "By stage and reason.", "bars", [series])
    if "synthetic" not in pooled[-1]["curriculum"]:
        return  # it only chose among the user's tasks
    note = "Each task that the curriculum wrote, beside its seed."
    yield Gallery("Variants", note, _variants(run, pooled[-1]["step"]))


def _variants(run: RunFolder, steps: int) -> list[SideBySide]:
    made, fates = [], dict[str, str]()
    for step, record in Journal(run).until(steps).items():
        made += [(step, arrival) for arrival in record["arrivals"] if "variant" in arrival]
        fates |= dict.fromkeys(record["injected"], "in the pool")
        fates |= {name: f"retired: {_FATES[why]}" for name, why in record["retired"].items()}
    tasks = {task.id: task for task in read_tasks(run.task_file("tasks")).values()}
    tasks |= {one["variant"]["id"]: Task.model_validate(one["variant"]) for _, one in made}
    redacted, shown = read_toml(run.config_file)["env"].get("redact", []), []
    for step, arrival in spread(made, _MOST_VARIANTS):
        seed, name = arrival["seed"], arrival["variant"]["id"]
        before, after = (_script(tasks[one], redacted) for one in (seed, name))
        tags = {"Kind": tasks[name].kind or "base", "Fate": fates.get(name, "queued")}
        sides = {f"Seed {seed}": before, f"Variant {name}": after}
        shown.append(SideBySide(after[0]["text"], f"step {step} · {name}", tags, sides))
    return shown


def _script(task: Task, redacted: Collection[str]) -> list[dict[str, str]]:
    """What the user says, and what is wanted after each turn."""
    lines = []
    for turn in redact(task.model_dump(mode="json"), redacted)["turns"]:
        if turn["new_tools"]:
            lines.append(("system", f"New tools: {', '.join(turn['new_tools'])}"))
        lines.append(("user", turn["user"]))
        lines += [("assistant", text) for text in wanted_in(Turn.model_validate(turn))]
    return [{"role": role, "text": clip(text)} for role, text in lines]
