"""Token-level sampling. It needs no pydantic, so that the CUDA tests run on a bare machine."""

import torch

from sparring.engine.requests import Request
from sparring.engine.sampling import PendingReply


def sample(sampler, contexts, max_tokens=4, temperature=1.0, stop_ids=(), on_advance=None):
    """One completion for each context, seeded by its index."""
    drafts = [
        PendingReply(Request(tuple(context), max_tokens, temperature, seed, frozenset(stop_ids)))
        for seed, context in enumerate(contexts)
    ]
    with torch.inference_mode():
        while active := [draft for draft in drafts if not draft.finished]:
            sampler.advance(active)
            if on_advance:
                on_advance()
    return [draft.segment() for draft in drafts]
