"""The driver's handle on the rollout workers."""

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import wait
from pathlib import Path
from typing import Any

from sparring.cluster.faults import RetryBudget, ServerLost
from sparring.cluster.pulse import hangs
from sparring.cluster.runtime import Actor, Call, Runtime
from sparring.cluster.vllm_api import Address
from sparring.cluster.vllm_server import VllmServer
from sparring.cluster.worker import BuildRunner, WorkerProcess, WorkerState
from sparring.engine.settings import EngineSettings
from sparring.errors import LearnerLost, Lost

_CLOSING_SECONDS = 20


class Workers:
    """All the workers. They hold no state, so a lost one is replaced and its share is redone."""

    def __init__(
        self,
        runtime: Runtime,
        build: BuildRunner,
        source: Callable[[], str],
        servers: Sequence[VllmServer],
        retries: RetryBudget,
    ) -> None:
        self._runtime, self._build, self._source = runtime, build, source
        self._servers, self._retries = servers, retries
        self.actors = [self._start(number) for number in range(runtime.settings.workers)]
        self._opened: set[Actor] = set()

    def open(self, settings: EngineSettings) -> None:
        """Have each new worker load the model, the tools and the reward."""
        self._settings = settings
        while new := {n: one for n, one in enumerate(self.actors) if one not in self._opened}:
            try:
                self._runtime.settle(list(new.values()), self.actors)
            except Lost as lost:
                self._mend(dict.fromkeys(new, lost))
                continue
            calls = {
                n: actor.ask("open", self._build, self._source(), self._sampling_of(n))
                for n, actor in new.items()
            }
            self._opened |= {new[number] for number in self._answers(calls)}

    def ask(self, method: str, state: WorkerState, shares: Sequence[Sequence[Any]]) -> list[Any]:
        """Call a method on each share, until all succeed, and return the results in order."""
        answers: dict[int, list[Any]] = {}
        while due := [n for n, share in enumerate(shares) if share and n not in answers]:
            self.open(self._settings)
            try:
                for server in self._servers:
                    server.serve(state.version)
            except ServerLost as lost:
                self._retries.spend(str(lost), "Sending the weights again")
                continue
            calls = {
                n: self.actors[n].ask("work", self._pulse_of(n), method, state, shares[n])
                for n in due
            }
            answers |= self._answers(calls, self._runtime.settings.timeout)
        self._retries.reset()
        return [answer for number in sorted(answers) for answer in answers[number]]

    def close(self) -> None:
        """Let the workers stop their servers and games, then kill them."""
        wait([actor.ask("close").future for actor in self._opened], _CLOSING_SECONDS)
        for actor in self.actors:
            actor.kill()

    def _start(self, number: int) -> Actor:
        gpu = self._runtime.device == "cuda" and not self._servers
        return Actor(self._runtime, f"worker {number}", WorkerProcess, gpu=gpu)

    def _pulse_of(self, number: int) -> Path:
        return self._runtime.run / f".pulse-{number}"

    def _server_of(self, number: int) -> VllmServer:
        return self._servers[number % len(self._servers)]

    def _sampling_of(self, number: int) -> EngineSettings | Address:
        return self._server_of(number).address if self._servers else self._settings

    def _answers(self, calls: Mapping[int, Call], silence: float = math.inf) -> dict[int, Any]:
        answers, losses = {}, {}
        for number, call in calls.items():
            try:
                if hangs(call.future, self._pulse_of(number), silence):
                    name = self.actors[number].name
                    raise Lost(f"{name} computed nothing for {silence:g} seconds")
                answers[number] = call.result()
            except LearnerLost:
                raise
            except Lost as lost:
                losses[number] = lost
        if losses:
            self._mend(losses)
        return answers

    def _mend(self, losses: Mapping[int, Lost]) -> None:
        self._retries.spend("; ".join(dict.fromkeys(map(str, losses.values()))), "Doing it again")
        for number, lost in losses.items():
            if isinstance(lost, ServerLost):
                self._server_of(number).doubt()
            else:
                self._opened.discard(self.actors[number])
                self.actors[number].kill()
                self.actors[number] = self._start(number)
