"""The C kernels against PyTorch, for each instruction set that this machine has."""

import ctypes
import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.models import DENSE_GRANITE_4, MIXED_WINDOWS, tiny_model
from support.sampling import sample

from sparring.engine.adam import Adam
from sparring.engine.decoding import decoding_layers
from sparring.engine.engine import Engine
from sparring.engine.fused_layers import FAMILIES
from sparring.engine.learner import Learner
from sparring.engine.native import library, multiply
from sparring.engine.native.attention import Tiling
from sparring.engine.plain_scorer import PlainScorer
from sparring.engine.policy import Policy
from sparring.engine.settings import EngineSettings
from sparring.engine.tree import TokenTree
from sparring.engine.tree_scorer import TreeScorer
from sparring.segments import LossTerm, Segment

WIDE = {"vocab_size": 96, "hidden_size": 64, "intermediate_size": 96, "head_dim": 32}
WIDE |= {"initializer_range": 0.1}
MODELS = {
    "llama": {"attention_bias": True},
    "mistral": {"sliding_window": 9},
    "qwen2": {"use_sliding_window": True, **MIXED_WINDOWS},
    "qwen3": {},
    "granite": {"residual_multiplier": 0.3, "attention_multiplier": 0.1, "logits_scaling": 2.0},
    "granitemoehybrid": DENSE_GRANITE_4 | {"residual_multiplier": 0.3, "attention_multiplier": 0.1},
}
TOLERANCE = {torch.float32: 2e-5, torch.bfloat16: 0.01}
WIDTHS = st.sampled_from([32, 64, 96, 224, 1056, 2080, 4128])


@pytest.fixture(scope="module", params=["fp32", "fp32 with AVX2", "bf16"])
def dtype(request):
    chosen = torch.bfloat16 if request.param == "bf16" else torch.float32
    threads = torch.get_num_threads()
    with pytest.MonkeyPatch.context() as patch:
        if "AVX2" in request.param:
            patch.setattr(library, "_AVX512", ())
        library.load.cache_clear()
        if (loaded := library.load(chosen)) is None or not library.shutil.which("gcc"):
            pytest.skip("the kernels need gcc, Linux and a CPU with these instructions")
        assert isinstance(loaded, ctypes.CDLL), loaded
        torch.set_num_threads(3)  # so that the work does not divide evenly
        yield chosen
    torch.set_num_threads(threads)
    library.load.cache_clear()


def error(found, expected):
    return float((found.float() - expected).norm() / expected.norm())


def gradient_of(policy, scorer, terms):
    Learner(policy, scorer).backward(terms)
    return {n: w.grad.clone() for n, w in policy.model.named_parameters() if w.requires_grad}


@given(st.integers(1, 70) | st.just(2101), WIDTHS, st.sampled_from([32, 96, 192]), st.booleans())
def test_products(dtype, rows, depth, width, is_stored_wide):
    torch.manual_seed(0)
    inputs, slopes = (torch.randn(rows, size).to(dtype) for size in (depth, width))
    weight = torch.randn(width, depth).to(torch.float32 if is_stored_wide else dtype)
    bias, total = 10 * torch.randn(width), torch.ones(width, depth)
    multiply.add_product(slopes, inputs, total)
    outputs = inputs.float() @ weight.float().T
    pairs = [
        (multiply.multiply(inputs, weight.T), outputs),
        (multiply.multiply(inputs, multiply.pack(weight.T, dtype), bias), outputs + bias),
        (multiply.multiply(slopes, weight), slopes.float() @ weight.float()),
        (total, 1 + slopes.float().T @ inputs.float()),
    ]
    assert max(error(*pair) for pair in pairs) < TOLERANCE[dtype]


def test_no_rows_give_no_rows(dtype):
    nothing, total = torch.ones(0, 32, dtype=dtype), torch.ones(32, 32)
    multiply.add_product(nothing, nothing, total)
    assert multiply.multiply(nothing, total).shape == (0, 32)
    assert total.eq(1).all()


