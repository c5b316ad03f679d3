"""Times one optimiser step of Sparring and of TRL on the same work, one after the other."""

import argparse
import importlib
import json
import math
import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from importlib.metadata import version
from pathlib import Path
from statistics import fmean, variance

from workloads import Workload

from sparring.runs import machine

SIZES = {"full": (8, 8), "small": (2, 4)}


def measure(module, function, workload):
    with redirect_stdout(sys.stderr):
        result = getattr(importlib.import_module(module), function)(workload)
    return result | {"peak_memory_mb": machine.peak_memory_mb()}


def in_own_process(*arguments):
    """A fresh process, so that each side's peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


def native_precision():
    import torch

    from sparring.engine.hardware import choose_dtype
    from sparring.engine.settings import EngineSettings

    return "bf16" if choose_dtype(EngineSettings(), torch.device("cpu")).itemsize == 2 else "fp32"


def compare(workload):
    if not (workload.weights / "tokenizer_config.json").exists():
        in_own_process(
            "sparring_side", "warm", Workload(workload.weights, 8, 4, workload.precision)
        )
    ours = in_own_process("sparring_side", "step", workload)
    theirs = in_own_process("trl_side", "step", workload)
    same_prompts = ours.pop("prompts") == theirs.pop("prompts")
    rewards = [side.pop("rewards") for side in (ours, theirs)]
    ours["reward"], theirs["reward"] = map(fmean, rewards)
    standard_error = math.sqrt(sum(variance(side) / len(side) for side in rewards))
    return {
        "tasks": workload.task_count,
        "group_size": workload.group_size,
        "precision": workload.precision,
        "sparring": ours,
        "trl": theirs,
        "same_prompts": same_prompts,
        "rewards_agree": abs(ours["reward"] - theirs["reward"]) <= 2 * standard_error,
        "speedup_over_trl": theirs["seconds"] / ours["seconds"],
        "versions": machine.versions() | {"trl": version("trl")},
        "hardware": machine.hardware(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", choices=["tools"], default="tools")
    parser.add_argument("--size", choices=SIZES, default="full", help="8 x 8 or 2 x 4 rollouts")
    parser.add_argument("--weights", type=Path, help="a folder that keeps the warmed model")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        workload = Workload(
            options.weights or Path(scratch), *SIZES[options.size], native_precision()
        )
        result = {"workload": options.workload} | compare(workload)
    if options.json:
        print(json.dumps(result))
    else:
        for name in ("sparring", "trl"):
            print(
                f"{name:9}" + "  ".join(f"{key} {value:.5g}" for key, value in result[name].items())
            )
        print(f"speedup_over_trl {result['speedup_over_trl']:.1f}")
    if not (result["same_prompts"] and result["rewards_agree"]):
        sys.exit("The two sides did different work, so their times cannot be compared.")


if __name__ == "__main__":
    main()
