"""Times one optimiser step of Sparring and of its baselines on the same work, one at a time.

    python benchmarks/step.py --workload tools
    python benchmarks/step.py --workload retrieval --size medium
    python benchmarks/step.py --workload compact
    python benchmarks/step.py --workload long --size medium --against --once --precision fp32

It needs the `benchmark` extra and a quiet machine: shares of the limit vary by up to ten points
between runs on a shared one. `tools` is JSON calls after a 559-token prompt, and `compact` is the
demo's episodes. In `retrieval`, each lookup returns 300 tokens that no other rollout sees. `long`
is four turns after a 3,800-token tool list.

Both sides have the same weights, prompt tokens, precision, limits and reward, and a frozen
embedding. The weights are warmed until the timed tasks earn half the reward. Against TRL, Sparring
does not cut episodes short, and TRL runs without activation checkpointing, in micro-batches of
four. Sparring's guesses come from the timed tasks' references, as in training. The benchmark fails
if the prompts differ, or the mean rewards by more than two standard errors.
"""

import argparse
import importlib
import json
import math
import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from statistics import fmean, variance

from workloads import MODEL, WORKLOADS, Job

from sparring.engine import hardware
from sparring.engine.settings import EngineSettings
from sparring.runs import machine

SIZES = {"small": (2, 4), "medium": (4, 4), "full": (8, 8), "tenfold": (80, 8)}
BASELINES = {"trl": ("trl_side", "step"), "plain": ("sparring_side", "plain_step")}


def measure(module, function, job):
    with redirect_stdout(sys.stderr):
        result = getattr(importlib.import_module(module), function)(job)
    return {"peak_memory_mb": machine.peak_memory_mb()} | result


def in_own_process(*arguments):
    """A fresh process, so that each side's peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


def ensure_warm(job):
    if not (job.weights / "tokenizer_config.json").exists():
        if job.workload.warmed_from:
            ensure_warm(replace(job, name=job.workload.warmed_from))
        trial = replace(job, task_count=8, group_size=2 if job.workload.warmed_from else 8)
        in_own_process("sparring_side", "warm", trial)


def same_work(ours, theirs):
    """The same prompt tokens, and mean rewards within two standard errors."""
    first, second = ours["rewards"], theirs["rewards"]
    error = math.sqrt(variance(first) / len(first) + variance(second) / len(second))
    return ours["prompts"] == theirs["prompts"] and abs(fmean(first) - fmean(second)) <= 2 * error


def compare(job, baselines):
    ensure_warm(job)
    sides = {"sparring": in_own_process("sparring_side", "step", job)}
    sides |= {name: in_own_process(*BASELINES[name], job) for name in baselines}
    ours = sides["sparring"]
    result = {
        "workload": job.name,
        "model": job.model,
        "tasks": job.task_count,
        "group_size": job.group_size,
        "precision": job.precision,
        "same_work": all(same_work(ours, sides[name]) for name in baselines),
    }
    result |= {f"speedup_over_{n}": sides[n]["seconds"] / ours["seconds"] for n in baselines}
    for side in sides.values():
        del side["prompts"]
        side["reward"] = fmean(side.pop("rewards"))
    versions = machine.versions() | ({"trl": version("trl")} if "trl" in baselines else {})
    return result | sides | {"versions": versions, "hardware": machine.hardware()}


def read_options():
    parser = argparse.ArgumentParser(description=__doc__)
    sizes = ", ".join(f"{name} {tasks} x {group}" for name, (tasks, group) in SIZES.items())
    parser.add_argument("--workload", choices=WORKLOADS, default="tools")
    parser.add_argument("--size", choices=SIZES, default="full", help=f"tasks x rollouts: {sizes}")
    parser.add_argument(
        "--against", choices=BASELINES, nargs="*", help="baselines; by default the workload's first"
    )
    parser.add_argument("--weights", type=Path, help="a folder that keeps the warmed models")
    parser.add_argument("--model", default=MODEL, help="a hub id or a folder")
    parser.add_argument("--precision", choices=["auto", "fp32", "bf16"], default="auto")
    parser.add_argument("--once", action="store_true", help="time no later step")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    possible = WORKLOADS[options.workload].baselines
    if options.against is None:
        options.against = possible[:1]
    if not set(options.against) <= set(possible):
        parser.error(f"'{options.workload}' can be timed only against: {', '.join(possible)}")
    return options


def main():
    options = read_options()
    settings = EngineSettings(precision=options.precision)
    device = hardware.choose_device(settings)
    precision = hardware.PRECISION_NAMES[hardware.choose_dtype(settings, device)]
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.weights or Path(scratch)
        choices = (device.type, precision, options.model, options.once)
        job = Job(options.workload, folder, *SIZES[options.size], *choices)
        result = compare(job, options.against)
    print(json.dumps(result, indent=None if options.json else 2))
    if not result["same_work"]:
        sys.exit("The sides did different work, so their times cannot be compared.")


if __name__ == "__main__":
    main()
