"""Samples through transformers' own `generate`, for models that cannot run on the tree."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig

from sparring.engine.drawing import Distributions
from sparring.engine.policy import Policy
from sparring.engine.sampling import LocalSampler, PendingReply


class PlainSampler(LocalSampler):
    """Samples in batches of one context length, since padding would disturb recurrent layers."""

    def __init__(self, policy: Policy, capacity: int) -> None:
        super().__init__(capacity)
        self._policy = policy

    def forget(self) -> None:
        """Nothing outlives a batch."""

    def advance(self, replies: Sequence[PendingReply]) -> None:
        length = len(replies[0].tokens)
        batch = [reply for reply in replies if len(reply.tokens) == length]
        longest = max(reply.request.max_tokens for reply in batch)
        batch = batch[: max(1, self.capacity // (length + longest))]

        def force_our_draws(_: Tensor, logits_BV: Tensor) -> Tensor:
            distributions = Distributions.of(logits_BV.float())
            rows = {row: reply for row, reply in enumerate(batch) if not reply.finished}
            distributions.expect((reply, [row]) for row, reply in rows.items())
            for row, reply in rows.items():
                distributions.draw(row, reply)
            forced_BV = torch.full_like(logits_BV, -torch.inf)
            forced_BV[range(len(batch)), [reply.tokens[-1] for reply in batch]] = 0
            return forced_BV

        def all_finished(tokens_BT: Tensor, *_: Any, **__: Any) -> Tensor:
            finished = all(reply.finished for reply in batch)
            return torch.full_like(tokens_BT[:, 0], finished, dtype=torch.bool)

        model = self._policy.model
        tokens_BT = torch.tensor([reply.tokens for reply in batch], device=self._policy.device)
        published = model.generation_config
        # The publisher's defaults, such as a repetition penalty, must not shape the distribution.
        model.generation_config = GenerationConfig(max_new_tokens=longest, do_sample=False)
        try:
            with self._policy.precision():
                written_BT = model.generate(
                    tokens_BT,
                    attention_mask=torch.ones_like(tokens_BT),
                    logits_processor=[force_our_draws],
                    stopping_criteria=[all_finished],
                )
        finally:
            model.generation_config = published
        self.tokens_computed += written_BT[:, 1:].numel()
