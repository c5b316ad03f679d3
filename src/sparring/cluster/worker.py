"""What runs in a rollout worker's process."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from sparring.cluster.process import Process
from sparring.cluster.pulse import beating
from sparring.cluster.vllm_api import Address
from sparring.cluster.vllm_sampler import VllmSampler
from sparring.cluster.weights import Version, unpack_into
from sparring.engine.engine import Engine
from sparring.engine.requests import Request, Sampler
from sparring.engine.settings import EngineSettings
from sparring.engine.tuning import open_for_training
from sparring.rollout.episode import RolloutRequest
from sparring.rollout.loop import BackgroundLoop
from sparring.rollout.runner import LocalRunner
from sparring.segments import Segment
from sparring.types import Episode, Schema

# Builds a worker's runner, given the model's source. It is sent to the worker and called there.
BuildRunner = Callable[[str, BackgroundLoop, Sampler], LocalRunner]
T = TypeVar("T")


@dataclass(frozen=True)
class WorkerState:
    """What a worker must know. It comes with all work, so a replacement needs no catching up."""

    version: Version
    cache_epoch: int  # the cache is dropped when this changes
    typical: Callable[[], Sequence[Segment]]


class WorkerProcess(Process):
    """Plays whole episodes, on a model of its own or on a vLLM server."""

    engine: Engine | VllmSampler

    def open(self, build: BuildRunner, source: str, sampling: EngineSettings | Address) -> None:
        loop = self._held.enter_context(BackgroundLoop())
        if isinstance(sampling, Address):
            self.engine = VllmSampler(sampling)
            loop.at_exit(self.engine.close)
        else:
            self.engine = Engine(open_for_training(source, sampling), sampling, self.notes.append)
            self.engine.freeze()
        sampler = self.engine.sampler if isinstance(self.engine, Engine) else self.engine
        self._runner = build(source, loop, sampler)
        self._version, self._cache_epoch = "", -1

    def work(self, pulse: Path, method: str, state: WorkerState, share: Sequence[Any]) -> Any:
        """Run `play`, `sample` or `score` under the state's weights, with a heartbeat."""
        with beating(pulse, lambda: self.tokens_computed):
            self._follow(state)
            return getattr(self, method)(share)

    def play(self, requests: Sequence[RolloutRequest]) -> list[Episode]:
        """The scored episodes. Whether too many have failed is for the driver to say."""
        return self._within_memory(lambda: self._runner.play(requests, forgiven=len(requests)))

    def sample(self, asked: Sequence[tuple[Request, Schema | None]]) -> list[Segment]:
        """Completions outside any episode."""

        async def answer(request: Request, schema: Schema | None) -> Segment:
            grammar = None if schema is None else self._runner.template.grammars.constraint(schema)
            return await self._runner.sampler.sample(replace(request, constraint=grammar))

        return self._within_memory(lambda: self._runner.gather([answer(*one) for one in asked]))

    def score(self, segments: Sequence[Segment]) -> list[list[float]]:
        if isinstance(self.engine, VllmSampler):
            return self._runner.gather([self.engine.score(segment) for segment in segments])
        return [logprobs_T.tolist() for logprobs_T in self.engine.score(segments)]

    def _follow(self, state: WorkerState) -> None:
        model, version = self.engine, state.version
        if isinstance(model, VllmSampler):
            model.use(version)
        elif (version.name, state.cache_epoch) != (self._version, self._cache_epoch):
            model.sampler.forget()
            model.expect(state.typical())
            if version.fetch and version.name != self._version:
                unpack_into(model.learner.weights, version.fetch())
        self._version, self._cache_epoch = version.name, state.cache_epoch

    def _within_memory(self, work: Callable[[], T]) -> T:
        return self.engine.within_memory(work) if isinstance(self.engine, Engine) else work()
