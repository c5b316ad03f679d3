"""Reading run folders in tests."""

import itertools
import json

from safetensors.torch import load_file

from sparring import read_episodes
from sparring.engine.engine import Engine
from sparring.runs.folder import RunFolder


def metrics(run):
    """Each step's metrics, without the time it took."""
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [{key: value for key, value in line.items() if "seconds" not in key} for line in lines]


def sampled(run):
    """The task and token ids of every training episode, in order."""
    return [
        (episode.task.id, [segment.completion for segment in episode.segments])
        for path in sorted(run.glob("episodes/step-*"))
        for episode in read_episodes(path)
    ]


def tensors(run):
    """The last checkpoint's weights and optimiser state."""
    last = RunFolder(run).checkpoints.last()
    files = [load_file(path) for path in last.glob("*.safetensors")]
    assert len(files) == 2
    return {name: tensor.tolist() for file in files for name, tensor in file.items()}


def outcome(run):
    """All that must be the same in a resumed run and an unbroken one."""
    summary = json.loads((run / "summary.json").read_text())
    return metrics(run), sampled(run), tensors(run), summary["eval"], summary["validation"]


def on_call(monkeypatch, method, number, action):
    """Do `action` right after the engine's `method` has run for the given time."""
    original, calls = getattr(Engine, method), itertools.count(1)

    def wrapped(*arguments):
        result = original(*arguments)
        if next(calls) == number:
            action()
        return result

    monkeypatch.setattr(Engine, method, wrapped)
