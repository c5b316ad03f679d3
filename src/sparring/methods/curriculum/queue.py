"""Sets up the authors that `[curriculum]` names, and keeps track of the orders that they fill."""

import asyncio
from collections.abc import Callable, Iterator, Sequence, Set
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from sparring.chat.settings import ChatSettings
from sparring.config.schema import Config
from sparring.engine.batcher import Batcher
from sparring.engine.requests import Sampler
from sparring.envs.replay import PreparedTask
from sparring.errors import InputError
from sparring.growth.grower import Grower
from sparring.llm import LocalModel
from sparring.methods.curriculum.executor import Executor
from sparring.methods.curriculum.journal import ReplyCache
from sparring.methods.curriculum.json_client import AuthorModel, Budget
from sparring.methods.curriculum.pool import Solution
from sparring.methods.curriculum.settings import POLICY, AuthorSettings, CurriculumSettings
from sparring.methods.curriculum.synthesizer import (
    Arrival,
    Order,
    Sources,
    Synthesizer,
    lent_trace,
    solved,
)
from sparring.methods.curriculum.traces import Rejected, Trace
from sparring.prepare.helpers import require_helper
from sparring.prepare.language_models import for_a_helper
from sparring.prepare.models import fitted_limits, load_frozen, load_template, weights_of
from sparring.prepare.preflight import require_fit, require_solvable
from sparring.prepare.setup import Setup
from sparring.remote.client import RemoteModel
from sparring.rollout.loop import BackgroundLoop
from sparring.rollout.settings import RolloutSettings

_ORDERS_AT_ONCE = 16
_REPLY_TOKENS = 1024
_AUTHOR_LIMITS = RolloutSettings(max_context_tokens=32_768)


class OrderQueue:
    """Fills orders on the background loop. A policy author also needs the calling thread."""

    def __init__(self, setup: Setup, synthesizer: Synthesizer, policy: Sampler | None) -> None:
        self.synthesizer = synthesizer
        self.in_background = bool(synthesizer.authors) and policy is None
        self._setup, self._policy = setup, policy
        self._ids = {ready.task.id for tasks in setup.splits.values() for ready in tasks}
        self._open: dict[int, Future[Arrival]] = {}
        self._semaphore = asyncio.Semaphore(_ORDERS_AT_ONCE)
        self._traces: dict[str, Trace | None] = {}
        self._sources = Sources([])

    def lend(self, solutions: dict[str, Solution]) -> None:
        """Give the authors the training tasks to draw on, with the `solutions` from rollouts."""
        tasks, known = self._setup.splits["tasks"], len(self._traces)
        for ready in tasks:
            name = ready.task.id
            if name in self._traces:
                continue
            if name in solutions:
                self._traces[name] = self._replayed(ready, solutions[name])
            elif trace := lent_trace(ready):
                self._traces[name] = trace
        if len(self._traces) > known:
            self._sources = Sources([t for r in tasks if (t := self._traces.get(r.task.id))])

    def start(self, orders: Sequence[Order], known: Set[str]) -> None:
        async def fill(order: Order, sources: Sources) -> Arrival:
            name = f"{order.seed.id.partition('~')[0]}~{order.number}"
            while name in self._ids:
                name += "~"
            async with self._semaphore:
                return await self.synthesizer.fill(order, name, sources, known)

        for order in orders:
            if order.number not in self._open:
                self._open[order.number] = self._setup.loop.submit(fill(order, self._sources))

    def collect(self, *, wait: bool) -> list[Arrival]:
        """The orders that are done, in the order in which they were placed."""
        futures = self._open
        if self._policy:
            self._policy.serve(
                lambda: min(_ORDERS_AT_ONCE, sum(not one.done() for one in futures.values()))
            )
            self._policy.forget()
        done = [number for number in sorted(futures) if wait or futures[number].done()]
        arrivals = [futures[number].result() for number in done]
        self.cancel(done)
        return arrivals

    def cancel(self, numbers: Sequence[int] | None = None) -> None:
        for number in list(self._open) if numbers is None else numbers:
            if future := self._open.pop(number, None):
                future.cancel()

    def _replayed(self, ready: PreparedTask, solution: Solution) -> Trace | None:
        try:
            replay = self.synthesizer.executor.trace(solved(ready.task, solution))
            return self._setup.loop.submit(replay).result()
        except Rejected:
            return None


