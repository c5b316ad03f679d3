"""Running out of memory."""

import itertools

import pytest
import torch
from support.runs import metrics, sampled

import sparring
from sparring.engine.policy import Policy


def exhaust_memory():
    torch.empty(2**60, dtype=torch.uint8)


@pytest.mark.parametrize("in_training", [False, True])
def test_the_budget_is_halved_and_nothing_is_lost(project, monkeypatch, capsys, in_training):
    overrides = {"engine.memory_mb": 2**20, "sft": False}
    unbroken, run = project.parent / "unbroken", project.parent / "run"
    sparring.train(project, out=unbroken, overrides=overrides)
    logits, calls = Policy.logits, itertools.count()
    failing_calls = {0, 1, 3} if in_training else {1, 20, 50}

    def sometimes_failing(self, hidden):
        counted = hidden.requires_grad if in_training else hidden.is_inference()
        if counted and next(calls) in failing_calls:
            exhaust_memory()
        return logits(self, hidden)

    monkeypatch.setattr(Policy, "logits", sometimes_failing)
    sparring.train(project, out=run, overrides=overrides)
    assert f"budget of {2**17} MB" in capsys.readouterr().err
    assert sampled(run) == sampled(unbroken)
    norms = [[line["gradient_norm"] for line in metrics(folder)] for folder in (run, unbroken)]
    assert norms[0] == pytest.approx(norms[1], rel=1e-4)


def test_when_no_budget_helps_the_message_says_what_might(project, monkeypatch):
    monkeypatch.setattr("sparring.engine.learner.loss_of", lambda _: exhaust_memory())
    with pytest.raises(sparring.SparringError, match=r"not enough memory.*lora"):
        sparring.train(project, out=project.parent / "run")
