"""Plays and scores many episodes at once."""

import asyncio
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from sparring.chat.settings import ChatSettings
from sparring.chat.template import ChatTemplate
from sparring.engine.requests import Request, Sampler
from sparring.errors import SparringError
from sparring.remote.client import RemoteModel
from sparring.rewards.scoring import Grader
from sparring.rollout.cascade import Cascade, Schema
from sparring.rollout.loop import BackgroundLoop
from sparring.rollout.referee import Attempt, Referee
from sparring.rollout.speakers import LocalSpeaker, RemoteSpeaker, Speaker
from sparring.seeds import derive_seed
from sparring.types import Episode, Message, Segment, Stop, Tool

Value = TypeVar("Value")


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
    async def ask(
        self,
        seed: int,
        temperature: float,
        messages: Sequence[Message],
        schema: Schema | None,
        *,
        whole: bool = True,
    ) -> str | Stop:
        """One reply without tools, in JSON if there is a schema. Unless `whole`, it may be cut."""

    @abstractmethod
    def serve(self, players: Callable[[], int]) -> None:
        """Do this thread's part while any episodes are in play."""

    def play(self, attempts: Sequence[Attempt], *, forgiven: int = 0) -> list[Episode]:
        """The scored episodes, in order. Raises if most cannot be scored, and over `forgiven`."""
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
                    episodes[rank] = await self.referee.play(attempt, self._agent(attempt, rank))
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
        return unless_mostly_broken([episodes[rank] for rank in range(len(attempts))], forgiven)

    def play_groups(
        self, attempts: Sequence[Sequence[Attempt]], *, forgiven: int = 0
    ) -> list[list[Episode]]:
        """Play them all together, and return the episodes in the same groups."""
        flat = [attempt for group in attempts for attempt in group]
        episodes = iter(self.play(flat, forgiven=forgiven) if flat else [])
        return [list(itertools.islice(episodes, len(group))) for group in attempts]

    def gather(self, jobs: Sequence[Coroutine[Any, Any, Value]]) -> list[Value]:
        """The results of coroutines that ask the model for text."""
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

    def _agent(self, attempt: Attempt, rank: int) -> Callable[[Sequence[Tool]], Speaker]:
        if attempt.cascade:
            return partial(Cascade, partial(self.ask, attempt.seed, attempt.temperature))
        return partial(self.speaker, attempt.seed, attempt.temperature, rank)


@dataclass(frozen=True)
class LocalPlayer(Player):
    """Plays on a sampler."""

    template: ChatTemplate
    sampler: Sampler

    def speaker(
        self,
        seed: int,
        temperature: float,
        rank: int,
        tools: Sequence[Tool],
        prefix: Sequence[Segment] = (),
    ) -> Speaker:
        replies, stop_ids = itertools.count(), self.template.stop_ids
        # By context, so that none is repeated once a tool or the user has said something else.
        said = {segment.context: segment for segment in prefix}

        async def write(context: tuple[int, ...], max_tokens: int) -> Segment:
            if said and context in said:
                return said[context]
            own_seed = derive_seed(seed, next(replies))
            request = Request(context, max_tokens, temperature, own_seed, stop_ids, rank)
            return await self.sampler.sample(request)

        return LocalSpeaker(self.template, self.referee.limits, write, tools)

    async def ask(
        self,
        seed: int,
        temperature: float,
        messages: Sequence[Message],
        schema: Schema | None,
        *,
        whole: bool = True,
    ) -> str | Stop:
        template, limits = self.template, self.referee.limits
        context = template.encode(template.render(messages, []))
        if len(context) + limits.max_reply_tokens > limits.max_context_tokens:
            return Stop.CONTEXT_LENGTH
        request = Request(
            context,
            limits.max_reply_tokens,
            temperature,
            derive_seed(seed, len(context)),
            template.stop_ids,
            constraint=None if schema is None else template.grammars.constraint(schema),
        )
        text, ended = template.read((await self.sampler.sample(request)).completion)
        return Stop.REPLY_LENGTH if whole and not ended else text

    def serve(self, players: Callable[[], int]) -> None:
        self.sampler.serve(players)

    def _agent(self, attempt: Attempt, rank: int) -> Callable[[Sequence[Tool]], Speaker]:
        if not attempt.prefix:
            return super()._agent(attempt, rank)
        return partial(self.speaker, attempt.seed, attempt.temperature, rank, prefix=attempt.prefix)


@dataclass(frozen=True)
class RemotePlayer(Player):
    """Plays with a model behind a URL."""

    model: RemoteModel
    chat: ChatSettings

    def speaker(self, seed: int, temperature: float, rank: int, tools: Sequence[Tool]) -> Speaker:
        return RemoteSpeaker(self.model, self.chat, seed, temperature, tools)

    async def ask(
        self,
        seed: int,
        temperature: float,
        messages: Sequence[Message],
        schema: Schema | None,
        *,
        whole: bool = True,
    ) -> str | Stop:
        if self.chat.system and messages[0].role != "system":
            messages = [Message("system", self.chat.system), *messages]
        entries = [{"role": message.role, "content": message.content} for message in messages]
        reply = await self.model.complete(
            entries, seed=seed, temperature=temperature, schema=schema
        )
        return Stop.REPLY_LENGTH if reply.cut and whole else reply.text

    def serve(self, players: Callable[[], int]) -> None:
        """The server does the work."""


def unless_mostly_broken(episodes: list[Episode], forgiven: int) -> list[Episode]:
    """The episodes, unless most could not be scored, and more than `forgiven`."""
    failed = [episode for episode in episodes if episode.error]
    if 2 * len(failed) > len(episodes) and len(failed) > forgiven:
        raise SparringError(
            f"{len(failed)} of {len(episodes)} episodes could not be scored. "
            f"In the first, of task '{failed[0].task.id}', {failed[0].error}."
        )
    return episodes
