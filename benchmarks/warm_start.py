"""Times the warm start on logged dialogues, beside TRL's SFTTrainer on the same tokens.

    python benchmarks/warm_start.py LOGS --batch-sizes 1 2

It needs the `benchmark` extra. Sparring takes its default steps, without growth. TRL gets the same
dialogues as token ids, with the loss on the replies alone, a frozen embedding, fused Adam and no
activation checkpointing, and is tried at each batch size. Sparring's default sends no gradient
through the tool list, so it is timed with that gradient too. Each side's first step is left out.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

from step import in_own_process

import sparring
from sparring.engine.allocator import reused_memory
from sparring.launch.loading import load_on_backend
from sparring.launch.registry import read_config
from sparring.launch.run import prepare_run
from sparring.prepare.models import weights_of
from sparring.progress import Observer
from sparring.rollout.loop import BackgroundLoop
from sparring.training.warm_start import WarmStart

IGNORED = -100


def rows_of(terms):
    """A row for each dialogue, whose earlier segments begin its last one."""
    rows = []
    segments = [segment for term in terms for segment in term.segments]
    for segment in sorted(segments, key=lambda one: -len(one.context)):
        tokens = list(segment.context + segment.completion)
        row = next((row for row in rows if row["input_ids"][: len(tokens)] == tokens), None)
        if row is None:
            rows.append(row := {"input_ids": tokens, "labels": [IGNORED] * len(tokens)})
        row["labels"][len(segment.context) : len(tokens)] = segment.completion
    return rows


def ours(job):
    settings = {"model": job["model"], "sft.grow": False} | job["settings"]
    with BackgroundLoop() as loop, reused_memory():
        config, weights = read_config(job["config"], settings), weights_of(job["model"])
        setup = prepare_run(config, weights, loop, None, None)
        model = load_on_backend(setup, weights, Observer())
        warm_start, rows, steps = WarmStart(setup, setup.config.sft, []), [], []
        while sum(map(len, rows[1:])) < job["dialogues"]:
            started = time.perf_counter()
            model.backend.backward(terms := warm_start.terms(len(steps) + 1, model.advisor))
            model.backend.step(1e-6, 1.0)
            steps.append(time.perf_counter() - started)
            rows.append(rows_of(terms))
    timed = [row for batch in rows[1:] for row in batch]
    return {"seconds": sum(steps[1:]), "rows": timed, "batch_size": len(rows[0])} | model.facts()


def theirs(job):
    import torch
    from datasets import Dataset
    from transformers import AutoModelForCausalLM, TrainerCallback
    from trl import SFTConfig, SFTTrainer

    ends = []

    class Stopwatch(TrainerCallback):
        def on_step_end(self, *_, **__):
            ends.append(time.perf_counter())

    model = AutoModelForCausalLM.from_pretrained(job["model"], dtype=torch.float32)
    model.get_input_embeddings().requires_grad_(False)
    rows = job["rows"][: job["batch_size"]] + job["rows"]
    with tempfile.TemporaryDirectory() as folder:
        settings = SFTConfig(
            output_dir=folder,
            use_cpu=job["device"] == "cpu",
            bf16=job["precision"] == "bf16",
            activation_checkpointing=False,
            optim="adamw_torch_fused",
            num_train_epochs=1,
            per_device_train_batch_size=job["batch_size"],
            train_sampling_strategy="sequential",
            max_length=None,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        dataset = Dataset.from_list(rows)
        SFTTrainer(model, settings, train_dataset=dataset, callbacks=[Stopwatch()]).train()
    return {"seconds": ends[-1] - ends[0], "batch_size": job["batch_size"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs")
    parser.add_argument("--model", default="ibm-granite/granite-4.0-350m")
    parser.add_argument("--dialogues", type=int, default=6, help="how many are timed")
    parser.add_argument("--batch-sizes", type=int, nargs="*", default=[1], help="TRL's")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sparring.init(Path(scratch, "project"), logs=options.logs)
        job = vars(options) | {"config": Path(scratch, "project/agent.toml")}
        sides = {
            name: in_own_process("warm_start", "ours", job | {"settings": settings})
            for name, settings in [("sparring", {}), ("whole", {"sft.constant_prefix": False})]
        }
    for size in options.batch_sizes:
        given = job | sides["sparring"] | {"batch_size": size}
        sides[f"trl_{size}"] = in_own_process("warm_start", "theirs", given)
    for name, side in sides.items():
        tokens = sum(len(row["input_ids"]) for row in side.pop("rows", []))
        ratio = round(side["seconds"] / sides["sparring"]["seconds"], 2)
        print(json.dumps({name: side | {"times_as_long": ratio} | {"tokens": tokens or None}}))


if __name__ == "__main__":
    main()
