"""The samplers against the model's own distribution."""

import asyncio
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.models import PLAIN_FAMILIES, TREE_FAMILIES, tiny_model
from support.sampling import sample

from sparring.engine.decoding import decoding_layers
from sparring.engine.drafter import NgramDrafter, ServingDrafter
from sparring.engine.drawing import Distributions
from sparring.engine.engine import Engine
from sparring.engine.learner import Learner
from sparring.engine.patching import replaced_forward
from sparring.engine.plain_sampler import PlainSampler
from sparring.engine.plain_scorer import PlainScorer
from sparring.engine.policy import Policy
from sparring.engine.requests import Request
from sparring.engine.sampling import PendingReply
from sparring.engine.settings import EngineSettings
from sparring.engine.tree_sampler import TreeSampler
from sparring.segments import LossTerm, Segment

FP32 = EngineSettings(device="cpu", precision="fp32")
CONTEXTS = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=8), min_size=1, max_size=8)
small_vocabulary = cache(lambda family: Policy(tiny_model(family, vocab_size=4)))


def assert_own_logprobs(policy, segments, temperature=1.0):
    expected = Learner(policy, PlainScorer(policy, 10**6)).score(segments, temperature)
    found = [torch.tensor(segment.logprobs) for segment in segments]
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("family", TREE_FAMILIES)
@given(CONTEXTS, st.integers(1, 60), st.booleans())
def test_samples_do_not_depend_on_eviction_or_guesses(family, contexts, capacity, guessing):
    policy = small_vocabulary(family)
    expected = sample(PlainSampler(policy, 1000), contexts, 5, 0.8, {3})
    sampler = TreeSampler(policy, capacity, NgramDrafter(expected[:2] * 2 if guessing else ()))
    sizes = []
    with replaced_forward(decoding_layers(policy)):
        found = sample(sampler, contexts, 5, 0.8, {3}, lambda: sizes.append(len(sampler.tree)))
        second_turns = [(*s.context, *s.completion, 1) for s in found]
        continued = sample(sampler, second_turns, 2, 0.8)
    assert [s.completion for s in found] == [s.completion for s in expected]
    assert_own_logprobs(policy, found + continued, 0.8)
    assert max(sizes) <= max(capacity, max(map(len, contexts)) + 4)


def test_guessing_leaves_the_frequencies_those_of_plain_sampling_and_of_the_model():
    policy, contexts = small_vocabulary("llama"), [(1, 2)] * 4000
    guessing = TreeSampler(policy, 100, NgramDrafter([Segment((1, 2), (0, 1, 2))] * 9))
    assert guessing.drafter.draft((1, 2), 1, 1) == [0]
    pairs = [Segment((1, 2), (a, b)) for a in range(4) for b in range(4)]
    scores = Learner(policy, PlainScorer(policy, 1000)).score(pairs)
    expected = [len(contexts) * score.sum().exp().item() for score in scores]
    samplers = (guessing, TreeSampler(policy, 100), PlainSampler(policy, 10**5))
    counts = [Counter(s.completion for s in sample(each, contexts, 2)) for each in samplers]
    assert counts[0] == counts[1] == counts[2]
    chi_square = sum(
        (counts[0][p.completion] - e) ** 2 / e for p, e in zip(pairs, expected, strict=True)
    )
    assert chi_square < 37.7  # the 99.9th percentile at 15 degrees of freedom


