"""Times the default warm start until it reaches a held-out score, and then a step of RL.

    python benchmarks/dialogues.py LOGS HELD_OUT --score 0.7

The score is the share of right calls in the first held-out dialogues. Scoring is left out of the
time, which is known only to within `--every` steps. The step of RL starts from those weights, and
is measured as in `step.py`.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

from limit import Meter
from sparring_side import timed_step

import sparring
from sparring.engine.allocator import reused_memory
from sparring.evaluation.scores import assess
from sparring.launch.loading import load_on_backend
from sparring.launch.planning import with_rates
from sparring.launch.registry import read_config
from sparring.launch.run import prepare_run
from sparring.prepare.models import weights_of
from sparring.progress import Observer
from sparring.rollout.loop import BackgroundLoop
from sparring.runs.checkpoints import RunState
from sparring.training.schedule import learning_rate
from sparring.training.step import GRPOStep
from sparring.training.warm_start import WarmStart


def curve(model, tasks, every):
    """The score, and the seconds of training that it took, after every few steps."""
    config, seconds = model.config, 0.0
    warm_start = WarmStart(model.setup, config.sft, [])
    for step in range(1, config.sft.steps + 1):
        started = time.perf_counter()
        model.backend.backward(warm_start.terms(step, model.advisor))
        model.backend.step(learning_rate(config.sft, step), config.train.max_grad_norm)
        seconds += time.perf_counter() - started
        if step % every == 0 or step == config.sft.steps:
            score = assess(model.evaluate(tasks))["right_calls"]
            yield {"step": step, "seconds": round(seconds), "right_calls": score}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs")
    parser.add_argument("held_out", type=Path)
    parser.add_argument("--model", default="ibm-granite/granite-4.0-350m")
    parser.add_argument("--score", type=float, default=0.7, help="the share of right calls")
    parser.add_argument("--dialogues", type=int, default=25, help="how many are scored")
    parser.add_argument("--every", type=int, default=16, help="steps between scores")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, BackgroundLoop() as loop, reused_memory():
        sparring.init(Path(scratch, "project"), logs=options.logs)
        settings = {"model": options.model, "env.eval_tasks": str(options.held_out.absolute())}
        config = read_config(Path(scratch, "project/agent.toml"), settings)
        setup = prepare_run(config, weights := weights_of(options.model), loop, None, None)
        model = load_on_backend(with_rates(setup, weights), weights, Observer())
        for point in curve(model, setup.eval_tasks[: options.dialogues], options.every):
            reached = point["right_calls"] >= options.score
            print(json.dumps(point | {"reached": reached}), flush=True)
            if reached:
                break
        grpo = GRPOStep(model, [], RunState(), log=None, interrupts=None, reference=None)
        step = timed_step(grpo, Meter(model.backend.policy))
    del step["rewards"]
    print(json.dumps({"rl_step": step} | model.facts()))


if __name__ == "__main__":
    main()
