"""Plays and scores many episodes at once."""

import asyncio
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from sparring.chat.calls import CallFormat
from sparring.chat.compact import CompactFormat
from sparring.chat.grammar import Compiled
from sparring.chat.settings import ChatSettings
from sparring.chat.template import ChatTemplate
from sparring.engine.requests import Request, Sampler
from sparring.errors import SparringError
from sparring.llm import LanguageModel, LocalModel
from sparring.remote.client import RemoteModel
from sparring.rewards.scoring import Grader
from sparring.rollout.agents import Agent, LocalAgent, RemoteAgent
from sparring.rollout.cascade import Cascade
from sparring.rollout.episode import EpisodeRunner, RolloutRequest
from sparring.rollout.loop import BackgroundLoop
from sparring.seeds import derive_seed
from sparring.segments import Segment
from sparring.types import Episode, Group, Tool

Value = TypeVar("Value")


@dataclass(frozen=True)
class RolloutRunner(ABC):
    """Episodes run on the background loop while the calling thread serves them."""

    episode_runner: EpisodeRunner
    grader: Grader
    loop: BackgroundLoop

    @property
    def call_format(self) -> CallFormat:
        """How calls are written in its episodes' messages."""
        return CompactFormat()

    @abstractmethod
    def agent(self, seed: int, temperature: float, rank: int, tools: Sequence[Tool]) -> Agent:
        """Make the agent of one episode. Lower ranks are served first."""

    @abstractmethod
    def language_model(self) -> LanguageModel:
        """The same model, for text outside episodes."""

    @abstractmethod
    def serve(self, playing_now: Callable[[], int]) -> None:
        """Run the model on this thread until `playing_now` returns 0."""

    def play(self, requests: Sequence[RolloutRequest], *, forgiven: int = 0) -> list[Episode]:
        """Play and score the requests, in order. Raises if most fail, and more than `forgiven`."""
        waiting = iter(enumerate(requests))
        episodes: dict[int, Episode] = {}
        playing_now = min(self.episode_runner.limits.concurrency, len(requests))
        slots = asyncio.Semaphore(self.episode_runner.limits.concurrency)
        grading = []

        async def grade(episode: Episode) -> None:
            async with slots:
                await self.grader.grade(episode)

        async def take_requests() -> None:
            nonlocal playing_now
            try:
                for rank, request in waiting:
                    episodes[rank] = await self.episode_runner.play(
                        request, self._agent_for(request, rank)
                    )
                    grading.append(asyncio.create_task(grade(episodes[rank])))
            finally:
                playing_now -= 1

        async def play_all() -> None:
            await asyncio.gather(*[take_requests() for _ in range(playing_now)])
            await asyncio.gather(*grading)

        playing = self.loop.submit(play_all())
        try:
            self.serve(lambda: playing_now)
            playing.result()
        finally:
            playing.cancel()
        return unless_mostly_broken([episodes[rank] for rank in range(len(requests))], forgiven)

    def play_groups(
        self, requests: Sequence[Sequence[RolloutRequest]], *, forgiven: int = 0
    ) -> list[list[Episode]]:
        """Play them all together, and return the episodes in the same groups."""
        flat = [request for group in requests for request in group]
        episodes = iter(self.play(flat, forgiven=forgiven) if flat else [])
        return [list(itertools.islice(episodes, len(group))) for group in requests]

    def gather(self, jobs: Sequence[Coroutine[Any, Any, Value]]) -> list[Value]:
        """Run coroutines that ask the model for text, and return their results."""
        futures = [self.loop.submit(job) for job in jobs]
        try:
            self.serve(lambda: sum(not future.done() for future in futures))
            return [future.result() for future in futures]
        finally:
            for future in futures:
                future.cancel()

    def score(self, episodes: Sequence[Episode]) -> None:
        """Score episodes that were written rather than played."""
        self.loop.submit(self.grader.grade_all(episodes)).result()

    def rank(self, groups: Sequence[Group], seed: int) -> None:
        """Let a ranking judge, if there is one, replace each group's rewards."""
        if not (judge := self.grader.ranking):
            return
        jobs = [judge.rank(group, derive_seed(seed, n)) for n, group in enumerate(groups)]
        for ranking in list(map(self.loop.submit, jobs)):
            ranking.result()
        unless_mostly_broken([episode for group in groups for episode in group.episodes], 0)

    def _agent_for(self, request: RolloutRequest, rank: int) -> Callable[[Sequence[Tool]], Agent]:
        if request.cascade:
            return partial(Cascade, self.language_model(), request, self.episode_runner.system)
        return partial(self.agent, request.seed, request.temperature, rank)


@dataclass(frozen=True)
class LocalRunner(RolloutRunner):
    """Plays with a local model, keeping the token ids that it samples."""

    template: ChatTemplate
    sampler: Sampler

    @property
    def call_format(self) -> CallFormat:
        return self.template.call_format

    def agent(
        self,
        seed: int,
        temperature: float,
        rank: int,
        tools: Sequence[Tool],
        prefix: Sequence[Segment] = (),
    ) -> Agent:
        replies, stop_ids = itertools.count(), self.template.stop_ids
        # By context, so that none is repeated once a tool or the user has said something else.
        said = {segment.context: segment for segment in prefix}

        async def write(
            context: tuple[int, ...], max_tokens: int, grammar: Compiled | None
        ) -> Segment:
            if said and context in said:
                return said[context]
            own_seed = derive_seed(seed, next(replies))
            request = Request(
                context, max_tokens, temperature, own_seed, stop_ids, rank, constraint=grammar
            )
            return await self.sampler.sample(request)

        return LocalAgent(self.template, self.episode_runner.limits, write, tools)

    def language_model(self) -> LocalModel:
        limits = self.episode_runner.limits
        context, reply = limits.max_context_tokens, limits.max_reply_tokens
        return LocalModel(self.template, self.sampler.sample, context, reply, least_room=reply)

    def serve(self, playing_now: Callable[[], int]) -> None:
        self.sampler.serve(playing_now)

    def _agent_for(self, request: RolloutRequest, rank: int) -> Callable[[Sequence[Tool]], Agent]:
        if not request.prefix:
            return super()._agent_for(request, rank)
        return partial(self.agent, request.seed, request.temperature, rank, prefix=request.prefix)


@dataclass(frozen=True)
class RemoteRunner(RolloutRunner):
    """Plays with a model behind a URL."""

    model: RemoteModel
    chat: ChatSettings

    def agent(self, seed: int, temperature: float, rank: int, tools: Sequence[Tool]) -> Agent:
        return RemoteAgent(self.model, self.chat, seed, temperature, tools)

    def language_model(self) -> LanguageModel:
        return self.model

    def serve(self, playing_now: Callable[[], int]) -> None:
        """The server does the work."""


def unless_mostly_broken(episodes: list[Episode], forgiven: int) -> list[Episode]:
    """Return the episodes. Raise if most, and more than `forgiven`, could not be scored."""
    failed = [episode for episode in episodes if episode.error]
    if 2 * len(failed) > len(episodes) and len(failed) > forgiven:
        raise SparringError(
            f"{len(failed)} of {len(episodes)} episodes could not be scored. "
            f"In the first, of task '{failed[0].task.id}', {failed[0].error}."
        )
    return episodes
