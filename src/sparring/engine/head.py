"""The output layer, applied only where there is loss and a chunk at a time.

Axes: N nodes, R distinct rows with loss, P (row, token) pairs, E hidden size, V vocabulary.
"""

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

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

    nodes_R, rows_P = nodes_P.unique(return_inverse=True)
    logprobs_P = torch.zeros_like(nodes_P, dtype=torch.float32)
    # The last chunk is the first that the backward pass needs, so it alone is kept, and is full.
    for end in range(len(nodes_R) % chunk_rows or chunk_rows, len(nodes_R) + 1, chunk_rows):
        start = max(0, end - chunk_rows)
        here_P = (start <= rows_P) & (rows_P < end)
        inputs = (hidden_NE[nodes_R[start:end]], rows_P[here_P] - start, tokens_P[here_P])
        kept = end == len(nodes_R)
        logprobs_P[here_P] = (
            pick(*inputs) if kept else checkpoint(pick, *inputs, use_reentrant=False)
        )
    return logprobs_P


def distributions(policy: Policy, hidden_RE: Tensor, temperature: float) -> Tensor:
    """Whole next-token distributions as log-probabilities, [R, V]."""
    logits_RV = policy.logits(hidden_RE)
    return torch.log_softmax(logits_RV if temperature == 1 else logits_RV / temperature, dim=-1)
