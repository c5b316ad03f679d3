"""What does a pool of 10,000 tasks add to a step of the demo, under the curriculum?

The model is a run of the demo, whose weights hardly move. The two pools draw other tasks, so their
passes through the model differ by chance. The verdict is on the rest of a step's time.
"""

import argparse
import json
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

import sparring
from sparring.engine.engine import Engine
from sparring.recipes import config_file
from sparring.rollout.runner import LocalRunner
from sparring.training.step import GRPOStep

SIZES, STEPS, TARGET = (64, 10_000), 7, 0.05
IN_THE_MODEL = [(LocalRunner, "play"), (Engine, "backward"), (Engine, "step")]


def timed(owner, name, spans):
    method = getattr(owner, name)

    def wrapper(*arguments, **named):
        started = time.monotonic()
        result = method(*arguments, **named)
        spans.append((started, time.monotonic()))
        return result

    return patch.object(owner, name, wrapper)


def step_seconds(model, size):
    """A step's mean time, and the part of it outside the model. The first step is left out."""
    lines = (config_file("demo").parent / "demo/train.jsonl").read_text().splitlines()
    tasks = [json.dumps(json.loads(lines[n % len(lines)]) | {"id": str(n)}) for n in range(size)]
    steps, passes = [], []
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as patches:
        (pool := Path(scratch, "pool.jsonl")).write_text("\n".join(tasks))
        (held_out := Path(scratch, "one.jsonl")).write_text(lines[0])
        patches.enter_context(timed(GRPOStep, "run", steps))
        for owner, name in IN_THE_MODEL:
            patches.enter_context(timed(owner, name, passes))
        overrides = {"model": model, "sft": False, "curriculum": True, "env.tasks": pool}
        overrides |= {"env.eval_tasks": held_out, "env.extra_eval_tasks": {}}
        overrides |= {"env.set_aside": 0, "train.steps": STEPS, "train.learning_rate": 1e-12}
        sparring.train("demo", out=Path(scratch, "run"), overrides=overrides, progress=False)
    whole = [end - start for start, end in steps[1:]]
    inside = sum(end - start for start, end in passes if steps[1][0] < start < steps[-1][1])
    return fmean(whole), (sum(whole) - inside) / len(whole)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    model = parser.parse_args().model
    (step, few), (_, many) = found = [step_seconds(model, size) for size in SIZES]
    for size, (whole, outside) in zip(SIZES, found, strict=True):
        print(f"{size} tasks: {whole:.2f} s a step, {outside:.3f} s of it outside the model")
    print(f"The larger pool adds {(many - few) / step:.1%}")
    sys.exit((many - few) / step > TARGET)


if __name__ == "__main__":
    main()
