"""The engine on CUDA, and on a CPU that takes its paths. `benchmarks/gpu.py` runs these too.

So this file imports nothing that needs pydantic, and uses nothing from conftest.py.
"""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from support.models import TREE_FAMILIES, tiny_model
from support.sampling import sample

from sparring.engine import hardware, selftest
from sparring.engine.cuda import graphs
from sparring.engine.drawing import Distributions, OnDevice, OnHost
from sparring.engine.engine import Engine
from sparring.engine.learner import Learner
from sparring.engine.plain_scorer import PlainScorer
from sparring.engine.policy import Policy
from sparring.engine.requests import Request
from sparring.engine.sampling import PendingReply
from sparring.segments import LossTerm

CUDA = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")]


def on_cuda(test):
    return CUDA[0](CUDA[1](test))


def engine_for(model, device, precision, notes):
    chosen = {"device": device, "precision": precision, "path": "auto", "memory_mb": 64}
    return Engine(model, SimpleNamespace(**chosen, train_embeddings=False), notes.append)


def plain_learner(engine):
    return Learner(engine.policy, PlainScorer(engine.policy, 1000))


def sampled_logprobs(segments):
    return torch.tensor([logprob for segment in segments for logprob in segment.logprobs])


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=CUDA)])
def device(request, monkeypatch):
    if request.param == "cpu":
        monkeypatch.setattr(hardware, "is_accelerator", lambda _: True)
        monkeypatch.setattr(Distributions, "of", OnDevice)
    return request.param


def gradient(learner, terms):
    learner.backward(terms)
    return torch.cat([weight.grad.flatten() for weight in learner.weights.values()])


@pytest.mark.parametrize(("precision", "rounding"), [("fp32", 1e-3), ("bf16", 0.1)])
def test_the_tree_equals_the_plain_path(device, precision, rounding):
    model, notes = tiny_model("mixed_windows", head_dim=64, initializer_range=0.05), []
    engine = engine_for(model, device, precision, notes)
    assert (engine.policy.flex, engine.plain_reason, notes) == (device == "cuda", None, [])
    assert (engine.policy.graphs, engine.activation_capacity) == (device == "cuda", 0)

    contexts = [(*range(140), n % 2) for n in range(4)]
    engine.expect(sample(engine.sampler, contexts, 6) * 9)  # so that drafts are drawn along
    segments = sample(engine.sampler, contexts, 40)
    plain = plain_learner(engine)
    expected = torch.cat(plain.score(segments)).cpu()
    for found in (sampled_logprobs(segments), torch.cat(engine.score(segments)).cpu()):
        torch.testing.assert_close(found, expected, atol=rounding, rtol=0)

    terms = [LossTerm((segment,), torch.mean) for segment in segments]
    wanted = gradient(plain, terms)
    for engine.learner.scorer.capacity in (100, 1000):  # with a trunk, and in one pass
        assert (gradient(engine.learner, terms) - wanted).norm() < rounding * wanted.norm()


@on_cuda
@pytest.mark.parametrize("capacity", [400, 10_000])  # the first evicts, and reuses node ids
def test_graphs_follow_the_weights_and_the_cache(capacity, monkeypatch):
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda it: replays.append(replay(it)))
    monkeypatch.setattr("sparring.engine.tree_sampler._FIRST_CUDA_ROWS", 64)
    model = tiny_model("mixed_windows", head_dim=64, initializer_range=0.05)
    engine = engine_for(model, "cuda", "fp32", [])
    engine.sampler.capacity = capacity
    contexts = [(*range(20), *range(n, 2 * n)) for n in range(40)]
    for _ in range(3):
        replays.clear()
        with engine.sampler.decoding():
            segments = sample(engine.sampler, contexts, 20)
        expected = torch.cat(plain_learner(engine).score(segments)).cpu()
        torch.testing.assert_close(sampled_logprobs(segments), expected, atol=1e-3, rtol=0)
        assert len(replays) > 10
        engine.backward([LossTerm((segment,), torch.mean) for segment in segments])
        engine.step(0.01, 1.0)


@on_cuda
@pytest.mark.parametrize("family", TREE_FAMILIES)
def test_graphs_are_right_or_refused_for_every_family(family):
    policy = Policy(tiny_model(family, num_attention_heads=6, head_dim=24, hidden_size=48).cuda())
    fault = selftest.disagreement_of_graphs(policy)
    assert (fault is not None) == (family in ("experts", "capped_attention")), fault


@on_cuda
def test_graphs_with_a_wrong_mask_are_refused(monkeypatch):
    right = graphs.ancestry_of

    def only_the_root(*given):
        ancestry = right(*given)
        return ancestry._replace(depth_N=0 * ancestry.depth_N)

    monkeypatch.setattr(graphs, "ancestry_of", only_the_root)
    assert "% off" in selftest.disagreement_of_graphs(Policy(tiny_model().cuda()))


class Odd:
    """A constraint that allows only odd tokens."""

    def take(self, token):
        return token % 2 == 1

    def allowed(self):
        return b"\0\1" * 150


def test_the_device_draws_what_the_host_does_and_all_at_once(device, monkeypatch):
    logits = 3 * torch.randn(3, 300, generator=torch.Generator().manual_seed(0))
    logits[:, :40] = logits[:, -40:] = -torch.inf
    kinds = [(0.0, 1.0), (0.7, 1.0), (1.0, 0.6)]
    requests = [
        Request((0,), 9, temperature, seed, frozenset(), top_p=top_p)
        for temperature, top_p in kinds
        for seed in range(30)
    ]

    def drawn(distributions, requests):
        plans = [(PendingReply(one), [one.seed % 3, 1, 0][: 1 + one.seed % 4]) for one in requests]
        distributions.expect(plans)
        for reply, rows in plans:
            for row in rows:
                distributions.draw(row, reply)
        tokens = [token for reply, _ in plans for token in reply.tokens[1:]]
        return tokens, [logprob for reply, _ in plans for logprob in reply.logprobs]

    calls, make = [], OnDevice._make
    monkeypatch.setattr(OnDevice, "_make", lambda *given: calls.append(make(*given)))
    for constraint in (None, Odd):
        given = [replace(request, constraint=constraint) for request in requests]
        tokens, logprobs = drawn(OnDevice(logits.to(device)), given)
        assert (tokens, pytest.approx(logprobs, abs=1e-5)) == drawn(OnHost(logits), given)
        assert all(token % 2 for token in tokens) if constraint else len(calls) == len(kinds)
