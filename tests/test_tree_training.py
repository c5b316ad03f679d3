"""The tree's log-probabilities and gradients against the plain padded computation."""

from functools import cache

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.models import DENSE_GRANITE_4, PLAIN_FAMILIES, TREE_FAMILIES, tiny_model
from support.sampling import sample
from torch.utils.flop_counter import FlopCounterMode
from transformers.models.cohere.modeling_cohere import CohereLayerNorm

from sparring.engine import hardware, kernels, matmul_attention, tiles
from sparring.engine.engine import Engine
from sparring.engine.learner import Learner
from sparring.engine.native import library
from sparring.engine.norms import quick_norms
from sparring.engine.plain_scorer import PlainScorer
from sparring.engine.policy import Policy
from sparring.engine.rotary import plain_rotary_sources
from sparring.engine.settings import EngineSettings
from sparring.engine.swiglu import find_swiglus
from sparring.engine.tree import TokenTree
from sparring.engine.tree_scorer import TreeScorer
from sparring.errors import SparringError
from sparring.segments import LossTerm, Segment

FP32 = EngineSettings(device="cpu", precision="fp32")
TOKENS = st.lists(st.integers(0, 2), min_size=1, max_size=6).map(tuple)  # few, so they overlap
shared_policy = cache(lambda family: Policy(tiny_model(family)))


