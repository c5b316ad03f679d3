"""A rollout runner and a sampler that send their work to the workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sparring.cluster.dealing import deal, deal_requests
from sparring.engine.sampling import LocalSampler, PendingReply
from sparring.rollout.episode import RolloutRequest
from sparring.rollout.runner import LocalRunner, unless_mostly_broken
from sparring.types import Episode


class ClusterSampler(LocalSampler):
    """Samples the text that is written outside episodes: skills, variants and reflections."""

    def __init__(
        self, ask: Callable[[str, Sequence[Sequence[Any]]], list[Any]], workers: int
    ) -> None:
        super().__init__(capacity=0)
        self.ask, self.workers = ask, workers
        self.cache_epoch = 0

    def advance(self, replies: Sequence[PendingReply]) -> None:
        asked = [
            (replace(one, constraint=None, watch=None), one.constraint and one.constraint.schema)
            for one in (reply.request for reply in replies)
        ]
        segments = self.ask("sample", deal(asked, self.workers))
        for reply, segment in zip(replies, segments, strict=True):
            reply.tokens += segment.completion
            reply.logprobs += segment.logprobs

    def forget(self) -> None:
        self.cache_epoch += 1


@dataclass(frozen=True)
class ClusterRunner(LocalRunner):
    """Plays on the workers. A request holds its seed, so its episode is the same on any of them."""

    sampler: ClusterSampler

    def play(self, requests: Sequence[RolloutRequest], *, forgiven: int = 0) -> list[Episode]:
        shares = deal_requests(requests, self.sampler.workers)
        return unless_mostly_broken(self.sampler.ask("play", shares), forgiven)
