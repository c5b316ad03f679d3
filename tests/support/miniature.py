"""Shrinks whatever a command is asked to do, so that the manual's commands run in moments."""

from functools import cache

from sparring.commands import comparison
from sparring.config import files as config_files
from sparring.data import records
from sparring.engine import loading
from sparring.launch.registry import FullConfig

FEW = 2
SMALL = {"train.tasks_per_step": 1, "train.group_size": 4, "train.checkpoint_every": 1}
SMALL |= {"engine.device": "cpu", "engine.precision": "fp32", "eval.latency_tasks": 1}
load_once = cache(loading.load_tokenizer)


def miniaturise(monkeypatch, model):
    """A tiny model stands for every hub id. Runs get two tasks, one step and one seed."""
    validate, read_text = config_files.validate, records.read_text

    def shrunk(kind, table, place):
        checked = validate(kind, table, place)  # as written, first
        if kind is not FullConfig:
            return checked.model_copy(update={"seeds": [0]}) if "seeds" in table else checked
        changes = SMALL | {"train.steps": min(1, checked.train.steps)}
        if not checked.model.startswith(("/", "http")):
            changes["model"] = str(model)
        for stage in ("sft", "dpo"):
            if getattr(checked, stage):
                changes |= {f"{stage}.steps": 1, f"{stage}.batch_size": 1}
        if checked.skills:
            changes |= {"skills.embedder": str(model), "skills.max_tokens": 4}
        for key, value in changes.items():
            config_files.assign(table, key, value)
        return validate(kind, table, place)

    def beginning(path, *limit):
        text = read_text(path, *limit)
        return "\n".join(text.split("\n")[:FEW]) if path.suffix == ".jsonl" else text

    monkeypatch.setattr(loading, "load_tokenizer", lambda *_: load_once(str(model)))
    monkeypatch.setattr(records, "read_text", beginning)
    monkeypatch.setattr(config_files, "validate", shrunk)
    monkeypatch.setattr(comparison, "validate", shrunk)
