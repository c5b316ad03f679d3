"""What the commands without a score have found or written, worded for people."""

import shlex
from pathlib import Path
from typing import Any

from sparring.cli.layout import duration
from sparring.scaffold.project import CONFIG_FILE


def describe_project(written: dict[str, Any]) -> str:
    folder = Path(written["folder"])
    files = [f"Wrote {', '.join(str(folder / name) for name in written['files'])}."]
    following = shlex.join(["sparring", "check", str(folder / CONFIG_FILE)])
    lines = [*written.get("failures", []), *files * bool(written["files"]), *written["notes"]]
    return "\n".join([*lines, f"Then: {following}"])


def describe_check(found: dict[str, Any]) -> str:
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
    more = {"data": "More data", "time": "More time", "teacher": "A teacher"}
    lines += [f"{more[name]}: {text}" for name, text in found["outlook"].items()]
    if probe := found.get("probe"):
        verdicts = {name: one for name, one in probe.items() if isinstance(one, dict)}
        zones = ", ".join(f"{probe[zone]:.0%} {zone}" for zone in ("hard", "boundary", "mastered"))
        lines += [
            f"Of {probe['tasks']} tasks at the start of RL: {zones}. Boundary ones teach most.",
            *(
                f"[{name}] would {'help' if one['helps'] else 'not help'}: {one['because']}."
                for name, one in verdicts.items()
            ),
            f"The run would take about {duration(probe['seconds'])}. "
            f"This probe took {probe['peak_memory_mb'] / 1024:.1f} GB.",
        ]
        if pairs := probe.get("judge_pairs"):
            lines.append(
                f"The judge agrees with the known outcomes on {probe['judge_agreement']:.0%} of "
                f"{pairs} pairs of rollouts. Chance is 50%."
            )
        elif pairs == 0:
            lines.append("The judge is untested, as no group had two unequal known outcomes.")
    return "\n".join([*lines, *(f"Warning: {warning}" for warning in found["warnings"])])


def describe_harvest(picked: dict[str, Any]) -> str:
    lines = [f"Skipped: {reason}" for reason in picked["skipped"]]
    if not picked["tasks"]:
        return "\n".join([*lines, f"None of {picked['read']} cases is hard. Nothing was written."])
    if picked["redacted"]:
        lines.append(f"Put back the redacted values in {picked['redacted']} of the tasks.")
    reasons = ", ".join(f"{count} {reason}" for reason, count in picked["reasons"].items())
    lines += [
        f"Wrote {picked['tasks']} of {picked['read']} cases to {picked['file']}: {reasons}.",
        "Calls from logs are only what the agent did. Correct them, add the tasks to your "
        "training file, and run `sparring check`.",
    ]
    return "\n".join(lines)


def describe_export(written: dict[str, Any]) -> str:
    parser = not written["quant"] and written["tool_call_parser"]
    needs = f"; vLLM needs --tool-call-parser {parser}" if parser else ""
    lines = [f"Wrote {written['folder']}. Its README.md says how to use it{needs}."]
    if (check := written.get("check")) and "skipped" in check:
        lines.append(f"The file was not checked: {check['skipped']}")
    elif check:
        scores = {f"In {check['runtime']}": check["file"], "In the run": check["run"]}
        lines += [f"{where}: {_in_brief(score)}." for where, score in scores.items() if score]
    return "\n".join(lines)


def _in_brief(score: dict[str, Any]) -> str:
    calls = score.get("right_calls")
    return (
        f"success {score['success']:.2f} on {score['tasks']} tasks"
        + ("" if calls is None else f", right calls {calls:.2f}")
        + (f", and {score['unscored']} episodes broke" if score.get("unscored") else "")
    )


def describe_recipes(listing: dict[str, Any]) -> str:
    return "\n".join(f"{r['name']}  {r['description']}" for r in listing["recipes"])
