"""Plays and scores many episodes at once."""

import asyncio
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from sparring.chat.template import ChatTemplate
from sparring.engine.requests import Request, Sampler
from sparring.errors import SparringError
from sparring.remote.client import RemoteModel
from sparring.rewards.scoring import Grader
from sparring.rollout.loop import BackgroundLoop
from sparring.rollout.referee import Attempt, Referee
from sparring.rollout.speakers import LocalSpeaker, RemoteSpeaker, Speaker
from sparring.seeds import derive_seed
from sparring.types import Episode, Segment, Tool


@dataclass(frozen=True)
class Player(ABC):
    """Episodes run on the background loop while the calling thread serves them."""

    referee: Referee
    grader: Grader
    loop: BackgroundLoop

    @abstractmethod
    def speaker(self, seed: int, temperature: float, rank: int, tools: Sequence[Tool]) -> Speaker:
        """The agent of one episode."""

    @abstractmethod
    def serve(self, players: Callable[[], int]) -> None:
        """Do this thread's part while any episodes are in play."""

    def play(self, attempts: Sequence[Attempt]) -> list[Episode]:
        """The scored episodes, in the order of `attempts`."""
        waiting = iter(enumerate(attempts))
        episodes: dict[int, Episode] = {}
        players = min(self.referee.limits.concurrency, len(attempts))
        slots = asyncio.Semaphore(self.referee.limits.concurrency)
        grading = []

        async def grade(episode: Episode) -> None:
            async with slots:
                await self.grader.grade(episode)

        async def take_attempts() -> None:
            nonlocal players
            try:
                for rank, attempt in waiting:
                    agent = partial(self.speaker, attempt.seed, attempt.temperature, rank)
                    episodes[rank] = await self.referee.play(attempt, agent)
                    grading.append(asyncio.create_task(grade(episodes[rank])))
            finally:
                players -= 1

        async def play_all() -> None:
            await asyncio.gather(*[take_attempts() for _ in range(players)])
            await asyncio.gather(*grading)

        playing = self.loop.submit(play_all())
        try:
            self.serve(lambda: players)
            playing.result()
        finally:
            playing.cancel()
        return _unless_mostly_broken([episodes[rank] for rank in range(len(attempts))])

    def score(self, episodes: Sequence[Episode]) -> None:
        """Score episodes that were written rather than played."""
        self.loop.submit(self.grader.grade_all(episodes)).result()


@dataclass(frozen=True)
class LocalPlayer(Player):
    """Plays on a sampler."""

    template: ChatTemplate
    sampler: Sampler

    def speaker(self, seed: int, temperature: float, rank: int, tools: Sequence[Tool]) -> Speaker:
        replies, stop_ids = itertools.count(), self.template.stop_ids

        async def write(context: tuple[int, ...], max_tokens: int) -> Segment:
            own_seed = derive_seed(seed, next(replies))
            request = Request(context, max_tokens, temperature, own_seed, stop_ids, rank)
            return await self.sampler.sample(request)

        return LocalSpeaker(self.template, self.referee.limits, write, tools)

    def serve(self, players: Callable[[], int]) -> None:
        self.sampler.serve(players)


@dataclass(frozen=True)
class RemotePlayer(Player):
    """Plays with a model behind a URL."""

    model: RemoteModel
    system: str

    def speaker(self, seed: int, temperature: float, rank: int, tools: Sequence[Tool]) -> Speaker:
        return RemoteSpeaker(self.model, self.system, seed, temperature, tools)

    def serve(self, players: Callable[[], int]) -> None:
        """The server does the work."""


def _unless_mostly_broken(episodes: list[Episode]) -> list[Episode]:
    failed = [episode for episode in episodes if episode.error]
    if 2 * len(failed) > len(episodes):
        raise SparringError(
            f"{len(failed)} of {len(episodes)} episodes could not be scored. "
            f"In the first, of task '{failed[0].task.id}', {failed[0].error}."
        )
    return episodes
