"""The scores of `train`, `eval` and `compare`, worded for people."""

from pathlib import Path
from typing import Any

from sparring.chat.tips import with_tips
from sparring.cli.layout import duration, span, table
from sparring.launch.registry import describe_methods
from sparring.runs.checkpoints import step_name
from sparring.runs.episodes import read_episodes
from sparring.runs.folder import RunFolder
from sparring.types import Episode

_STAGES = {
    "base": "before training",
    "sft": "after the warm start",
    "grpo": "after RL",
    "final": "after training",
}
_LABELS = {"system": "setup", "user": "user", "assistant": "agent", "tool": "tool"}
_MEASURES = {
    "right_calls": "right calls",
    "right_silences": "right silences",
    "unasked_writes": "unasked writes",
    "invented_values": "invented values",
    "tcr": "completed (TCR)",
    "tier": "wrong calls (TIER)",
    "vr": "violations (VR)",
    "refusals": "refusals",
    "evidence_recall": "evidence",
    "bridge_recall": "bridge",
    "answer_recall": "answer",
    "em": "EM",
    "em_yes_no": "yes/no",
    "em_open": "open",
    "f1": "F1",
    "searches": "searches",
    "median_seconds": "median seconds",
}
_NOT_HELD_OUT = "These are the training tasks. Set 'env.eval_tasks' to score new ones."


def describe_run(summary: dict[str, Any]) -> str:
    """One task as played before and after, then the scores."""
    run = RunFolder(Path(summary["run"]))
    before = read_episodes(run.episode_file("eval-base"))
    after = read_episodes(run.episode_file(f"eval-{summary['final_checkpoint']}"))
    # The first task with a call, not the best one: an example should not flatter the scores.
    first = next((n for n, one in enumerate(after) if any(t.calls for t in one.task.turns)), 0)
    lines = ["", *_transcript("Before", before[first]), "", *_transcript("After", after[first]), ""]

    scores = {_STAGES[stage]: score for stage, score in summary["eval"].items()}
    if not run.episode_file("eval-sft").exists():
        del scores[_STAGES["sft"]]
    scores |= {f"after training, {name}": score for name, score in summary["extra_eval"].items()}
    rows = [
        [label, f"{s['success']:.2f}", span(s["interval"]), f"{s['reward']:.2f}", str(s["tasks"])]
        for label, s in scores.items()
    ]
    lines += table(["", "success", "95% interval", "reward", "tasks"], rows)
    final = summary["eval"]["final"]
    lines += final["warnings"]
    lines += _measures({label: _shares(score) for label, score in scores.items()})
    lines += _misses(final) + _kinds(final)
    if summary["steps"] and summary["final_checkpoint"] == step_name(0):
        lines.append("RL showed no gain in validation, so the result is the model before it.")
    model = run.checkpoints.folder / summary["final_checkpoint"]
    if methods := list(describe_methods(summary, model)):
        lines += ["", *methods]
    if not summary["held_out"]:
        lines.append(_NOT_HELD_OUT)
    others = summary.get("cluster", {}).get("peak_memory_mb", {}).values()
    memory = summary["peak_memory_mb"] + sum(others)
    cost = f"{duration(summary['seconds'])} and {memory / 1024:.1f} GB"
    lines += ["", f"That took {cost}. The model is in {model}"]
    return "\n".join([*lines, f"To see what it does wrong, open {run.report_file}"])


def describe_score(score: dict[str, Any]) -> str:
    lines = [
        f"Success {score['success']:.2f} (95% interval {span(score['interval'])}), "
        f"reward {score['reward']:.2f} on {score['tasks']} tasks.",
        *_kinds(score),
        *_measures({"": _shares(score)}),
        *_misses(score),
        *_counts("Wrong calls", score.get("call_errors", {})),
        *_counts("Violations", score.get("violations", {})),
    ]
    if (recall := score.get("question_recall")) is not None:
        lines.append(f"One search for the question itself finds {recall:.3f} of the evidence.")
    if timed := score.get("latency"):
        lines.append(
            f"Latency: {timed['median']:.2f} s for the median episode and {timed['p90']:.2f} s at "
            f"the 90th percentile, of {timed['tasks']} played one at a time."
        )
    if len(score["pass_k"]) > 1:
        passes = ", ".join(f"pass^{k} {share:.2f}" for k, share in score["pass_k"].items())
        lines.append(f"Tasks passed every time in k tries: {passes}.")
    stopped = {stop: n for stop, n in score["stops"].items() if n and stop != "done"}
    lines += _counts("Episodes that were stopped", stopped)
    if score["unscored"]:
        lines.append(f"{score['unscored']} episodes could not be scored, and count as failures.")
    return "\n".join([*lines, *score["warnings"], *([] if score["held_out"] else [_NOT_HELD_OUT])])


