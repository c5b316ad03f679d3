"""The output layer, applied only where there is loss and a chunk at a time.

Axes: N nodes, R distinct rows with loss, P (row, token) pairs, E hidden size, V vocabulary.
"""

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from sparring.engine.linear import multiply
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
    weight_VE = policy.cast(policy.model.get_output_embeddings())
    with torch.no_grad():
        logprobs_RV = distributions(policy, hidden_RE, temperature)
        values_P, chances_RV = logprobs_RV[rows_P, tokens_P], logprobs_RV.exp_()
        # The likeliest token is added in fp32: bf16 would round a sure token's gradient to noise.
        top_R1, likeliest_R1 = chances_RV.max(1, keepdim=True)
        others_RE = multiply(
            chances_RV.scatter_(1, likeliest_R1, 0.0).to(weight_VE.dtype), weight_VE
        )
        mean_RE = others_RE + top_R1 * weight_VE[likeliest_R1[:, 0]]
        slopes_PE = (weight_VE[tokens_P] - mean_RE[rows_P]) * (policy.logit_scale / temperature)
    change_PE = (hidden_RE - hidden_RE.detach())[rows_P]  # zero, but for its gradient
    return values_P + (change_PE * slopes_PE).sum(1)


def distributions(policy: Policy, hidden_RE: Tensor, temperature: float) -> Tensor:
    """Whole next-token distributions as log-probabilities, [R, V]."""
    logits_RV = policy.logits(hidden_RE)
    return torch.log_softmax(logits_RV if temperature == 1 else logits_RV / temperature, dim=-1)