def test_shapes_that_do_not_fit_never_reach_the_kernels(dtype):
    with pytest.raises(RuntimeError, match="cannot multiply"):
        multiply.multiply(torch.ones(2, 64, dtype=dtype), torch.ones(32, 32))
    queries, keys = torch.ones(2, 3, 1, 32, dtype=dtype)
    with pytest.raises(RuntimeError, match="do not fit"):
        Tiling([TokenTree().grow([1, 2, 3], [])], None, 1, 0).attend(queries, keys[:2], keys, None)


@pytest.mark.parametrize("window", [None, 1, 40])
@given(st.integers(0, 99), st.sampled_from([1, 3, 7, 64]), st.sampled_from([32, 96, 256]))
def test_attention_over_a_random_tree(dtype, window, seed, repeats, size):
    draw, tree = random.Random(seed), TokenTree()
    sequences = [[0] * draw.randint(1, 230)]
    for mark in range(1, 9):
        parent = draw.choice(sequences)
        sequences.append(parent[: draw.randint(0, len(parent))] + [mark] * draw.randint(1, 30))
    branches = [tree.grow(tokens, []) for tokens in sequences][seed % 3 :]
    constant = len(sequences[0]) if seed % 3 == 1 else 0
    paths = [b.path[: end + 1] for b in branches for end in range(b.start, len(b.path))]
    visible = torch.zeros(len(paths), len(tree), dtype=torch.bool)
    for row, path in enumerate(paths):
        visible[row, path[-window:] if window else path] = True
    torch.manual_seed(seed)
    shapes = [(len(paths), 2 * repeats, size), *2 * [(len(tree), 2, size)]]
    inputs = [torch.randn(shape).to(dtype).requires_grad_() for shape in shapes]
    slopes, tiling = torch.randn(shapes[0]).to(dtype), Tiling(branches, window, repeats, constant)

    found = tiling.with_gradients(tiling.attend(*inputs, 0.2), *inputs, 0.2)
    expected = torch.nn.functional.scaled_dot_product_attention(
        *(part.float().transpose(0, 1) for part in inputs), visible, scale=0.2, enable_gqa=True
    ).transpose(0, 1)
    assert error(found.detach(), expected.detach()) < TOLERANCE[dtype]
    ours, own = (
        torch.cat(
            [
                part[skip:].flatten()
                for part, skip in zip(parts, (0, constant, constant), strict=True)
            ]
        )
        for parts in (
            torch.autograd.grad(one.float(), inputs, slopes.float()) for one in (found, expected)
        )
    )
    assert error(ours, own.float()) < 3 * TOLERANCE[dtype]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("recorded", "trained"), [(999, 999), (60, 150), (0, 20)])
def test_a_step_equals_the_plain_one_in_fp32(dtype, family, recorded, trained):
    precision = "bf16" if dtype == torch.bfloat16 else "fp32"
    model = tiny_model(family, **WIDE | MODELS[family])
    engine = Engine(model, EngineSettings(device="cpu", precision=precision))
    model.get_output_embeddings().requires_grad_(False)
    engine.learner, plain = Learner(engine.policy, engine.learner.scorer), Policy(model)
    engine.activation_capacity, engine.learner.scorer.capacity = recorded, trained
    assert set(model.model.layers) <= set(decoding_layers(engine.policy))

    contexts = [(*range(90), *[n] * 20) for n in range(5)]
    segments = engine.sample_for_training(lambda: sample(engine.sampler, contexts, 6))
    expected = Learner(plain, PlainScorer(plain, 9999)).score(segments)
    found = torch.tensor([segment.logprobs for segment in segments])
    assert error(found, torch.stack(expected)) < TOLERANCE[dtype]
    terms = [LossTerm((segment,), torch.sum, 0.7) for segment in segments]
    assert engine.backward(terms) < 0
    assert bool(engine.tokens_replayed) == bool(recorded)
    ours = {name: weight.grad.clone() for name, weight in engine.learner.weights.items()}
    own = gradient_of(plain, PlainScorer(plain, 9999), terms)
    # A bias on all keys moves no softmax, so its gradient is rounding alone.
    errors = [error(ours[name], own[name]) for name in own if "k_proj.bias" not in name]
    assert max(errors) < 8 * TOLERANCE[dtype]