@pytest.fixture(scope="module", autouse=True)
def only_pytorchs_kernels():
    """The C kernels have tests of their own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(library, "load", lambda _: None)
        yield


@st.composite
def random_terms(draw):
    trunk = draw(st.just(()) | TOKENS)
    terms = []
    for _ in range(draw(st.integers(1, 6))):
        pairs = draw(st.lists(st.tuples(TOKENS, TOKENS), min_size=1, max_size=2))
        weight = draw(st.sampled_from([-1.0, 0.5, 2.0]))

        def coupled(*tensors, weight=weight):
            return weight * torch.sin(sum(tensor.mean() for tensor in tensors))

        segments = tuple(Segment(trunk + context, completion) for context, completion in pairs)
        terms.append(
            LossTerm(segments, coupled, draw(st.sampled_from([1.0, 0.6])), draw(st.booleans()))
        )
    return terms


def loss_and_gradient(policy, scorer, terms):
    loss = Learner(policy, scorer).backward(terms)
    return loss, torch.cat([w.grad.flatten() for w in policy.model.parameters() if w.requires_grad])


@pytest.mark.parametrize("family", TREE_FAMILIES)
@given(random_terms(), st.integers(1, 60), st.integers(1, 20), st.integers(1, 20), st.booleans())
def test_tree_equals_plain_however_it_is_cut(family, terms, capacity, rows, tile_size, portable):
    policy = shared_policy(family)
    tree, plain = TreeScorer(policy, capacity, rows), PlainScorer(policy, 10**6)
    segments = [segment for term in terms for segment in term.segments]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiles, "_TILE_SIZES", [tile_size])
        patch.setattr(tiles, "_ON_CPU", tiles._ON_CPU._replace(keys_per_batch=4 * rows))
        patch.setattr(tiles, "_PREFIX_WORTH_A_CALL", 1)
        patch.setattr(torch, "get_num_threads", lambda: 1 + capacity % 4)
        patch.setattr(hardware, "is_accelerator", lambda _: portable)
        found, expected = (Learner(policy, s).score(segments, 0.7) for s in (tree, plain))
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
        found, expected = (loss_and_gradient(policy, s, terms) for s in (tree, plain))
        torch.testing.assert_close(found, expected, atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("family", ["llama", "divided_logits", "capped_logits"])
@given(random_terms(), st.integers(1, 20))
def test_a_frozen_output_layer_gives_the_same_gradient(family, terms, rows):
    policy = Policy(tiny_model(family))
    policy.model.get_output_embeddings().requires_grad_(False)
    scorers = TreeScorer(policy, 1000, rows), PlainScorer(policy, 10**6)
    found, expected = (loss_and_gradient(policy, scorer, terms) for scorer in scorers)
    torch.testing.assert_close(found, expected, atol=2e-4, rtol=1e-3)


def test_a_constant_prefix_gives_the_same_gradient_in_bf16():
    prefix, model = tuple(range(150)), tiny_model()
    model.get_input_embeddings().requires_grad_(False)
    terms = [
        LossTerm((Segment((*prefix, n), (n,) * 90),), torch.mean, constant=150) for n in range(3)
    ]
    policies = [Policy(model, dtype) for dtype in (torch.bfloat16, torch.float32)]
    found, expected = (loss_and_gradient(p, TreeScorer(p, 1000), terms)[1] for p in policies)
    assert (found - expected).norm() < 0.1 * expected.norm()


@pytest.mark.parametrize("capacity", [1000, 8])
def test_a_constant_prefix_is_the_models_own_cache_without_a_gradient(capacity):
    policy, prefix = shared_policy("llama"), tuple(range(20))
    terms = [
        LossTerm((Segment((*prefix, 30, n), (n, 7)),), torch.sum, constant=20) for n in range(3)
    ]
    scorer = TreeScorer(policy, capacity)
    _, found = loss_and_gradient(policy, scorer, terms)
    policy.model.zero_grad()
    for n in range(3):
        with torch.no_grad():
            past = policy.model(torch.tensor([prefix])).past_key_values
        logits = policy.model(torch.tensor([[30, n, n]]), past_key_values=past).logits[0]
        logits.log_softmax(-1)[[1, 2], [n, 7]].sum().backward()
    expected = torch.cat([weight.grad.flatten() for weight in policy.model.parameters()])
    torch.testing.assert_close(found, expected, atol=2e-4, rtol=1e-3)
    assert scorer.tokens_computed < 2 * len(prefix)


@pytest.mark.parametrize("capacity", [1000, 56])
def test_a_shared_prefix_is_computed_once_even_when_the_tree_is_cut(capacity):
    terms = [LossTerm((Segment((*range(50), n), (n,) * 6),), torch.sum) for n in range(8)] * 2
    engine = Engine(tiny_model(), FP32)
    engine.learner.scorer.capacity = capacity
    sample(engine.sampler, [range(51)], 1)
    engine.backward(terms)
    assert engine.learner.scorer.tokens_computed == 50 + 8 * 6


@pytest.mark.parametrize("family", TREE_FAMILIES)
@pytest.mark.parametrize(
    ("cached", "recorded", "trained", "replayed"),
    [
        (99, 99, 200, 46),
        (99, 99, 32, 46),
        (99, 99, 2, 0),
        (99, 37, 32, 37),
        (36, 99, 32, 36),
        (99, 12, 200, 12),
        (99, 12, 32, 12),
    ],
    ids=["whole", "cut", "no room", "tape full", "evicted", "attention partly", "and cut"],
)
def test_what_sampling_leaves_gives_the_same_gradient(family, cached, recorded, trained, replayed):
    engine = Engine(tiny_model(family), FP32)
    engine.sampler.capacity, engine.activation_capacity = cached, recorded
    engine.learner.scorer.capacity = trained
    contexts = [(*range(30), n) for n in range(4)]
    segments = engine.sample_for_training(lambda: sample(engine.sampler, contexts))
    terms = [LossTerm((segment,), torch.sum) for segment in segments]
    engine.backward(terms)
    found = {name: weight.grad for name, weight in engine.learner.weights.items()}
    Learner(engine.policy, PlainScorer(engine.policy, 1000)).backward(terms)
    expected = {name: weight.grad for name, weight in engine.learner.weights.items()}
    torch.testing.assert_close(found, expected, atol=2e-4, rtol=1e-3)
    assert engine.tokens_replayed == replayed


@pytest.mark.parametrize("scorer", [TreeScorer, PlainScorer])
def test_a_term_over_the_budget_keeps_few_activations_and_the_same_gradient(scorer):
    policy = Policy(tiny_model(num_hidden_layers=6, vocab_size=8))
    terms = [LossTerm((Segment((1,), (2, 3, 4) * 30),), torch.mean)]

    def measure(capacity):
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda tensor: kept.append(tensor.numel()) or tensor, lambda tensor: tensor
        ):
            return loss_and_gradient(policy, scorer(policy, capacity), terms), sum(kept)

    (found, few), (expected, many) = measure(30), measure(100)
    torch.testing.assert_close(found, expected)
    assert few < many / 10


def test_a_term_just_over_the_budget_recomputes_only_some_layers():
    policy, runs = Policy(tiny_model(num_hidden_layers=6)), []
    for index, layer in enumerate(policy.model.model.layers):
        layer.self_attn.register_forward_pre_hook(lambda *_, index=index: runs.append(index))
    terms = [LossTerm((Segment((1,), (2, 3, 4, 5) * 25),), torch.mean)]
    found = loss_and_gradient(policy, TreeScorer(policy, 80), terms)
    assert runs == [0, 1, 2, 3, 4, 5, 1, 0]
    torch.testing.assert_close(found, loss_and_gradient(policy, TreeScorer(policy, 100), terms))


def test_the_plain_path_scores_an_episode_in_one_row_as_the_model_would_alone():
    policy = shared_policy("llama")
    segments = [Segment((1, 2), (3, 4)), Segment((1, 2, 3, 4, 5), (6, 7)), Segment((1, 9), (3,))]
    scorer = PlainScorer(policy, 100)
    for segment, found in zip(segments, Learner(policy, scorer).score(segments), strict=True):
        logits = policy.model(torch.tensor([segment.context + segment.completion])).logits[0]
        rows = logits[len(segment.context) - 1 : -1].log_softmax(-1)
        torch.testing.assert_close(found, rows[range(len(rows)), list(segment.completion)])
    assert scorer.tokens_computed == 2 * 6


def test_the_budget_bounds_each_pass():
    policy = Policy(tiny_model())
    sizes = []
    policy.model.get_input_embeddings().register_forward_hook(
        lambda _, i, o: sizes.append(i[0].numel())
    )
    terms = [LossTerm((Segment((n,), (n,) * 100),), torch.sum) for n in range(9)]
    Learner(policy, TreeScorer(policy, 300)).backward(terms)
    assert sizes == [300, 300, 300]


def test_cuts_fall_between_groups_where_that_saves_nodes():
    contexts = [(*[group] * 40, rollout) for group in range(4) for rollout in range(3)]
    scorer = TreeScorer(shared_policy("llama"), 100)
    Learner(shared_policy("llama"), scorer).score([Segment(c, (1,) * 5) for c in contexts])
    assert scorer.tokens_computed == 4 * (40 + 3 * 5)


def test_attention_costs_what_the_ancestors_do_and_not_the_square_of_the_nodes():
    tree, prefix = TokenTree(), range(1000)
    tree.grow(prefix, [])
    branches = [tree.grow([*prefix, *[n] * 100], []) for n in range(40)]
    layout = tiles.lay_out(branches, None, 1, torch.zeros(()), split=True)
    assert layout.prefix == slice(0, 1000)
    assert sum(batch.mask_B1QK.numel() for batch in layout.batches) < 4000 * 200


def test_the_tape_spares_the_forward_multiplies():
    def multiplies(play):
        segments = play(lambda: sample(engine.sampler, [range(40)] * 4))
        with FlopCounterMode(display=False) as counter:
            engine.backward([LossTerm((segment,), torch.sum) for segment in segments])
        return counter.get_total_flops()

    engine = Engine(tiny_model(vocab_size=40, hidden_act="gelu"), FP32)
    share = multiplies(engine.sample_for_training) / multiplies(engine.within_memory)
    assert share == pytest.approx(1 / 2, abs=0.02)  # the counter misses the weights' `addmm_`


@pytest.mark.parametrize(("rows", "queries"), [(99, 0), (10, 2 * 14)])
def test_the_tape_spares_attention_for_more_nodes(monkeypatch, rows, queries):
    engine, attend, seen = Engine(tiny_model(), FP32), kernels.cpu_attention, []
    engine.activation_capacity = rows
    [segment] = engine.sample_for_training(lambda: sample(engine.sampler, [range(41)]))
    monkeypatch.setattr(kernels, "cpu_attention", lambda *a: seen.append(len(a[0])) or attend(*a))
    engine.backward([LossTerm((segment,), torch.sum)])
    assert sum(seen) == 2 * queries  # two heads share their keys


def test_the_last_mlp_runs_only_where_there_is_loss():
    policy, rows = Policy(tiny_model()), []
    for layer in policy.model.model.layers:
        layer.mlp.up_proj.register_forward_hook(lambda _, i, outputs: rows.append(outputs.shape[1]))
    assert policy.swiglus
    rows.clear()
    Learner(policy, TreeScorer(policy, 99)).score([Segment(tuple(range(20)), (1, 2, 3))])
    assert rows == [22, 3]


def test_only_plain_rms_norms_are_replaced():
    assert len(quick_norms(tiny_model("qwen3"))) == 2 * 4 + 1
    assert not quick_norms(tiny_model("capped_logits"))
    assert not quick_norms(CohereLayerNorm(8))


def test_only_plain_rotations_are_replaced_and_only_for_a_while():
    policy, terms = Policy(tiny_model()), [LossTerm((Segment((1,), (2, 3)),), torch.sum)]
    [source] = plain_rotary_sources(policy.model)
    own, seen = source.apply_rotary_pos_emb, []
    policy.model.model.norm.register_forward_hook(
        lambda *_: seen.append(source.apply_rotary_pos_emb)
    )
    Learner(policy, TreeScorer(policy, 9)).backward(terms)
    assert seen[-1] is not own
    assert source.apply_rotary_pos_emb is own
    assert plain_rotary_sources(tiny_model("granitemoehybrid", **DENSE_GRANITE_4))
    assert not plain_rotary_sources(tiny_model("multiplied_logits"))


def test_only_plain_swiglus_are_replaced():
    assert len(find_swiglus(tiny_model("qwen3"))) == 2
    assert not find_swiglus(tiny_model("capped_logits"))
    assert not find_swiglus(tiny_model(hidden_act="gelu"))
    assert not find_swiglus(tiny_model(mlp_bias=True))
    mlp = tiny_model().model.layers[0].mlp
    mlp.act_fn = torch.nn.Sequential(torch.nn.Hardtanh(-10, 10), torch.nn.SiLU())
    assert not find_swiglus(mlp)


@given(random_terms(), st.integers(1, 60))
def test_a_gate_and_an_up_projection_in_one_layer_give_the_same_gradient(terms, capacity):
    policy = Policy(tiny_model("granitemoehybrid", **DENSE_GRANITE_4))
    assert [len(swiglu.inner) for swiglu in policy.swiglus.values()] == [1, 1]
    scorers = TreeScorer(policy, capacity), PlainScorer(policy, 10**6)
    found, expected = (loss_and_gradient(policy, scorer, terms) for scorer in scorers)
    torch.testing.assert_close(found, expected, atol=2e-4, rtol=1e-3)


def test_the_budget_bounds_the_passes_over_a_long_trunk_too():
    policy = Policy(tiny_model())
    sizes = []
    policy.model.get_input_embeddings().register_forward_hook(
        lambda _, i, o: sizes.append(i[0].numel())
    )
    terms = [
        LossTerm((Segment((*range(200), *range(200), n), (n,) * 100),), torch.sum) for n in range(4)
    ]
    Learner(policy, TreeScorer(policy, 260)).backward(terms)
    assert max(sizes) <= 260


def test_chunks_bound_the_logits_in_both_passes():
    policy = Policy(tiny_model())
    vocabulary, made, kept = policy.config.vocab_size, [], []
    policy.model.lm_head.register_forward_hook(lambda _, i, logits: made.append(len(logits)))

    def remember(tensor):
        kept.append(
            len(tensor)
            if tensor.shape[-1:] == (vocabulary,) and tensor.grad_fn and tensor.is_contiguous()
            else 0
        )
        return tensor

    terms = [LossTerm((Segment((1,), tuple(range(100))),), torch.sum)]
    with torch.autograd.graph.saved_tensors_hooks(remember, lambda tensor: tensor):
        found = loss_and_gradient(policy, TreeScorer(policy, 1000, logit_rows=8), terms)
    assert max(made) == 8
    assert 0 < sum(kept) <= 8
    expected = loss_and_gradient(policy, PlainScorer(policy, 1000), terms)
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-4)


def test_masks_come_from_lengths_not_ids():
    policy = Policy(tiny_model(pad_token_id=0, eos_token_id=0))
    segments = [Segment((5, 0, 6), (7, 0)), Segment((5, 0, 6), (7, 8, 9, 0))]
    alone = policy.model(torch.tensor([[5, 0, 6, 7]])).logits[0].log_softmax(-1)
    for scorer in (TreeScorer(policy, 100), PlainScorer(policy, 100)):
        short, long = Learner(policy, scorer).score(segments)
        torch.testing.assert_close(short, torch.stack([alone[2, 7], alone[3, 0]]))
        assert len(long) == 4


def test_small_updates_accumulate_under_bf16():
    engine = Engine(tiny_model(), EngineSettings(device="cpu", precision="bf16"))
    weight = engine.policy.model.model.norm.weight
    before = weight[0].item()
    for _ in range(100):
        weight.grad = torch.ones_like(weight)
        engine.step(1e-5, max_grad_norm=1e9)
    assert weight[0].item() == pytest.approx(before - 0.001, abs=2e-5)


@pytest.mark.parametrize("max_norm", [1e9, 0.01])
def test_moments_in_bf16_move_weights_as_adam_does_in_fp32(max_norm):
    engine, noise = Engine(tiny_model(), FP32), torch.Generator().manual_seed(0)
    weight = engine.policy.model.model.layers[0].mlp.up_proj.weight
    start, exact = weight.detach().clone(), weight.detach().clone()
    optimizer = torch.optim.Adam([exact], 1e-4, betas=(0.6, 0.99))
    for step in range(400):
        weight.grad = (0.3 + torch.randn(weight.shape, generator=noise)) * 10.0 ** -(step % 5)
        exact.grad = weight.grad.clone()
        norm = torch.nn.utils.clip_grad_norm_([exact], max_norm)
        optimizer.step()
        assert engine.step(1e-4, max_norm) == pytest.approx(norm)
    assert (weight - exact).norm() < 0.02 * (exact - start).norm()
    moments = [one for one in engine.learner.optimizer_state().values() if one.ndim]
    assert sum(one.nbytes for one in moments) == weight.nbytes


def test_moments_that_were_stored_in_fp32_go_on_exactly():
    engine, name = Engine(tiny_model(), FP32), "model.norm.weight"
    weight = engine.learner.weights[name]
    exact = weight.detach().clone()
    optimizer = torch.optim.Adam([exact], 1e-3, betas=(0.6, 0.99), fused=True)
    exact.grad = torch.linspace(-1, 1, len(exact))
    optimizer.step()
    weight.data.copy_(exact)
    engine.learner.load_optimizer_state(
        {f"{name}/{k}": v for k, v in optimizer.state[exact].items()}
    )
    for _ in range(3):
        weight.grad, exact.grad = exact.cos(), exact.cos()
        optimizer.step()
        engine.step(1e-3, 1e9)
    assert torch.equal(weight, exact)


@pytest.mark.parametrize("capacity", [999, 32])
def test_cached_activations_serve_bf16_too(capacity):
    engine = Engine(tiny_model("qwen2"), EngineSettings(device="cpu", precision="bf16"))
    engine.activation_capacity, engine.learner.scorer.capacity = 295, capacity
    contexts = [(*[1, 2, 3] * 96, n) for n in range(4)]
    segments = engine.sample_for_training(lambda: sample(engine.sampler, contexts))
    terms = [LossTerm((segment,), torch.sum) for segment in segments]
    gradients = []
    for learner in (
        engine,
        Learner(exact := Policy(engine.policy.model), PlainScorer(exact, 9999)),
    ):
        learner.backward(terms)
        gradients.append(torch.cat([w.grad.flatten() for w in engine.learner.weights.values()]))
    assert engine.tokens_replayed == 295
    assert torch.cosine_similarity(*gradients, dim=0) > 0.99


def test_bf16_gradients_point_the_same_way_as_fp32():
    terms = [LossTerm((Segment((1, 2, 3, n), (4, 5, 6)),), torch.sum) for n in range(4)]
    policies = [Policy(tiny_model(), dtype) for dtype in (torch.bfloat16, torch.float32)]
    low, high = (loss_and_gradient(p, TreeScorer(p, 8), terms)[1] for p in policies)
    assert not torch.equal(low, high)
    assert torch.cosine_similarity(low, high, dim=0) > 0.99


@pytest.mark.parametrize("masked", [False, True])
def test_bf16_attention_gradients_are_as_exact_as_bf16_allows(monkeypatch, masked):
    monkeypatch.setattr(matmul_attention, "_KEY_BLOCK", 16)
    monkeypatch.setattr(matmul_attention, "_SCORES_AT_ONCE", 1)
    torch.manual_seed(0)
    # Scores in the tens, which bf16 itself would round by several percent of a probability.
    inputs = [(3 * torch.randn(2, 3, 40, 24)).bfloat16().float().requires_grad_() for _ in "qkv"]
    mask = torch.full((2, 1, 40, 40), -torch.inf).triu(1) if masked else None
    scores = inputs[0] @ inputs[1].mT * 0.3 + (mask if masked else 0)
    attended, gradient = scores.softmax(-1) @ inputs[2], torch.randn(2, 3, 40, 24)
    halved = [tensor.detach().bfloat16() for tensor in (gradient, *inputs, attended)]
    found = matmul_attention.attention_gradients(
        *halved, scores.detach().logsumexp(-1), mask=mask.bfloat16() if masked else None, scale=0.3
    )
    for ours, exact in zip(found, torch.autograd.grad(attended, inputs, gradient), strict=True):
        assert (ours - exact).norm() < 0.015 * exact.norm()


def test_a_frozen_output_layer_is_converted_again_when_it_is_loaded_anew():
    policy = Policy(tiny_model().requires_grad_(False), torch.bfloat16)
    before = policy.logits(hidden := torch.ones(1, 32))
    policy.model.load_state_dict({k: 2 * w for k, w in policy.model.state_dict().items()})
    assert torch.equal(policy.logits(hidden), 2 * before)


def test_a_non_finite_gradient_never_reaches_the_weights():
    engine = Engine(tiny_model(), FP32)
    engine.backward([LossTerm((Segment((1,), (2,)),), lambda logprobs: logprobs.sum() * torch.nan)])
    with pytest.raises(SparringError, match="not finite"):
        engine.step(1e-3, 1.0)
    assert all(weight.isfinite().all() for weight in engine.policy.model.parameters())


@pytest.mark.parametrize("family", TREE_FAMILIES)
def test_attention_models_take_the_tree(family):
    assert Engine(tiny_model(family), FP32).plain_reason is None


@pytest.mark.parametrize(
    ("family", "reason"), list(zip(PLAIN_FAMILIES, ["conv", "differ"], strict=True))
)
def test_other_models_take_the_plain_path_and_say_why(family, reason):
    engine = Engine(tiny_model(family), FP32)
    assert reason in engine.plain_reason
    terms = [LossTerm((Segment((1, 2), (3, 4)),), lambda logprobs: -logprobs.sum())]
    before = engine.backward(terms)
    engine.step(1e-3, 1.0)
    assert engine.backward(terms) < before
