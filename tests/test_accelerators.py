"""What accelerators run, as far as a CPU can check it."""

import json
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.models import TREE_FAMILIES, tiny_model
from support.sampling import sample
from torch.nn.attention.flex_attention import create_mask

from sparring.engine import attention, hardware, kernels, selftest, tiles
from sparring.engine.cuda import flex
from sparring.engine.cuda.flex import FlexMask
from sparring.engine.engine import Engine
from sparring.engine.learner import Learner
from sparring.engine.plain_scorer import PlainScorer
from sparring.engine.policy import Policy
from sparring.engine.settings import EngineSettings
from sparring.engine.tree import TokenTree
from sparring.engine.tree_sampler import TreeSampler
from sparring.engine.tree_scorer import TreeScorer
from sparring.segments import LossTerm

SEQUENCES = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=7), max_size=6)


def listed_blocks(mask):
    """For each row of blocks, those that the kernel masks, and those that it takes whole."""
    kinds = (mask.kv_num_blocks, mask.kv_indices), (mask.full_kv_num_blocks, mask.full_kv_indices)
    return [
        [row[:count].tolist() for count, row in zip(counts[0, 0], order[0, 0], strict=True)]
        for counts, order in kinds
    ]


@settings(max_examples=40)
@given(SEQUENCES, SEQUENCES, st.none() | st.integers(1, 4))
def test_the_flex_mask_shows_each_node_its_ancestors(stored, new, window):
    tree = TokenTree()
    for tokens in stored:
        tree.grow(tokens, [])
    branches = [b for tokens in [*new, [0, 9]] if (b := tree.grow(tokens, [])).tokens]
    expected = [
        sorted(branch.path[: depth + 1][-(window or 99) :])
        for branch in branches
        for depth in range(branch.start, len(branch.path))
    ]
    with patch.object(flex, "BLOCK", 2):
        mask = FlexMask(branches, len(tree) + 3, torch.device("cpu")).blocks(window)
    assert mask.seq_lengths == (len(expected), len(tree) + 3)
    by_rule = create_mask(mask.mask_mod, 1, 1, *mask.seq_lengths, "cpu")[0, 0]
    visible = torch.zeros_like(by_rule)
    for row, (partial, full) in enumerate(zip(*listed_blocks(mask), strict=True)):
        for column in partial + full:
            block = slice(2 * row, 2 * row + 2), slice(2 * column, 2 * column + 2)
            visible[block] = by_rule[block] | (column in full)
    assert [row.nonzero().flatten().tolist() for row in visible] == expected


@pytest.mark.parametrize("family", ["qwen3", "mixed_windows"])
def test_flex_attention_gives_the_models_probabilities(family, monkeypatch):
    monkeypatch.setattr(flex, "BLOCK", 8)
    monkeypatch.setattr(attention.flex, "attend", spy := Spy(attention.flex.attend))
    policy = Policy(tiny_model(family))
    policy.flex = True
    segments = sample(TreeSampler(policy, 100), [(*range(12), n) for n in range(3)])
    expected = Learner(policy, PlainScorer(policy, 100)).score(segments)
    scored = Learner(policy, TreeScorer(policy, 20)).score(segments)
    for found in (scored, [torch.tensor(segment.logprobs) for segment in segments]):
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    assert spy.calls


@pytest.mark.slow
def test_flex_attention_is_compiled_once_for_each_gradient_mode(monkeypatch):
    monkeypatch.setattr(flex, "BLOCK", 8)
    monkeypatch.setattr(flex, "_KERNELS", 3)  # a fourth would raise
    monkeypatch.setattr("torch.nn.attention.flex_attention._validate_device", lambda *_: None)
    monkeypatch.setattr(attention.flex, "attend", spy := Spy(attention.flex.attend))
    torch.compiler.reset()
    policy = Policy(tiny_model("mixed_windows"))
    policy.flex = True
    for length in (8, 9, 16, 21):
        sampled = sample(TreeSampler(policy, 100), [(*range(length), n) for n in range(2)], 10)
        for capacity in (14, 100):
            learner = Learner(policy, TreeScorer(policy, capacity))
            learner.score(sampled)
            learner.backward([LossTerm((segment,), torch.mean) for segment in sampled])
    assert spy.calls > 50


def test_an_accelerator_decodes_a_pass_in_one_call(monkeypatch):
    tree, prefix = TokenTree(), range(3000)
    for n in range(64):
        tree.grow([*prefix, *[n] * 20], [])
    branches = [tree.grow([*prefix, *[n] * 21], []) for n in range(64)]
    monkeypatch.setattr(hardware, "is_accelerator", lambda _: True)
    [batch] = tiles.lay_out(branches, None, 1, torch.zeros(()), split=False).batches
    assert batch.nodes_BK.numel() == len(tree)  # each key is copied once


class Spy:
    def __init__(self, function):
        self.function, self.calls = function, 0

    def __call__(self, *arguments):
        self.calls += 1
        return self.function(*arguments)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("family", TREE_FAMILIES)
def test_the_self_test_passes_a_sound_path(family, dtype):
    assert selftest.disagreement(Policy(tiny_model(family, initializer_range=0.05), dtype)) is None


def test_an_accelerator_with_a_wrong_gradient_falls_back_and_says_so(monkeypatch):
    sound = kernels.scaled_dot_product_attention
    monkeypatch.setattr(hardware, "is_accelerator", lambda _: True)
    monkeypatch.setattr(
        kernels, "scaled_dot_product_attention", lambda q, k, v, **o: sound(q, k.detach(), v, **o)
    )
    engine = Engine(tiny_model(), EngineSettings(device="cpu", precision="fp32"))
    assert "off in its self-test on cpu" in engine.plain_reason
    assert isinstance(engine.learner.scorer, PlainScorer)


def test_a_kernel_that_raises_fails_the_self_test(monkeypatch):
    def broken(*_):
        raise RuntimeError("no compiler")

    monkeypatch.setattr(attention.flex, "attend", broken)
    policy = Policy(tiny_model())
    policy.flex = True
    assert "no compiler" in selftest.disagreement(policy)


@pytest.mark.slow
def test_the_gpu_benchmark_runs_on_a_machine_without_pydantic(tmp_path):
    (tmp_path / "pydantic.py").write_text("raise ModuleNotFoundError('no pydantic here')")
    script = Path(__file__).parents[1] / "benchmarks/gpu.py"
    bare = os.environ | {"PYTHONPATH": str(tmp_path), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    output = subprocess.check_output([sys.executable, script, "--tiny"], env=bare, text=True)
    assert json.loads(output.splitlines()[-1])["speedup"] > 0


def test_searching_does_not_start_jax_which_would_take_the_gpu(tmp_path):
    (tmp_path / "jax").mkdir()
    (tmp_path / "jax/__init__.py").touch()
    (tmp_path / "jax/lax.py").write_text("def top_k(*_): print('started')")
    program = "from sparring.envs.search.bm25 import import_bm25s; import_bm25s(); import jax.lax"
    printed = [
        subprocess.check_output([sys.executable, "-c", one], cwd=tmp_path, text=True)
        for one in ("import bm25s", program)
    ]
    assert printed == ["started\n", ""]
