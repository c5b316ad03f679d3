"""Runs the CUDA tests and times RL steps, from the working tree alone, for a short loan of a GPU.

    python benchmarks/gpu.py

It installs and downloads nothing, and needs only torch, transformers, psutil and pytest. The model
has random weights and Qwen3-0.6B's shape. Its rollouts part at once and no draft is right, so it
shares less than a trained one. The baseline is Sparring's plain path: transformers' `generate` and
padded batches, on the same prompts and lengths. Each line is printed as soon as it is measured.
"""

import argparse
import json
import random
import sys
import time
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import NamedTuple

import pytest
import torch
import transformers

ROOT = Path(__file__).resolve().parents[1]
# The package without its __init__.py, which imports every dependency.
sys.modules["sparring"] = ModuleType("sparring")
sys.modules["sparring"].__path__ = [str(ROOT / "src/sparring")]
sys.path.append(str(ROOT / "tests"))

from limit import Meter, necessary_flops  # noqa: E402
from support.sampling import sample  # noqa: E402

from sparring.engine.engine import Engine  # noqa: E402
from sparring.segments import LossTerm  # noqa: E402

QWEN3 = {"hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 28}
QWEN3 |= {"num_attention_heads": 16, "num_key_value_heads": 8, "vocab_size": 151_936}
TINY = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "head_dim": 16}
TINY |= {"num_attention_heads": 2, "num_key_value_heads": 1, "vocab_size": 300}
QUESTION_TOKENS, REPLY_TOKENS = 20, 24


class Workload(NamedTuple):
    """Lengths like those of step.py's workloads. No two rollouts get the same result."""

    listing_tokens: int
    result_tokens: int
    replies: int


WORKLOADS = {
    "tools": Workload(540, 16, 3),
    "retrieval": Workload(540, 300, 3),
    "long": Workload(3800, 16, 4),
}


def play(engine, load, group_size):
    """The segments of all episodes, in as many groups as a group has rollouts."""
    rng = random.Random(0)

    def text(length):
        return tuple(rng.choices(range(engine.policy.config.vocab_size), k=length))

    listing = text(load.listing_tokens)
    prompts = [listing + text(QUESTION_TOKENS) for _ in range(group_size)]
    contexts, segments = [prompt for prompt in prompts for _ in range(group_size)], []
    for _ in range(load.replies):
        with engine.sampler.decoding():
            replies = sample(engine.sampler, contexts, REPLY_TOKENS)
        segments += replies
        contexts = [one.context + one.completion + text(load.result_tokens) for one in replies]
    return segments


def timed_step(engine, meter, load, group_size):
    meter.lap()
    segments = engine.sample_for_training(lambda: play(engine, load, group_size))
    sampling_seconds, sampling_rate, _ = meter.lap()
    engine.backward([LossTerm((segment,), torch.mean) for segment in segments])
    engine.step(0.0, 1.0)
    training_seconds, training_rate, _ = meter.lap()
    sampled, trained = necessary_flops(engine.policy, segments, segments)
    seconds = sampling_seconds + training_seconds
    return {
        "seconds": round(seconds, 3),
        "sampling_seconds": round(sampling_seconds, 3),
        "share_of_limit": round((sampled / sampling_rate + trained / training_rate) / seconds, 3),
    }


def measure(path, tiny):
    """Yield each workload's figures. The tree's first step, which compiles, stands apart."""
    config = transformers.Qwen3Config(**TINY if tiny else QWEN3, tie_word_embeddings=True)
    settings = {"device": "auto", "precision": "auto", "memory_mb": None, "train_embeddings": False}
    started = time.perf_counter()
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        model = transformers.Qwen3ForCausalLM(config)
    engine = Engine(model, SimpleNamespace(**settings, path=path), print)
    yield "start", engine.facts() | {"flex": engine.policy.flex, "why_plain": engine.plain_reason}
    meter, group_size = Meter(engine.policy), 2 if tiny else 8
    if path == "auto":
        timed_step(engine, meter, WORKLOADS["tools"], group_size)
        yield "until_second_step", {"seconds": round(time.perf_counter() - started, 1)}
    for name in ["tools"] if tiny else WORKLOADS:
        yield name, timed_step(engine, meter, WORKLOADS[name], group_size)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="only to try the script, on any device")
    tiny = parser.parse_args().tiny
    if not (tiny or torch.cuda.is_available()):
        sys.exit("PyTorch finds no CUDA GPU. Use step.py on a CPU.")
    failed = pytest.main(["--noconftest", "-q", "-m", "cuda", str(ROOT / "tests/test_cuda.py")])
    on_the_tree = {}
    for path in ("auto", "plain"):
        for name, figures in measure(path, tiny):
            if path == "auto":
                on_the_tree[name] = figures
            elif name in WORKLOADS:
                figures["speedup"] = round(figures["seconds"] / on_the_tree[name]["seconds"], 1)
            print(json.dumps({"what": name, "asked": path} | figures), flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()
