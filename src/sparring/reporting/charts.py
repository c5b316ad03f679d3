"""The charts of every run. A method adds its own in `Method.panels`."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from sparring.evaluation.intervals import wilson
from sparring.reporting.panels import Chart, Series, by_step
from sparring.reporting.sample import StepGroup
from sparring.rewards.checks import first_wrong_call
from sparring.types import Fault, Metrics, Origin, Stop

_MOST_TOOLS = 12


def training_charts(
    metrics: Sequence[Metrics], groups: Sequence[StepGroup]
) -> Iterator[Chart | None]:
    """The charts of RL's steps."""

    def line(title: str, key: str, note: str, share: bool = True) -> Chart:
        return Chart.of_metric(title, note, metrics, key, share)

    yield from (_success(metrics), _reward(metrics))
    yield line("Informative groups", "informative_groups", "Groups whose rewards differ.")
    yield from (_reward_parts(metrics), _stops(metrics))
    yield line("Seconds a step", "seconds", "Steps get quicker as rollouts agree.", share=False)
    yield _errors(groups)
    yield line("Wrong calls (TIER)", "tier", "Calls with a name, argument or execution error.")
    yield _violations(metrics)
    yield line("Evidence recall", "evidence_recall", "The share of the evidence that was found.")
    yield line("Searches", "searches", "Distinct queries for each question.", share=False)


def _success(metrics: Sequence[Metrics]) -> Chart:
    series = by_step(
        metrics, "", lambda m: m["success"], lambda m: wilson(m["success"], m["tasks"])
    )
    note = "Sampled rollouts, with 95% intervals over the step's tasks."
    return Chart("Success in training", note, "lines", [series], share=True)


def _reward(metrics: Sequence[Metrics]) -> Chart:
    def band(line: dict[str, Any]) -> tuple[float, float]:
        reach = 2 * (line.get("reward_error") or 0.0)
        return line["reward"] - reach, line["reward"] + reach

    series = by_step(metrics, "", lambda m: m["reward"], band)
    return Chart("Reward", "With two standard errors over the step's groups.", "lines", [series])


def _reward_parts(metrics: Sequence[Metrics]) -> Chart:
    def part(name: str) -> Series:
        return by_step(metrics, name, lambda m: m["reward_parts"].get(name, 0.0))

    names = sorted({name for line in metrics for name in line["reward_parts"]}, reverse=True)
    return Chart("Reward by part", "The mean of each part.", "stack", list(map(part, names)))


def _stops(metrics: Sequence[Metrics]) -> Chart:
    def reason(stop: Stop) -> Series:
        return by_step(
            metrics, stop.value, lambda m: m["stops"].get(stop, 0) / sum(m["stops"].values())
        )

    series = [one for one in map(reason, Stop) if any(one.y)]
    note = "off_course: cut short at a stray call or a failed turn."
    return Chart("Why episodes stopped", note, "stack", series, share=True)


def _errors(groups: Sequence[StepGroup]) -> Chart:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for episode in (e for group in groups for e in group.episodes if e.origin == Origin.BASE):
        wrong = first_wrong_call(episode)
        for number, action in enumerate(a for turn in episode.turns for a in turn.actions):
            fault, tool = action.result.fault, action.call.name if action.call else "(unreadable)"
            if fault or number == wrong:
                tool = "(no such tool)" if fault == Fault.UNKNOWN_TOOL else tool
                counts[fault.value if fault else "not the right call"][tool] += 1
    tools = [tool for tool, _ in sum(counts.values(), Counter[str]()).most_common(_MOST_TOOLS)]
    series = [Series(kind, tools, [counts[kind][t] for t in tools]) for kind in sorted(counts)]
    note = "Failed calls, and each episode's first wrong one, in the episodes shown below."
    return Chart("Errors by tool", note, "bars", series)


def _violations(metrics: Sequence[Metrics]) -> Chart | None:
    def rule(name: str) -> Series:
        return by_step(metrics, name, lambda m: m["violations"].get(name, 0))

    names = sorted({name for line in metrics for name in line.get("violations", {})})
    note = "Training episodes that broke each rule."
    return Chart("Violations in training", note, "stack", list(map(rule, names))) if names else None


def held_out_misses(scores: Sequence[dict[str, Any]]) -> Chart | None:
    """Each evaluation's failed turns, by kind."""
    counts = {score["stage"]: score["misses"] for score in scores if "misses" in score}
    note = "Evaluation turns that failed, by the first thing that went wrong."
    return _by_stage("Misses by kind", note, counts)


def _by_stage(title: str, note: str, counts: dict[str, dict[str, int]]) -> Chart | None:
    kinds = sorted({kind for found in counts.values() for kind in found})
    series = [Series(k, list(counts), [one.get(k, 0) for one in counts.values()]) for k in kinds]
    return Chart(title, note, "bars", series) if series else None


def held_out_violations(scores: Sequence[dict[str, Any]]) -> Chart | None:
    """Each evaluation's violations, by rule."""
    counts = {
        score["stage"]: score["violations"]
        | {
            f"{rule} (watched)": round(share * (sum(score["stops"].values()) - score["unscored"]))
            for rule, share in score["watched"].items()
        }
        for score in scores
        if "violations" in score
    }
    note = "Evaluation episodes that broke each rule. No reward reads those that are watched."
    return _by_stage("Violations by rule", note, counts)


def preferences(steps: Sequence[Metrics]) -> Chart | None:
    """The DPO stage."""
    series = by_step(steps, "", lambda m: m["loss"])
    return Chart("DPO loss", "By its own steps, from 0.69.", "lines", [series]) if steps else None
