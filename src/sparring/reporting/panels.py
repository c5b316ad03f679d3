"""The report's charts. A method adds its own by adding a function to `PANELS`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from sparring.evaluation.intervals import wilson
from sparring.methods.curriculum.zones import Zone
from sparring.reporting.sample import StepGroup
from sparring.rewards.checks import first_wrong_call
from sparring.types import Fault, Origin, Stop

Metrics = Sequence[dict[str, Any]]
_MOST_TOOLS = 12


@dataclass(frozen=True)
class Series:
    """`band` holds an interval for each point."""

    name: str
    x: Sequence[int | str]
    y: Sequence[float]
    band: Sequence[tuple[float, float]] | None = None


@dataclass(frozen=True)
class Chart:
    """Runs are overlaid in a chart of `lines`; the other kinds show one run at a time."""

    title: str
    note: str
    kind: Literal["lines", "stack", "bars"]
    series: list[Series] = field(default_factory=list)
    share: bool = False  # whether the axis runs from 0 to 1


def _by_step(
    metrics: Metrics,
    name: str,
    value: Callable[[dict[str, Any]], float],
    band: Callable[[dict[str, Any]], tuple[float, float]] | None = None,
) -> Series:
    steps = [line["step"] for line in metrics]
    return Series(name, steps, list(map(value, metrics)), band and list(map(band, metrics)))


def _success(metrics: Metrics, _: Sequence[StepGroup]) -> Chart:
    series = _by_step(
        metrics, "", lambda m: m["success"], lambda m: wilson(m["success"], m["tasks"])
    )
    note = "Sampled rollouts, with 95% intervals over the step's tasks."
    return Chart("Success in training", note, "lines", [series], share=True)


def _reward(metrics: Metrics, _: Sequence[StepGroup]) -> Chart:
    def band(line: dict[str, Any]) -> tuple[float, float]:
        reach = 2 * (line.get("reward_error") or 0.0)
        return line["reward"] - reach, line["reward"] + reach

    series = _by_step(metrics, "", lambda m: m["reward"], band)
    return Chart("Reward", "With two standard errors over the step's groups.", "lines", [series])


def _informative(metrics: Metrics, _: Sequence[StepGroup]) -> Chart:
    series = _by_step(metrics, "", lambda m: m["informative_groups"])
    note = "Groups whose rewards differ. The others teach nothing."
    return Chart("Informative groups", note, "lines", [series], share=True)


def _reward_parts(metrics: Metrics, _: Sequence[StepGroup]) -> Chart:
    def part(name: str) -> Series:
        return _by_step(metrics, name, lambda m: m["reward_parts"].get(name, 0.0))

    names = sorted({name for line in metrics for name in line["reward_parts"]}, reverse=True)
    return Chart("Reward by part", "The mean of each part.", "stack", list(map(part, names)))


def _stops(metrics: Metrics, _: Sequence[StepGroup]) -> Chart:
    def reason(stop: Stop) -> Series:
        return _by_step(
            metrics, stop.value, lambda m: m["stops"].get(stop, 0) / sum(m["stops"].values())
        )

    series = [one for one in map(reason, Stop) if any(one.y)]
    note = "off_course: cut short at a stray call or a failed turn."
    return Chart("Why episodes stopped", note, "stack", series, share=True)


def _errors(_: Metrics, groups: Sequence[StepGroup]) -> Chart:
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


def _experts(metrics: Metrics, _: Sequence[StepGroup]) -> Chart | None:
    series = _by_step(metrics, "", lambda m: m.get("expert_groups", 0.0))
    note = "Groups that an expert joined."
    return Chart("Experts", note, "lines", [series], share=True) if any(series.y) else None


def _continuations(metrics: Metrics, _: Sequence[StepGroup]) -> Chart | None:
    kept = _by_step(metrics, "kept", lambda m: m.get("continuations_kept", 0))
    others = _by_step(
        metrics, "no better", lambda m: m.get("continuations", 0) - m.get("continuations_kept", 0)
    )
    note = "New endings for a group's best rollout."
    return (
        Chart("Continuations", note, "stack", [kept, others]) if any([*kept.y, *others.y]) else None
    )


def _utility(metrics: Metrics, _: Sequence[StepGroup]) -> Chart | None:
    def band(line: dict[str, Any]) -> tuple[float, float]:
        utility, reach = line["skills"]["utility"], 2 * line["skills"]["utility_error"]
        return utility - reach, utility + reach

    tested = [line for line in metrics if line.get("skills", {}).get("tested")]
    series = _by_step(tested, "", lambda m: m["skills"]["utility"], band)
    note = "Progress with a step's candidates less that without, with two standard errors."
    return Chart("Utility of candidate skills", note, "lines", [series]) if tested else None


def _candidates(metrics: Metrics, _: Sequence[StepGroup]) -> Chart | None:
    def fate(name: str) -> Series:
        return _by_step(metrics, name, lambda m: m["skills"][name])

    if "skills" not in metrics[0]:
        return None
    series = [one for one in map(fate, ("tested", "malformed", "quoting")) if any(one.y)]
    return Chart("Candidate skills", "quoting: it gave an answer away.", "stack", series)


def _evidence(metrics: Metrics, _: Sequence[StepGroup]) -> Chart | None:
    known = [line for line in metrics if line.get("evidence_recall") is not None]
    series = _by_step(known, "", lambda m: m["evidence_recall"])
    note = "The share of the supporting documents that were found."
    return Chart("Evidence recall", note, "lines", [series], share=True) if known else None


def _searches(metrics: Metrics, _: Sequence[StepGroup]) -> Chart | None:
    if "searches" not in metrics[0]:
        return None
    series = _by_step(metrics, "", lambda m: m["searches"])
    return Chart("Searches", "Distinct queries for each question.", "lines", [series])


def _seconds(metrics: Metrics, _: Sequence[StepGroup]) -> Chart:
    series = _by_step(metrics, "", lambda m: m["seconds"])
    return Chart("Seconds a step", "Steps get quicker as rollouts agree.", "lines", [series])


def _zones(metrics: Metrics, _: Sequence[StepGroup]) -> Chart | None:
    def zone(name: str) -> Series:
        return _by_step(pooled, name, lambda m: m["curriculum"][name])

    if not (pooled := [line for line in metrics if "curriculum" in line]):
        return None
    note = "The pool's tasks by mean progress. Those at the boundary seed variants."
    return Chart("Zones", note, "stack", list(map(zone, [*Zone, "unmeasured"])))


def _rejections(metrics: Metrics, _: Sequence[StepGroup]) -> Chart | None:
    counts: Counter[str] = Counter()
    for line in metrics:
        counts.update(line.get("curriculum", {}).get("rejected", {}))
    reasons = [reason for reason, _ in counts.most_common(_MOST_TOOLS)]
    series = [Series("attempts", reasons, [counts[reason] for reason in reasons])]
    return Chart("Rejected drafts", "By stage and reason.", "bars", series) if counts else None


def _wrong_calls(metrics: Metrics, _: Sequence[StepGroup]) -> Chart | None:
    if "tier" not in metrics[0]:
        return None
    series = _by_step(metrics, "", lambda m: m["tier"])
    note = "Calls with a name, argument or execution error."
    return Chart("Wrong calls (TIER)", note, "lines", [series], share=True)


def _violations(metrics: Metrics, _: Sequence[StepGroup]) -> Chart | None:
    def rule(name: str) -> Series:
        return _by_step(metrics, name, lambda m: m["violations"].get(name, 0))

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


def preferences(steps: Metrics) -> Chart | None:
    """The DPO stage."""
    series = _by_step(steps, "", lambda m: m["loss"])
    return Chart("DPO loss", "By its own steps, from 0.69.", "lines", [series]) if steps else None


PANELS = (
    _success,
    _reward,
    _informative,
    _reward_parts,
    _stops,
    _seconds,
    _errors,
    _wrong_calls,
    _violations,
    _evidence,
    _searches,
    _utility,
    _candidates,
    _experts,
    _continuations,
    _zones,
    _rejections,
)
