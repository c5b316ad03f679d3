"""The output layer, applied only where there is loss and a chunk at a time.

Axes: N nodes, R distinct rows with loss, P (row, token) pairs, E hidden size, V vocabulary.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from sparring.engine.linear import NativeLinear, QuickLinear
from sparring.engine.native import library
from sparring.engine.patching import is_plain_linear
from sparring.engine.policy import Policy


def token_logprobs(
    policy: Policy,
    hidden_NE: Tensor,
    nodes_P: Tensor,
    tokens_P: Tensor,
    temperature: float,
    chunk_rows: int,
) -> Tensor:
    """The log-probability of each token after its node, [P].

    At most `chunk_rows` rows of logits exist at once, in the backward pass too.
    """

    def pick(hidden_RE: Tensor, rows: Tensor, tokens: Tensor) -> Tensor:
        return distributions(policy, hidden_RE, temperature)[rows, tokens]

    head = policy.model.get_output_embeddings()
    is_fixed = is_plain_linear(head) and not any(w.requires_grad for w in head.parameters())
    is_quick = is_fixed and hidden_NE.requires_grad and not policy.logit_cap
    if is_quick and isinstance(policy.linear(head), NativeLinear):
        chunk_rows *= 3  # it holds one table of them, not three
    nodes_R, rows_P = nodes_P.unique(return_inverse=True)
    logprobs_P = torch.zeros_like(nodes_P, dtype=torch.float32)
    # The last chunk is the first that the backward pass needs, so it alone is kept, and is full.
    for end in range(len(nodes_R) % chunk_rows or chunk_rows, len(nodes_R) + 1, chunk_rows):
        start = max(0, end - chunk_rows)
        here_P = (start <= rows_P) & (rows_P < end)
        inputs = (hidden_NE[nodes_R[start:end]], rows_P[here_P] - start, tokens_P[here_P])
        if is_quick:
            logprobs_P[here_P] = _with_slopes(policy, *inputs, temperature)
        elif end == len(nodes_R):
            logprobs_P[here_P] = pick(*inputs)
        else:
            logprobs_P[here_P] = checkpoint(pick, *inputs, use_reentrant=False)
    return logprobs_P


def _with_slopes(
    policy: Policy, hidden_RE: Tensor, rows_P: Tensor, tokens_P: Tensor, temperature: float
) -> Tensor:
    """Log-probabilities from a frozen output layer, whose backward pass needs no logits.

    A log-probability's gradient is its token's weights less their mean under the distribution.
    """
    head = policy.linear(policy.model.get_output_embeddings())
    scale = policy.logit_scale / temperature

    def weights_of(tokens: Tensor) -> Tensor:
        return head.weight_OI[tokens].to(head.dtype)

    with torch.no_grad():
        odds = _native_odds if isinstance(head, NativeLinear) else _odds
        values_P, odds_RV, likeliest_R, top_R = odds(head, hidden_RE, rows_P, tokens_P, scale)
        # The likeliest token is added in fp32: bf16 would round a sure token's gradient to noise.
        mean_RE = (head.to_inputs(odds_RV).float() + weights_of(likeliest_R)) * top_R[:, None]
        slopes_PE = (weights_of(tokens_P) - mean_RE[rows_P]) * scale
    change_PE = (hidden_RE - hidden_RE.detach())[rows_P]  # zero, but for its gradient
    return values_P + (change_PE * slopes_PE).sum(1)


class _Odds(NamedTuple):
    logprobs_P: Tensor
    odds_RV: Tensor  # against the likeliest token, whose own are zero
    likeliest_R: Tensor
    top_R: Tensor  # its probability


def _odds(
    head: QuickLinear, hidden_RE: Tensor, rows_P: Tensor, tokens_P: Tensor, scale: float
) -> _Odds:
    logprobs_RV = torch.log_softmax(head(hidden_RE).float().mul_(scale), dim=-1)
    values_P, (top_R1, likeliest_R1) = logprobs_RV[rows_P, tokens_P], logprobs_RV.max(1, True)
    odds_RV = logprobs_RV.sub_(top_R1).exp_().scatter_(1, likeliest_R1, 0.0).to(head.dtype)
    return _Odds(values_P, odds_RV, likeliest_R1[:, 0], top_R1[:, 0].exp())


def _native_odds(
    head: QuickLinear, hidden_RE: Tensor, rows_P: Tensor, tokens_P: Tensor, scale: float
) -> _Odds:
    table_RV = head(hidden_RE)
    logits_P = table_RV[rows_P, tokens_P].float()
    likeliest_R = table_RV.new_empty(len(table_RV), dtype=torch.int64)
    top_R, others_R = table_RV.new_empty((2, len(table_RV)), dtype=torch.float32)
    library.call(head.dtype, "odds", table_RV, likeliest_R, top_R, others_R, scale, *table_RV.shape)
    values_P = (logits_P - top_R[rows_P]) * scale - others_R.log1p()[rows_P]
    return _Odds(values_P, table_RV, likeliest_R, 1 / (1 + others_R))


def distributions(policy: Policy, hidden_RE: Tensor, temperature: float) -> Tensor:
    """Whole next-token distributions as log-probabilities, [R, V]."""
    logits_RV = policy.logits(hidden_RE)
    return torch.log_softmax(logits_RV if temperature == 1 else logits_RV / temperature, dim=-1)
