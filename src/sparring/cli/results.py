"""What the commands without a score have found or written, worded for people."""

import shlex
from pathlib import Path
from typing import Any

from sparring.cli.layout import duration
from sparring.scaffold.project import CONFIG_FILE


def describe_project(written: dict[str, Any]) -> str:
    """What `init` wrote, and what comes next."""
    folder = Path(written["folder"])
    files = [f"Wrote {', '.join(str(folder / name) for name in written['files'])}."]
    following = shlex.join(["sparring", "check", str(folder / CONFIG_FILE)])
    lines = [*written.get("failures", []), *files * bool(written["files"]), *written["notes"]]
    return "\n".join([*lines, f"Then: {following}"])


def describe_check(found: dict[str, Any]) -> str:
    """What `check` found."""
    training = found["tasks"] - found["set_aside"]
    validation = found["validation_tasks"] or found["set_aside"]
    lines = [
        f"Ready: {training} training, {validation} validation and "
        f"{found['eval_tasks']} held-out tasks; {found['call_format']} calls to "
        f"{', '.join(found['tools']) or 'no tools'}.",
        f"Training ({found['tuning']}) takes about {found['memory_mb'] / 1024:.1f} GB and "
        f"{duration(found['seconds'])}: up to {found['sft_steps']} steps of warm start and "
        f"{found['steps']} of RL.",
    ]
    if cluster := found.get("cluster"):
        lines.append(
            f"On {cluster['gpus']} GPUs ({cluster['tuning']}), a learner needs at least "
            f"{cluster['learner_mb'] / 1024:.1f} GB and a worker {cluster['worker_mb'] / 1024:.1f}."
        )
    if found["trajectories"] or found["pairs"]:
        lines.append(
            f"Also {found['trajectories']} verified trajectories and {found['pairs']} pairs."
        )
    lines += [f"Rejected: {reason}" for reason in found["rejected"]]
    if probe := found.get("probe"):
        helps, because = probe["curriculum"]["helps"], probe["curriculum"]["because"]
        zones = ", ".join(f"{probe[zone]:.0%} {zone}" for zone in ("hard", "boundary", "mastered"))
        lines += [
            f"Of {probe['tasks']} tasks at the start of RL: {zones}. Boundary ones teach most.",
            f"[curriculum] would {'help' if helps else 'not help'}: {because}.",
            f"The run would take about {duration(probe['seconds'])}. "
            f"This probe took {probe['peak_memory_mb'] / 1024:.1f} GB.",
        ]
    return "\n".join([*lines, *(f"Warning: {warning}" for warning in found["warnings"])])


def describe_variants(made: dict[str, Any]) -> str:
    """What `synth` wrote, and what it threw away."""
    kinds = ", ".join(f"{count} {kind}" for kind, count in made["by_kind"].items())
    wrote = (
        f"Wrote {made['accepted']} variants of {made['seeds']} tasks to {made['file']}: {kinds}."
    )
    return "\n".join([wrote, *describe_yield(made), *made["warnings"]])


def describe_harvest(picked: dict[str, Any]) -> str:
    """What `harvest` found, and what to do with it."""
    lines = [f"Skipped: {reason}" for reason in picked["skipped"]]
    if not picked["tasks"]:
        return "\n".join([*lines, f"None of {picked['read']} cases is hard. Nothing was written."])
    if picked["redacted"]:
        lines.append(f"Put back the redacted values in {picked['redacted']} of the tasks.")
    reasons = ", ".join(f"{count} {reason}" for reason, count in picked["reasons"].items())
    return "\n".join(
        [
            *lines,
            f"Wrote {picked['tasks']} of {picked['read']} cases to {picked['file']}: {reasons}.",
            "Calls from logs are only what the agent did. Correct them, add the tasks to your "
            "training file, and run `sparring check`.",
        ]
    )


def describe_export(written: dict[str, Any]) -> str:
    """Where the model is, and how a server reads its calls."""
    parser = written["tool_call_parser"]
    needs = f"; vLLM needs --tool-call-parser {parser}" if parser else ""
    return f"Wrote {written['folder']}. Its README.md says how to use it{needs}."


def describe_recipes(listing: dict[str, Any]) -> str:
    """A line for each recipe."""
    return "\n".join(f"{r['name']}  {r['description']}" for r in listing["recipes"])


def describe_yield(made: dict[str, Any]) -> list[str]:
    """How many attempts at a variant passed each stage."""
    passed = ", ".join(f"{stage} {count}" for stage, count in made["passed"].items())
    lines = [f"Of {made['attempts']} attempts, these passed each stage: {passed}."]
    reasons = ", ".join(f"{count} {reason}" for reason, count in made["rejected"].items())
    return lines + ([f"Rejected: {reasons}."] if reasons else [])