def describe_benchmark(result: dict[str, Any]) -> str:
    rows = [
        [name, f"{one['success']:.3f}", span(one["interval"]), str(one["tasks"])]
        for name, one in [*result["by_category"].items(), ("all", result)]
    ]
    lines = table([result["benchmark"], "success", "95% interval", "tasks"], rows)
    lines += _counts("Replies with a fault", result["faults"])
    return "\n".join([*lines, *result["warnings"], f"The answers are in {result['file']}"])


def describe_comparison(result: dict[str, Any]) -> str:
    variants = result["variants"]
    rows = [
        [
            row["name"],
            f"{row['sft']:.2f}",
            f"{row['success']:.2f}",
            span(row["interval"]),
            _gain(row["difference"]),
            f"{row['informative_late']:.0%}",
            f"{row['rollouts']:,.0f}",
            f"{row['tokens_computed']:,.0f}",
            duration(row["seconds"]),
        ]
        for row in variants
    ]
    header = ["", "before RL", "success", "95% interval", f"against {variants[0]['name']}"]
    seeds = len(variants[0]["by_seed"])
    covered = f"Means of {seeds} seeds, with intervals over seeds and tasks."
    return "\n".join(
        [
            *table([*header, "signal", "rollouts", "tokens", "time"], rows),
            *_measures({row["name"]: _compared_shares(row) for row in variants}),
            *_extra_sets(variants),
            *_outside(variants),
            covered if seeds > 1 else "One seed, so the intervals cover tasks only.",
            "Signal is the share of informative groups in the last third of the steps.",
            *([] if all(row["held_out"] for row in variants) else [_NOT_HELD_OUT]),
            f"{result['folder']} holds comparison.json and report.html.",
        ]
    )


def _counts(title: str, counts: dict[str, int]) -> list[str]:
    listed = ", ".join(f"{count} {name}" for name, count in counts.items())
    return [f"{title}: {listed}."] if counts else []


def _misses(score: dict[str, Any]) -> list[str]:
    return _counts("Misses", {k.replace("_", " "): n for k, n in score.get("misses", {}).items()})


def _kinds(score: dict[str, Any]) -> list[str]:
    if len(score["by_kind"]) < 2:
        return []
    kinds = [*score["by_kind"].items(), *score.get("by_family", {}).items(), ("all", score)]
    rows = [
        [kind, f"{one['success']:.2f}", f"{one['progress']:.2f}", str(one["tasks"])]
        for kind, one in kinds
    ]
    return ["", *table(["kind", "success", "progress", "tasks"], rows)]


def _shares(score: dict[str, Any]) -> dict[str, float]:
    watched = {f"watched.{rule}": share for rule, share in score.get("watched", {}).items()}
    return {key: score[key] for key in _MEASURES if score.get(key) is not None} | watched


def _compared_shares(row: dict[str, Any]) -> dict[str, float]:
    rates = {key: rate["mean"] for key, rate in row["conduct"].items()}
    found = {key: measure["mean"] for key, measure in row["search"].items()}
    timed = {"median_seconds": row["latency"]["median"]} if row.get("latency") else {}
    return (rates and {"tcr": row["success"]} | rates) | found | timed


def _measures(shares: dict[str, dict[str, float]]) -> list[str]:
    if not (keys := list(dict.fromkeys(key for row in shares.values() for key in row))):
        return []
    header = [_MEASURES.get(key, key.removeprefix("watched.")) for key in keys]
    rows = [[n, *(f"{r[key]:.3f}" if key in r else "" for key in keys)] for n, r in shares.items()]
    return ["", *table(["", *header], rows)]


def _gain(gain: dict[str, Any] | None) -> str:
    return f"{gain['mean']:+.2f} ({span(gain['interval'], '+')})" if gain else ""


def _extra_sets(variants: list[dict[str, Any]]) -> list[str]:
    rows = [
        [f"{row['name']} on {name}", f"{score['mean']:.2f}", _gain(score["difference"])]
        for row in variants
        for name, score in row["extra_eval"].items()
    ]
    return ["", *table(["", "success", f"against {variants[0]['name']}"], rows)] if rows else []


def _outside(variants: list[dict[str, Any]]) -> list[str]:
    found = [row["benchmarks"] for row in variants]
    rows = [
        [
            name,
            *(f"{f[name]['mean']:.3f} of {f[name]['tasks']}" if name in f else "" for f in found),
        ]
        for name in sorted({name for scores in found for name in scores})
    ]
    return ["", *table(["", *(row["name"] for row in variants)], rows)] if rows else []


def _transcript(title: str, episode: Episode) -> list[str]:
    verdict = "passes" if episode.success else "fails"
    lines = [f"{title} training, task {episode.task.id} {verdict}:"]
    for message in with_tips(episode.messages, episode.tips):
        text = " ".join(message.content.split())
        lines.append(
            f"  {_LABELS[message.role]:5}  {text if len(text) <= 160 else text[:157] + '...'}"
        )
    return lines