@pytest.mark.parametrize("vocabulary", [5, 128, 1000])
def test_a_draw_inverts_the_whole_distribution(vocabulary):
    logits = 3 * torch.randn(2, vocabulary, generator=torch.Generator().manual_seed(0))
    logits[:, : vocabulary // 3] = -torch.inf
    distributions, ends = Distributions.of(logits), (logits[1] / 0.7).double().softmax(0).cumsum(0)
    for seed in range(300):
        distributions.draw(1, draft := PendingReply(Request((0,), 1, 0.7, seed, frozenset())))
        assert draft.tokens[-1] == torch.searchsorted(ends, random.Random(seed).random())


def test_a_guess_tells_tasks_apart_and_is_bolder_in_a_small_pass():
    replies = [Segment((task, *range(10, 20)), (1, 2, task, 9)) for task in (3, 3, 3, 4, 5)]
    guess = NgramDrafter(replies).draft
    assert guess((4, *range(10, 20)), 9, branches=8) == [1, 2, 4]
    assert guess((6, *range(10, 20)), 9, branches=1) == [1, 2, 3]
    assert guess((6, *range(10, 20)), 9, branches=64) == [1, 2]


def test_a_server_drafts_from_the_prompt_and_from_its_earlier_replies():
    drafter = ServingDrafter()
    assert drafter.draft((1, 2, 300, 4, 5, 6, 9, 1, 2, 300, 4), 2, branches=1) == [5, 6]
    assert drafter.draft((256, 0, 1), 2, branches=1) == []  # equal bytes, astride two tokens
    drafter.notice(Segment((7, 8), (20, 21, 22)))
    assert drafter.draft((7, 8), 9, branches=1) == [20, 21]


def test_tuning_for_serving_changes_only_the_rounding():
    engine = Engine(tiny_model("qwen2"), EngineSettings(device="cpu"))
    engine.policy.dtype = torch.float32
    engine.freeze()

    def served():
        runner = ThreadPoolExecutor(1).submit
        asked = runner(
            asyncio.run, engine.sampler.sample(Request((1, 2) * 9, 8, 0, 0, frozenset()))
        )
        engine.sampler.serve(lambda: int(not asked.done()))
        engine.sampler.forget()
        return asked.result()

    exact, _, quick = served(), engine.tune_for_serving(), served()
    assert quick.completion == exact.completion
    assert quick.logprobs == pytest.approx(exact.logprobs, abs=0.01)


def test_rollouts_on_one_node_share_its_pass_also_across_turns():
    sampler = TreeSampler(small_vocabulary("llama"), 1000)
    [first, *_] = sample(sampler, [(1, 2, 0, 1)] * 8, 3, temperature=0)
    assert sampler.tokens_computed == 4 + 2
    sample(sampler, [(*first.context, *first.completion, 2, 2)] * 8, 1)
    assert sampler.tokens_computed == 4 + 3 + 2


def test_a_right_guess_takes_one_pass():
    policy, passes = Policy(tiny_model()), []
    [reply] = sample(TreeSampler(policy, 100), [(1, 2, 3, 4)], 8, temperature=0)
    sampler = TreeSampler(policy, 100, NgramDrafter([reply] * 2))
    [again] = sample(sampler, [reply.context], 8, 0, on_advance=lambda: passes.append(1))
    assert (again.completion, len(passes)) == (reply.completion, 1)


@pytest.mark.parametrize("family", PLAIN_FAMILIES)
def test_the_fallback_samples_the_models_own_distribution(family):
    engine = Engine(tiny_model(family), FP32)
    assert_own_logprobs(engine.policy, sample(engine.sampler, [(1, 2), (1, 2), (3, 4, 5)]))


@pytest.mark.parametrize("path", ["auto", "plain"])
def test_the_models_generation_defaults_are_ignored(path):
    model = tiny_model()
    model.generation_config.update(do_sample=True, top_k=1, repetition_penalty=5.0)
    engine = Engine(model, FP32.model_copy(update={"path": path}))
    segments = sample(engine.sampler, [(1, 2)] * 20, 3)
    assert len({segment.completion[0] for segment in segments}) > 10
    assert_own_logprobs(engine.policy, segments)


def test_temperature_is_in_the_logprob():
    drafts = [PendingReply(Request((0,), 1, 0.5, seed, frozenset())) for seed in range(20)]
    for draft in drafts:
        Distributions.of(torch.tensor([[0.0, 1.0]])).draw(0, draft)
    assert {round(d.logprobs[0], 3) for d in drafts if d.tokens[-1] == 1} == {-0.127}


def test_the_ratio_is_one_before_an_update():
    engine = Engine(tiny_model(), FP32)
    segments = sample(engine.sampler, [(1, 2, 3)] * 8, 6, temperature=0.5)
    for segment, score in zip(segments, engine.learner.score(segments, 0.5), strict=True):
        assert (score - torch.tensor(segment.logprobs)).exp().tolist() == pytest.approx(
            [1] * 6, abs=1e-4
        )


def test_the_cache_does_not_outlive_the_weights():
    engine = Engine(tiny_model(), FP32)
    engine.backward([LossTerm((Segment((1, 2, 3), (4,)),), torch.sum)])
    before = sample(engine.sampler, [(1, 2, 3)])
    engine.step(0.05, 1.0)
    after = sample(engine.sampler, [(1, 2, 3)])
    assert after[0].logprobs != before[0].logprobs
    assert_own_logprobs(engine.policy, after)
