"""The driver's handle on the learner processes."""

from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from torch import Tensor

from sparring.cluster.dealing import deal_terms
from sparring.cluster.learner import LearnerProcess
from sparring.cluster.runtime import Actor, Call, Runtime
from sparring.engine.settings import EngineSettings
from sparring.errors import LearnerLost
from sparring.segments import LossTerm, Segment

_NEWS_SECONDS = 10  # for Ray to report a death that the other ranks have already felt


class Learners:
    """All the ranks as one learner. If one is lost, all are killed, and `open` starts them anew."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._sender = ThreadPoolExecutor(1, "sparring-orders")
        self.actors: list[Actor] = []
        self._are_used = False
        self._start()  # now, so that they import their libraries while the workers do

    def open(
        self, source: str, settings: EngineSettings, seed: int, *, anew: bool
    ) -> tuple[dict[str, str], str | None]:
        """Load the model. Returns the engine's facts, and why it takes the plain path."""
        if self._are_used:
            self.kill()
            self._start()
        self._are_used = True
        self._meet()
        shards = self._runtime.settings.shards
        facts, plain_reason = self.ask("load", source, settings, seed, anew, shards)[0].result()
        return facts, plain_reason

    def backward(self, terms: Sequence[LossTerm]) -> float:
        shares = deal_terms(terms, self._runtime.settings.learners)
        total = 0.0
        for share, call in zip(shares, self._share_out("backward", shares), strict=True):
            loss, states = call.result()
            total += loss
            for term, state in zip(share, states, strict=True):
                vars(term.loss).update(state)
        return total

    def score(self, under: Path, segments: Sequence[Segment], temperature: float) -> list[Tensor]:
        """Each completion's log-probabilities under the checkpoint that was last frozen."""
        ranks = self._runtime.settings.learners
        dealt = deal_terms([LossTerm((one,), Tensor.sum) for one in segments], ranks)
        shares = [[term.segments[0] for term in share] for share in dealt]
        calls = self._share_out("score", shares, temperature, under)
        scores = {
            id(segment): score
            for share, call in zip(shares, calls, strict=True)
            for segment, score in zip(share, call.result(), strict=True)
        }
        return [scores[id(segment)] for segment in segments]

    def ask(self, method: str, *arguments: Any) -> list[Call]:
        """Call a method on every rank, with the same arguments."""
        return self._each(method, [arguments] * len(self.actors))

    def kill(self) -> None:
        for actor in self.actors:
            actor.kill()
        self.actors = []

    def _start(self) -> None:
        runtime = self._runtime
        self.actors = [
            Actor(runtime, f"learner {rank}", LearnerProcess, gpu=runtime.device == "cuda")
            for rank in range(runtime.settings.learners)
        ]

    def _meet(self) -> None:
        actors, backend = self.actors, "nccl" if self._runtime.device == "cuda" else "gloo"
        self._runtime.settle(actors, actors)
        place = actors[0].host, actors[0].ask("listen", actors[0].host).result()
        self._each("join", [(rank, len(actors), *place, backend) for rank in range(len(actors))])

    def _share_out(self, method: str, shares: Sequence[Any], *arguments: Any) -> list[Call]:
        return self._each(method, [(share, *arguments) for share in shares])

    def _each(self, method: str, arguments: Sequence[Sequence[Any]]) -> list[Call]:
        if not self.actors:
            raise LearnerLost("the learners have been stopped")
        pairs = list(zip(self.actors, arguments, strict=True))
        # On another thread, so that Ctrl-C cannot leave some ranks with a call and others without.
        sent = self._sender.submit(lambda: [actor.ask(method, *own) for actor, own in pairs])
        return self._finish(sent.result())

    def _finish(self, calls: list[Call]) -> list[Call]:
        """Wait for the calls. If one fails, kill all ranks, since the others may wait for ever."""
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
        raise next((error for error in failures if isinstance(error, LearnerLost)), failures[0])
