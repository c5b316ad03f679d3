"""The PPO baseline: its critic, and the hidden states that the critic reads."""

import pytest
import torch
from safetensors.torch import load_file
from support.models import tiny_model
from support.plugins import stopping
from support.runs import metrics, sampled

import sparring
from sparring.engine.learner import Learner
from sparring.engine.plain_scorer import PlainScorer
from sparring.engine.policy import Policy
from sparring.engine.tree_scorer import TreeScorer
from sparring.methods.ppo.critic import LinearCritic
from sparring.runs.folder import RunFolder
from sparring.segments import Segment

START, GOOD, BAD = torch.eye(3)
WON, LOST = torch.stack([START, GOOD]), torch.stack([START, BAD])


@pytest.mark.parametrize("scorer", [TreeScorer, PlainScorer])
def test_a_state_is_what_predicts_its_token(scorer):
    policy = Policy(model := tiny_model())
    segments = [Segment((5, 6, 7), (1, 2)), Segment((5, 6), (3, 4, 8))]
    states = Learner(policy, scorer(policy, 64)).states(segments)
    for one, states_TE in zip(segments, states, strict=True):
        hidden = model.model(torch.tensor([one.context + one.completion])).last_hidden_state[0]
        assert torch.allclose(states_TE, hidden[len(one.context) - 1 : -1], atol=1e-4)


def test_before_any_fit_the_advantages_are_the_standardised_rewards():
    won, lost = LinearCritic().advantages([WON, LOST], [1.0, 0.0])
    assert won.tolist() + lost.tolist() == pytest.approx([1, 1, -1, -1], abs=1e-4)


def test_a_fitted_critic_credits_only_the_token_that_decided():
    critic = LinearCritic()
    critic.fit([WON, LOST] * 500, [1.0, 0.0] * 500, memory=1)
    assert torch.cat(critic.values([WON, LOST])).tolist() == pytest.approx(
        [0.5, 1, 0.5, 0], abs=0.01
    )
    won, lost = critic.advantages([WON, LOST], [1.0, 0.0])
    assert won.tolist() + lost.tolist() == pytest.approx([2**0.5, 0, -(2**0.5), 0], abs=0.02)
    critic.fit([WON] * 8, [0.25] * 8, memory=0)
    assert critic.values([WON])[0].tolist() == pytest.approx([0.25, 0.25])


def test_it_trains_unlike_grpo_and_resumes_exactly(project):
    overrides = {"ppo": True, "sft": False, "train.tasks_per_step": 4, "train.group_size": 2}
    whole, broken = project.parent / "whole", project.parent / "broken"
    sparring.train(project, out=whole, overrides=overrides, progress=False)
    with pytest.raises(KeyboardInterrupt):
        sparring.train(project, out=broken, overrides=overrides | stopping(KeyboardInterrupt, 3))
    sparring.train(out=broken, resume=True)
    assert (metrics(broken), sampled(broken)) == (metrics(whole), sampled(whole))
    lines = metrics(whole)
    assert all(line["gradient_norm"] for line in lines)
    assert lines[-1]["value_loss"] < lines[0]["value_loss"] / 2
    sparring.train(project, out=project.parent / "grpo", overrides=overrides | {"ppo": False})
    weights = [
        load_file(RunFolder(run).checkpoints.last() / "model.safetensors")["model.norm.weight"]
        for run in (whole, project.parent / "grpo")
    ]
    assert not torch.equal(*weights)


def test_its_export_holds_the_trained_weights(project, model_folder):
    run, agent = RunFolder(project.parent / "run"), project.parent / "agent"
    unvalidated = {"env.set_aside": 0, "env.validation_tasks": None}  # or the start may be chosen
    overrides = {"ppo": True, "sft": False, "train.steps": 1} | unvalidated
    sparring.train(project, out=run.path, overrides=overrides, progress=False)
    sparring.export(run.path, agent, progress=False)
    exported, trained, untrained = (
        load_file(folder / "model.safetensors")["model.norm.weight"]
        for folder in (agent, run.checkpoints.last(), model_folder)
    )
    assert torch.equal(exported, trained)
    assert not torch.equal(exported, untrained)


def test_it_is_refused_on_a_cluster(project):
    with pytest.raises(sparring.InputError, match="one process"):
        sparring.check(project, overrides={"ppo": True, "cluster": True})
