"""Times a step through the user's own agent beside the same step through a toolbox.

Both sides play the voice assistant of examples/your_agent, with the same prompts, seeds and reward,
and a learning rate too small to matter. The first step, which starts the workers, stands apart.

    python benchmarks/in_place.py MODEL    # one that can make the calls, such as that example's run
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import sparring

EXAMPLE = Path(__file__).parents[1] / "examples/your_agent"
sys.path.append(str(EXAMPLE))
import assistant  # noqa: E402


def toolbox_of(run):
    """The tools as the agent listed them. The first call ends an episode, as it does there."""
    listed = json.loads((run / "tools.json").read_text())["tools"]

    class Toolbox(sparring.Env):
        async def start(self):
            return [sparring.Tool(**entry["function"]) for entry in listed]

        async def call(self, call):
            return sparring.Result("Done.", final=True)

    return Toolbox


async def reward(episode):
    actions = (action for turn in episode.turns for action in turn.actions)
    assistant.made[:] = [action.call.model_dump() for action in actions if action.call]
    return assistant.reward({"calls": [call.model_dump() for call in episode.task.turns[0].calls]})


def measure(config, out, **objects):
    sparring.train(config, out=out, progress=False, **objects)
    first, *steps = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
    keys = ("seconds", "rollouts", "tokens_generated", "tokens_computed")
    totals = {key: round(sum(step[key] for step in steps), 1) for key in keys}
    return totals | {"first_step_seconds": first["seconds"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--steps", type=int, default=4)
    options = parser.parse_args()
    tasks = {"tasks": str(EXAMPLE / "commands.jsonl"), "hold_out": 1, "set_aside": 0}
    train = {"steps": options.steps, "learning_rate": 1e-12, "checkpoint_every": options.steps}
    shared = {"model": options.model, "train": train | {"shuffle_tools": False}}
    agent = {"kind": "agent", "agent": f"{EXAMPLE}/with_agents_sdk.py:run"}
    limits = {"max_reply_tokens": 128, "max_replies_per_turn": 1}
    with tempfile.TemporaryDirectory() as scratch:
        url = measure(shared | {"env": tasks | agent, "rollout": limits}, run := Path(scratch, "a"))
        boxed = shared | {"env": tasks, "rollout": limits, "chat": {"system": assistant.PROMPT}}
        box = measure(boxed, Path(scratch, "b"), tools=toolbox_of(run), reward=reward)
    ratio = round(url["seconds"] / box["seconds"], 2)
    print(json.dumps({"url": url, "toolbox": box, "times_as_long": ratio}))


if __name__ == "__main__":
    main()
