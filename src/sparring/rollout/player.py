"""Plays and scores many episodes at once on one sampler."""

import asyncio
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from sparring.engine.sampling import Request, Sampler
from sparring.errors import SparringError
from sparring.rewards.scoring import Grader
from sparring.rollout.episode import Arena, Attempt
from sparring.rollout.loop import BackgroundLoop
from sparring.seeds import derive_seed
from sparring.types import Episode, Segment


@dataclass(frozen=True)
class Player:
    """Episodes run on the background loop while the calling thread drives the sampler."""

    arena: Arena
    sampler: Sampler
    grader: Grader
    loop: BackgroundLoop

    def play(self, attempts: Sequence[Attempt]) -> list[Episode]:
        """The scored episodes, in the order of `attempts`."""
        waiting = iter(enumerate(attempts))
        episodes: dict[int, Episode] = {}
        players = min(self.arena.limits.concurrency, len(attempts))
        slots = asyncio.Semaphore(self.arena.limits.concurrency)
        grading = []

        async def grade(episode: Episode) -> None:
            async with slots:
                await self.grader.grade(episode)

        async def take_attempts() -> None:
            nonlocal players
            try:
                for rank, attempt in waiting:
                    episodes[rank] = await self._play_one(rank, attempt)
                    grading.append(asyncio.create_task(grade(episodes[rank])))
            finally:
                players -= 1

        async def play_all() -> None:
            await asyncio.gather(*[take_attempts() for _ in range(players)])
            await asyncio.gather(*grading)

        playing = self.loop.submit(play_all())
        try:
            self.sampler.serve(lambda: players)
            playing.result()
        finally:
            playing.cancel()
        return _unless_mostly_broken([episodes[rank] for rank in range(len(attempts))])

    def score(self, episodes: Sequence[Episode]) -> None:
        """Score episodes that were written rather than played."""

        async def grade_all() -> None:
            await asyncio.gather(*map(self.grader.grade, episodes))

        self.loop.submit(grade_all()).result()

    async def _play_one(self, rank: int, attempt: Attempt) -> Episode:
        replies = itertools.count()
        stop_ids = self.arena.template.stop_ids

        async def agent(context: tuple[int, ...], max_tokens: int) -> Segment:
            seed = derive_seed(attempt.seed, next(replies))
            request = Request(context, max_tokens, attempt.temperature, seed, stop_ids, rank)
            return await self.sampler.sample(request)

        return await self.arena.play(attempt, agent)


def _unless_mostly_broken(episodes: list[Episode]) -> list[Episode]:
    failed = [episode for episode in episodes if episode.error]
    if 2 * len(failed) > len(episodes):
        raise SparringError(
            f"{len(failed)} of {len(episodes)} episodes could not be scored. "
            f"In the first, of task '{failed[0].task.id}', {failed[0].error}."
        )
    return episodes
