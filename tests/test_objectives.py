"""The worked examples of GRPO, and the ways its loss goes wrong."""

from math import log

import pytest
import torch
from support.models import tiny_model
from support.playing import REFUND_TASK

from sparring.engine.learner import Learner
from sparring.engine.policy import Policy
from sparring.engine.tree_scorer import TreeScorer
from sparring.objectives.advantages import advantages, is_informative
from sparring.objectives.grpo import (
    clipped_loss,
    grpo_terms,
    k3_divergence,
    sampler_gap,
    token_weights,
)
from sparring.objectives.settings import GrpoSettings
from sparring.segments import Segment
from sparring.types import Episode, Group


def near(value):
    return pytest.approx(value, abs=1e-4)


def episode(reward, tokens, first=7):
    return Episode(REFUND_TASK, segments=[Segment((1, 2), (first,) * tokens)], reward=reward)


def gradient(episodes, capacity=100, **settings):
    policy = Policy(tiny_model())
    terms = grpo_terms([Group(episodes)], GrpoSettings(**settings), 1.0)
    loss = Learner(policy, TreeScorer(policy, capacity)).backward(terms)
    return loss, policy.model.model.norm.weight.grad


def test_advantages_are_standardised_or_leave_one_out():
    assert advantages([1, 0.5, 0.5, 0]) == near([1.2247, 0, 0, -1.2247])
    assert advantages([0.7, 0.7, 0.7]) == [0, 0, 0]


@pytest.mark.parametrize(
    ("ratio", "advantage", "high", "loss"),
    [(1.5, 1, 0.2, -1.2), (1.5, 1, 0.28, -1.28), (0.5, -1, 0.2, 0.8), (1.5, -1, 0.2, 1.5)],
)
def test_the_ratio_is_clipped_on_the_side_that_gains(ratio, advantage, high, loss):
    assert clipped_loss(torch.tensor(ratio), advantage, 0.2, high).item() == near(loss)


def test_the_divergence_is_the_k3_estimate():
    assert k3_divergence(torch.tensor(-1.0), torch.tensor(-1.5)).item() == near(0.1065)


@pytest.mark.parametrize(("average", "loss"), [("rollout", 3), ("token", 2.6667)])
def test_tokens_are_averaged_by_rollout_or_all_together(average, loss):
    first, second = token_weights([2, 1], average)  # the masked 9 is context, not completion
    assert first * (1 + 3) + second * 4 == near(loss)


def test_rloo_subtracts_the_mean_of_the_others():
    assert advantages([1, 0, 0.5], "rloo") == near([0.75, -0.75, 0])


def test_non_finite_rewards_are_rejected():
    with pytest.raises(ValueError, match="finite"):
        advantages([1, float("nan")])


def test_later_updates_clip_against_the_first():
    winner, _ = grpo_terms([Group([episode(1, 1), episode(0, 1)])], GrpoSettings(), 1.0)
    first = winner.loss(torch.tensor([-2.0]))
    assert winner.loss(torch.tensor([-1.0])).item() == near(1.2 * first.item())


def test_the_kl_penalty_also_covers_uninformative_groups():
    group = Group([episode(1, 1), episode(1, 1)])
    terms = grpo_terms(
        [group], GrpoSettings(beta=0.1), 1.0, lambda s: [torch.tensor([-1.5])] * len(s)
    )
    assert sum(term.loss(torch.tensor([-1.0])).item() for term in terms) == near(0.01065)


@pytest.mark.parametrize("average", ["rollout", "token"])
def test_the_gradient_does_not_depend_on_the_batching(average):
    episodes = [episode(1, 1), episode(0, 9, first=8)]
    together, apart = (gradient(episodes, capacity, average=average) for capacity in (100, 1))
    torch.testing.assert_close(together, apart)
    assert together[0] == near(0.7071 * (9 - 1) / 10 if average == "token" else 0)


@pytest.mark.parametrize("average", ["rollout", "token"])
def test_excluded_episodes_do_not_dilute_the_loss(average):
    episodes = [episode(1, 2), episode(0, 3, first=8)]
    with_excluded = gradient([*episodes, episode(None, 50)], average=average)
    torch.testing.assert_close(with_excluded, gradient(episodes, average=average))
    loss, nothing = gradient([episode(None, 5)] * 2, average=average)
    assert (loss, nothing.count_nonzero()) == (0, 0)


def test_equal_or_missing_rewards_give_no_advantage():
    assert advantages([0.35] * 8) == [0] * 8
    assert advantages([0.35] * 7 + [0]) == near([0.3536] * 7 + [-2.4749])
    assert advantages([0.35]) == [0]
    assert not is_informative([0.1 + 0.2, 0.3])


@pytest.mark.parametrize(("cap", "weights"), [(None, [1, 1, 1]), (2.0, [0.5, 1, 2])])
def test_importance_weights_are_truncated_and_carry_no_gradient(cap, weights):
    sampled = Segment((1,), (2, 3, 4), (log(0.8), log(0.4), log(0.1)))
    group = Group([Episode(REFUND_TASK, segments=[sampled], reward=1), episode(0, 3)])
    played, unsampled = grpo_terms([group], GrpoSettings(advantage="rloo"), 1.0, None, cap)
    learner_T, other_T = (torch.full([3], log(0.4), requires_grad=True) for _ in range(2))
    (played.loss(learner_T) + unsampled.loss(other_T)).backward()
    assert (-6 * learner_T.grad).tolist() == near(weights)
    assert (6 * other_T.grad).tolist() == near([1, 1, 1])
    assert sampler_gap([played, unsampled], 2.0) == near(
        {"sampler_gap": log(2), "truncated": 1 / 3}
    )
