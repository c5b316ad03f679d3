"""What does a tool that sleeps for 200 ms add to a step of 64 episodes, with a cluster and without?

The model is a run of the demo, or one of its checkpoints. Its weights hardly move, so that every
side plays the same episodes.
"""

import argparse
import json
import sys
import tempfile
import time
from functools import wraps
from pathlib import Path
from statistics import fmean

import sparring
from sparring.recipes import config_file
from sparring.recipes.helpdesk import HelpDesk

DELAY, STEPS, TARGET = 0.2, 7, 1.3


def slowed(tool):
    @wraps(tool)
    def slow(*arguments, **named):
        time.sleep(DELAY)
        return tool(*arguments, **named)

    return slow


SlowDesk = type(
    "SlowDesk",
    (HelpDesk,),
    {name: slowed(tool) for name, tool in vars(HelpDesk).items() if not name.startswith("_")},
)


def step_seconds(model, tools, cluster):
    """The mean of all steps but the first, which warms the processes up."""
    with tempfile.TemporaryDirectory() as scratch:
        held_out, out = Path(scratch, "one.jsonl"), Path(scratch, "run")
        tasks = (config_file("demo").parent / "demo/test.jsonl").read_text()
        held_out.write_text(tasks.splitlines()[0])
        overrides = {"model": model, "sft": False, "cluster": cluster}
        overrides |= {"env.eval_tasks": held_out, "env.extra_eval_tasks": {}}
        overrides |= {"env.set_aside": 0, "train.steps": STEPS, "train.learning_rate": 1e-12}
        sparring.train("demo", out=out, overrides=overrides, tools=tools, progress=False)
        lines = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    return fmean(line["seconds"] for line in lines[1:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    model, ratios = parser.parse_args().model, []
    for name, cluster in (("One process", False), ("Two workers", {"workers": 2})):
        instant, slow = (step_seconds(model, tools, cluster) for tools in (HelpDesk, SlowDesk))
        ratios.append(slow / instant)
        print(f"{name}: {instant:.1f} s, {slow:.1f} s with the slow tool: {ratios[-1]:.2f} times")
    sys.exit(max(ratios) > TARGET)


if __name__ == "__main__":
    main()
