"""The learners, as the driver sees them: one learner with many hands."""

from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, wait
from pathlib import Path
from typing import Any

from torch import Tensor

from sparring.cluster.dealing import deal_terms
from sparring.cluster.faults import LearnerLost, Lost
from sparring.cluster.learner import LearnerProcess
from sparring.cluster.runtime import Actor, Call, Runtime
from sparring.engine.settings import EngineSettings
from sparring.engine.terms import Term
from sparring.types import Segment

_NEWS_SECONDS = 10  # for Ray to report a death that the other ranks have already felt


class Learners:
    """They stand or fall together. After LearnerLost, `open` starts them anew."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.actors: list[Actor] = []
        self._start()

    def open(
        self, source: str, settings: EngineSettings, seed: int, *, anew: bool
    ) -> tuple[dict[str, str], str | None]:
        """Load the model. Returns the engine's facts, and why it takes the plain path."""
        if not self.actors:
            self._start()
        if not self._have_met:
            self._meet()
        shards = self._runtime.settings.shards
        facts, plain_reason = self.ask("load", source, settings, seed, anew, shards)[0].result()
        return facts, plain_reason

    def backward(self, terms: Sequence[Term]) -> float:
        """Compute the terms' gradient, and return their loss."""
        shares = deal_terms(terms, len(self.actors))
        total = 0.0
        for share, call in zip(shares, self._share_out("backward", shares), strict=True):
            loss, memories = call.result()
            total += loss
            for term, memory in zip(share, memories, strict=True):
                vars(term.loss).update(memory)
        return total

    def score(self, under: Path, segments: Sequence[Segment], temperature: float) -> list[Tensor]:
        """Each completion's log-probabilities under the checkpoint that was last frozen."""
        dealt = deal_terms([Term((one,), Tensor.sum) for one in segments], len(self.actors))
        shares = [[term.segments[0] for term in share] for share in dealt]
        calls = self._share_out("score", shares, temperature, under)
        scores = {
            id(segment): score
            for share, call in zip(shares, calls, strict=True)
            for segment, score in zip(share, call.result(), strict=True)
        }
        return [scores[id(segment)] for segment in segments]

    def ask(self, method: str, *arguments: Any) -> list[Call]:
        """Have every rank do the same."""
        return self._finish([actor.ask(method, *arguments) for actor in self.actors])

    def kill(self) -> None:
        """End them all."""
        for actor in self.actors:
            actor.kill()
        self.actors = []

    def _start(self) -> None:
        runtime, self._have_met = self._runtime, False
        self.actors = [
            Actor(runtime, f"learner {rank}", LearnerProcess, gpu=runtime.device == "cuda")
            for rank in range(runtime.settings.learners)
        ]

    def _meet(self) -> None:
        actors, backend = self.actors, "nccl" if self._runtime.device == "cuda" else "gloo"
        try:
            self._runtime.settle(actors, actors)
            place = actors[0].host, actors[0].ask("listen", actors[0].host).result()
        except Lost as lost:
            self.kill()
            raise LearnerLost(str(lost)) from None
        self._finish(
            [one.ask("join", n, len(actors), *place, backend) for n, one in enumerate(actors)]
        )
        self._have_met = True

    def _share_out(self, method: str, shares: Sequence[Any], *arguments: Any) -> list[Call]:
        pairs = zip(self.actors, shares, strict=True)
        return self._finish([actor.ask(method, share, *arguments) for actor, share in pairs])

    def _finish(self, calls: list[Call]) -> list[Call]:
        """After one rank has failed, the others may wait for ever, or fail for want of it."""
        futures = [call.future for call in calls]
        wait(futures, return_when=FIRST_EXCEPTION)
        wait(futures, _NEWS_SECONDS)
        failures: list[Exception] = []
        for call in (call for call in calls if call.future.done()):
            try:
                call.finish()
            except Exception as error:
                failures.append(error)
        if not failures:
            return calls
        self.kill()
        if lost := next((error for error in failures if isinstance(error, Lost)), None):
            raise LearnerLost(str(lost))
        raise failures[0]
