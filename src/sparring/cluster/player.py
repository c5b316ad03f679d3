"""The player's and the sampler's interfaces, on workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sparring.cluster.dealing import deal, deal_attempts
from sparring.engine.sampling import Draft, LocalSampler
from sparring.rollout.player import LocalPlayer, unless_mostly_broken
from sparring.rollout.referee import Attempt
from sparring.types import Episode


class ClusterSampler(LocalSampler):
    """For text that is written outside episodes: skills, variants and reflections."""

    def __init__(
        self, ask: Callable[[str, Sequence[Sequence[Any]]], list[Any]], workers: int
    ) -> None:
        super().__init__(capacity=0)
        self.ask, self.workers = ask, workers
        self.era = 0

    def advance(self, drafts: Sequence[Draft]) -> None:
        asked = [
            (replace(one, constraint=None, watch=None), one.constraint and one.constraint.schema)
            for one in (draft.request for draft in drafts)
        ]
        for draft, segment in zip(
            drafts, self.ask("sample", deal(asked, self.workers)), strict=True
        ):
            draft.tokens += segment.completion
            draft.logprobs += segment.logprobs

    def forget(self) -> None:
        self.era += 1


@dataclass(frozen=True)
class ClusterPlayer(LocalPlayer):
    """An attempt holds its own seed, so it is the same episode wherever it is played."""

    sampler: ClusterSampler

    def play(self, attempts: Sequence[Attempt], *, forgiven: int = 0) -> list[Episode]:
        shares = deal_attempts(attempts, self.sampler.workers)
        return unless_mostly_broken(self.sampler.ask("play", shares), forgiven)
