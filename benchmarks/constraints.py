"""Counts the calls that break their schemas, with and without constrained decoding.

An untrained model answers at temperature 1, with the tests' nested tools. In the mode "auto" it
chooses between calling and speaking, and in "required" it must call.
"""

import argparse
import json
import sys
from collections import Counter
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support.templates import NESTED

from sparring.chat.calls import MalformedCall, read_calls
from sparring.engine.requests import Request
from sparring.envs.declared import argument_fault
from sparring.rollout.loop import BackgroundLoop
from sparring.serving.deployment import find_deployment
from sparring.types import Message

TOOLS = {tool.name: tool for tool in NESTED}
WISHES = [
    "Two teas and a coffee to 10115, quickly please.",
    "Send twelve lemonades to my office.",
    "Make the kitchen lamp a dim purple.",
    "Lights to 150 per cent!",
]


def verdict(template, completion):
    text, ended = template.read(completion)
    if not ended:
        return "cut off"
    try:
        calls = read_calls(template.call_format, text)
    except MalformedCall:
        return "broken"
    if any(call.name not in TOOLS or argument_fault(TOOLS[call.name], call) for call in calls):
        return "broken"
    return "valid" if calls else "spoke"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="ibm-granite/granite-4.0-350m")
    parser.add_argument("--answers", type=int, default=1000)
    parser.add_argument("--modes", nargs="+", default=["free", "auto", "required"])
    options = parser.parse_args()
    deployment = find_deployment(options.model, {})
    template, (sampler, _) = deployment.template, deployment.load(print)
    prompts = [template.encode(template.render([Message("user", w)], NESTED)) for w in WISHES]
    with BackgroundLoop() as loop:
        for mode in options.modes:
            held = template.grammars.calls(NESTED, required=mode == "required")
            requests = [
                Request(
                    prompt,
                    160,
                    1.0,
                    n,
                    template.stop_ids,
                    n,
                    constraint=None if mode == "free" else held,
                )
                for n, prompt in enumerate(sorted(prompts * (options.answers // len(prompts))))
            ]
            asked = [loop.submit(sampler.sample(request)) for request in requests]
            sampler.serve(lambda asked=asked: sum(not one.done() for one in asked))
            counts = Counter(verdict(template, one.result().completion) for one in asked)
            print(json.dumps({"mode": mode, **counts}), flush=True)


if __name__ == "__main__":
    main()