def test_a_model_without_rotation_keeps_its_own_layers(dtype):
    shape = WIDE | DENSE_GRANITE_4 | {"position_embedding_type": "nope"}
    engine = Engine(tiny_model("granitemoehybrid", **shape), EngineSettings(precision="fp32"))
    [segment] = sample(engine.sampler, [range(9)])
    assert error(torch.tensor(segment.logprobs), engine.score([segment])[0]) < 1e-5


def test_a_sure_token_keeps_its_small_gradient(dtype):
    model = tiny_model(**WIDE | {"tie_word_embeddings": False})
    model.lm_head.requires_grad_(False).weight.mul_(8)
    context = (3, 1, 4)
    chance, token = model(torch.tensor([context])).logits[0, -1].softmax(0).max(0)
    terms = [LossTerm((Segment(context, (int(token),)),), torch.sum, 0.5)]
    ours, plain = Policy(model, dtype), Policy(model)
    found, expected = (
        torch.cat([part.flatten() for part in gradient_of(*pair, terms).values()])
        for pair in ((ours, TreeScorer(ours, 99)), (plain, PlainScorer(plain, 99)))
    )
    assert chance > 0.9
    assert torch.cosine_similarity(found, expected, 0) > 0.99


@pytest.mark.parametrize("poisoned", ["q_proj", "v_proj", "up_proj", "input_layernorm"])
def test_a_nan_is_not_swallowed(dtype, poisoned):
    model = tiny_model(**WIDE)
    model.lm_head.requires_grad_(False)
    next(w for name, w in model.named_parameters() if poisoned in name).data[0] = torch.nan
    policy, terms = Policy(model, dtype), [LossTerm((Segment((1, 2), (3, 4)),), torch.sum)]
    assert gradient_of(policy, TreeScorer(policy, 99), terms)["model.norm.weight"].isnan().any()


def test_adam_moves_weights_as_pytorchs_kernel_does(dtype, monkeypatch):
    def trained():
        torch.manual_seed(0)
        optimizer = Adam({"weight": (weight := torch.zeros(300, 64))})
        for _ in range(5):
            weight.grad = torch.randn_like(weight)
            optimizer.step(0.1, 0.5)
        return weight

    found = trained()
    monkeypatch.setattr(library, "takes", lambda *_: False)
    assert error(found, trained()) < 1e-4


@pytest.mark.parametrize(
    ("compiler", "reason"),
    [(None, "gcc is not installed"), ("echo 'x.c: error: too old' >&2; exit 1", "error: too old")],
)
def test_without_a_working_compiler_pytorch_does_the_work(monkeypatch, tmp_path, compiler, reason):
    if library.load(torch.float32) is None:
        pytest.skip("this machine never uses the kernels")
    if compiler:
        (tmp_path / "gcc").write_text(f"#!/bin/sh\n{compiler}\n")
        (tmp_path / "gcc").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    library.load.cache_clear()
    try:
        notes, settings = [], EngineSettings(device="cpu", precision="fp32")
        engine = Engine(tiny_model(**WIDE), settings, notes.append)
        [segment] = sample(engine.sampler, [range(9)])
        assert error(torch.tensor(segment.logprobs), engine.score([segment])[0]) < 1e-5
    finally:
        library.load.cache_clear()
    assert len(notes) == 1
    assert reason in notes[0]
    assert not list(tmp_path.glob("cache/sparring/*"))