@contextmanager
def open_queue(
    setup: Setup,
    settings: CurriculumSettings,
    cache: Path,
    policy: Callable[[], Sampler],
    note: Callable[[str], None],
) -> Iterator[OrderQueue]:
    """Load the authors and yield a queue. `policy` is called only if the agent is an author."""
    with ExitStack() as stack:
        writes_itself = any(one.model == POLICY and not one.url for one in settings.authors)
        own = policy() if writes_itself else None
        synthesizer = Synthesizer(
            settings,
            setup.config.seed,
            Executor(setup.episode_runner.env_factory, setup.episode_runner.timeout),
            partial(_is_playable, setup),
            [
                _policy_author(author, setup, own)
                if own
                else open_author(author, setup.config, setup.loop, stack, note)
                for author in settings.authors
            ],
            Budget(settings.token_budget),
            ReplyCache(cache),
            system := setup.config.chat.system,
            Grower(setup.splits["tasks"], system) if _has_only_logs(setup) else None,
        )
        queue = OrderQueue(setup, synthesizer, own)
        stack.callback(queue.cancel)
        yield queue


def _is_playable(setup: Setup, ready: PreparedTask) -> bool:
    try:
        require_solvable(ready)
        require_fit(ready, setup.template, setup.episode_runner.limits)
    except InputError:
        return False
    return True


def require_authors(setup: Setup, settings: CurriculumSettings) -> None:
    """Refuse an environment in which variants cannot be verified, and authors that cannot load."""
    if obstacle := obstacle_to_synthesis(setup):
        raise InputError(f"variants cannot be verified, because {obstacle}. Set curriculum=false.")
    if settings.authors and _has_only_logs(setup):
        raise InputError(
            "an author's calls cannot be tried without the tools. For new wordings of logs, move "
            "it from 'curriculum.authors' to [sft.teacher]."
        )
    if settings.authors and setup.on_cluster and setup.at_once:
        raise InputError(
            "authors would call the tools beside the workers, and exceed 'env.at_once'. "
            "Remove 'curriculum.authors', or set cluster=false."
        )
    for author in settings.authors:
        if author.url or author.model != POLICY:
            require_helper(author)


def obstacle_to_synthesis(setup: Setup) -> str | None:
    """Why new calls cannot be tried in this environment, if they cannot."""
    if setup.config.env.results == "replay" and not _has_only_logs(setup):
        return "'env.results' is 'replay', which knows only the recorded calls"
    if not setup.is_replayable:
        return setup.provider.cannot_vary or "the environment cannot be replayed"
    return setup.provider.cannot_vary


def _has_only_logs(setup: Setup) -> bool:
    """Whether the tasks are logs whose tools never run, so that they are grown instead."""
    is_replayed = setup.config.env.results == "replay"
    return is_replayed and all(ready.task.log for ready in setup.splits["tasks"])


def _policy_author(author: AuthorSettings, setup: Setup, policy: Sampler) -> AuthorModel:
    config, most = setup.config, author.max_tokens or _REPLY_TOKENS
    on_vllm = config.cluster and config.cluster.vllm  # which is checked for an episode's length
    limits = config.rollout if on_vllm else _AUTHOR_LIMITS
    longest = fitted_limits(weights_of(config.model), limits).max_context_tokens
    return AuthorModel(author, LocalModel(setup.template, policy.sample, longest, most))


def open_author(
    author: AuthorSettings,
    config: Config,
    loop: BackgroundLoop,
    stack: ExitStack,
    note: Callable[[str], None],
) -> AuthorModel:
    """Connect to an author's server, or load its frozen model."""
    if author.url:
        model = RemoteModel(author.endpoint)
        loop.at_exit(model.close)
        return AuthorModel(author, model)
    weights = weights_of(config.model if author.model == POLICY else author.model or "")
    longest = fitted_limits(weights, _AUTHOR_LIMITS).max_context_tokens
    sampler = load_frozen(weights, for_a_helper(config.engine), note).sampler
    sample = stack.enter_context(Batcher(sampler)).sample
    template, most = load_template(weights, ChatSettings())[1], author.max_tokens or _REPLY_TOKENS
    return AuthorModel(author, LocalModel(template, sample, longest, most))
