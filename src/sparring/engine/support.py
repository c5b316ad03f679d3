"""Finds out whether a model runs correctly on the tree, and what one token costs it."""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import nn

from sparring.engine.activations import ActivationBuffer
from sparring.engine.attention import TreePass, UnsupportedAttention
from sparring.engine.cache import NodeCache
from sparring.engine.learner import Learner
from sparring.engine.patching import is_plain_linear
from sparring.engine.plain_scorer import PlainScorer
from sparring.engine.policy import Policy
from sparring.engine.tree import TokenTree
from sparring.engine.tree_scorer import TreeScorer
from sparring.errors import describe
from sparring.segments import Segment

_PROBES = (Segment((3, 4, 5), (6, 7, 8)), Segment((3, 4, 9), (10, 11)), Segment((12,), (3, 5)))
_TOLERANCE = {torch.float32: 0.01, torch.bfloat16: 0.5}


def why_not_tree(policy: Policy) -> str | None:
    """The reason that this model needs the plain path, or None if the tree reproduces it."""
    config = policy.config
    layer_types = set(getattr(config, "layer_types", None) or [])
    if other := layer_types - {"full_attention", "sliding_attention"}:
        return f"it has {', '.join(sorted(other))} layers"
    if (getattr(config, "rope_parameters", None) or {}).get("rope_type") in ("dynamic", "longrope"):
        return "its position encoding changes with the length of the batch"
    stored = policy.model.get_input_embeddings().weight.dtype  # bf16 only in a frozen base
    exact = Policy(policy.model, stored)
    try:
        windows = _probe_pass(exact).windows
        tree = Learner(exact, TreeScorer(exact, 64)).score(_PROBES)
        plain = Learner(exact, PlainScorer(exact, 64)).score(_PROBES)
        difference = (torch.cat(tree) - torch.cat(plain)).abs()
    except UnsupportedAttention as error:
        return str(error)
    except (TypeError, ValueError, RuntimeError, AttributeError, KeyError) as error:
        return f"it fails on a token tree ({describe(error):.120})"
    if len(windows) != config.num_hidden_layers:
        return "not all of its layers are attention layers"
    window = getattr(config, "sliding_window", None)
    slides = "sliding_attention" in layer_types if layer_types else window is not None
    if slides and not any(windows.values()):
        return "it does not tell its attention about the sliding window"
    if not difference.max() < _TOLERANCE[stored]:
        return "its probabilities on a token tree differ from its own"
    return None


def layers_to_cache(policy: Policy) -> list[nn.Linear]:
    """The linear layers that run once in a pass, on every node. An expert's, say, do not."""
    _probe_pass(policy)  # a first pass also probes some layers
    shapes: dict[nn.Linear, list[tuple[int, ...]]] = defaultdict(list)
    hooks = [
        layer.register_forward_hook(lambda it, _, out: shapes[it].append(tuple(out.shape[:-1])))
        for name, layer in policy.model.named_modules()
        if is_plain_linear(layer) and "lora_" not in name  # an adapter is cheap to run again
    ]
    try:
        nodes = len(_probe_pass(policy).nodes_N)
    finally:
        for hook in hooks:
            hook.remove()
    return [layer for layer, seen in shapes.items() if seen == [(1, nodes)]]


def cache_bytes_per_token(policy: Policy) -> int:
    """An estimate of what sampling stores for one token."""
    config = policy.config
    heads, head_size = _heads(config)
    width = 2 * (getattr(config, "num_key_value_heads", None) or heads) * head_size
    return int(config.num_hidden_layers * width * policy.dtype.itemsize + 4 * config.hidden_size)


def recorded_bytes_per_token(policy: Policy, layers: list[nn.Linear]) -> int:
    """What a row of the activation cache takes."""
    heads, head_size = _heads(policy.config)
    attention = policy.config.num_hidden_layers * heads * (head_size + 2)  # a sum, in fp32
    return ActivationBuffer.row_width(layers, attention) * policy.dtype.itemsize if layers else 0


def activation_bytes_per_token(policy: Policy) -> int:
    """An estimate of what the backward pass keeps for one token, logits aside."""
    config = policy.config
    inner = getattr(config, "intermediate_size", None) or 4 * config.hidden_size
    queries = math.prod(_heads(config))
    norms_heads = any(hasattr(module, "q_norm") for module in policy.model.modules())
    around_norms = (4 * config.hidden_size + 2 * queries * norms_heads) * 4  # always fp32
    inside = 2 * (config.hidden_size + queries) + (2 if policy.swiglus else 4) * inner
    per_layer = around_norms + inside * policy.dtype.itemsize
    return int(config.num_hidden_layers * per_layer)


def _heads(config: Any) -> tuple[int, int]:
    heads = getattr(config, "num_attention_heads", 1)
    return heads, getattr(config, "head_dim", None) or config.hidden_size // heads


def _probe_pass(policy: Policy) -> TreePass:
    tokens = _PROBES[0].context
    cache = NodeCache(len(tokens))
    cache.reserve(len(tokens))
    tree_pass = TreePass([TokenTree().grow(tokens, [])], cache, policy.device)
    with torch.no_grad():
        policy.tree_hidden(tree_pass)
    return tree_pass
