"""Plays an episode by running the user's agent, and says whose failure a crash is."""

import asyncio
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

from sparring.envs.agent import judged, row_of
from sparring.envs.declared import DeclaredEnv
from sparring.envs.replay import PreparedTask, prepare_task
from sparring.envs.settings import EnvSettings
from sparring.errors import InputError, SparringError
from sparring.in_place.harness import Harness
from sparring.in_place.tree import EpisodeTree
from sparring.openai_api.protocol import ChatRequest
from sparring.rollout.agents import Agent, ScriptedAgent
from sparring.rollout.episode import EpisodeRunner, RolloutRequest
from sparring.rollout.loop import BackgroundLoop
from sparring.rollout.settings import RolloutSettings
from sparring.types import Episode, PlayedTurn, Stop, Task, Tool
from sparring.usercode import Overdue

# A function's workers are forks, but each command loads its libraries anew.
_FUNCTIONS_AT_ONCE, _COMMANDS_AT_ONCE = 64, 8
# How the OpenAI Agents SDK, LangGraph and Pydantic AI give up on a model.
_GAVE_UP = re.compile(
    "MaxTurnsExceeded|ModelBehaviorError|GraphRecursionError|UnexpectedModelBehavior"
    "|UsageLimitExceeded"
)


@dataclass(frozen=True, kw_only=True)
class InPlaceRunner(EpisodeRunner):
    """The agent has the tools and the loop, so it needs no environment."""

    harness: Harness
    has_judge: bool
    _opening: list[asyncio.Task[ChatRequest]] = field(default_factory=list)

    @classmethod
    def open(
        cls, env: EnvSettings, limits: RolloutSettings, loop: BackgroundLoop, *, has_judge: bool
    ) -> Self:
        """Start the server and the agent's processes, which end with the loop."""

        async def start() -> Harness:
            return Harness(env)

        harness = loop.submit(start()).result()
        loop.at_exit(harness.close)
        at_once = env.at_once or (_FUNCTIONS_AT_ONCE if env.agent else _COMMANDS_AT_ONCE)
        limits = limits.model_copy(update={"concurrency": min(limits.concurrency, at_once)})
        return cls(
            partial(DeclaredEnv, []), limits, env.timeout, harness=harness, has_judge=has_judge
        )

    async def prepare(self, task: Task, place: str) -> PreparedTask:
        """The task with the tools and the system prompt of the agent's very first request."""
        if not self._opening:
            self._opening.append(asyncio.create_task(self._first_request(task, place)))
        first = await self._opening[0]
        if task.log:
            return await prepare_task(partial(DeclaredEnv, first.listed), task, place, self.timeout)
        return PreparedTask(_under(first, task), place, first.listed, None)

    async def play(
        self, request: RolloutRequest, make_agent: Callable[[Sequence[Tool]], Agent]
    ) -> Episode:
        tree, outcome = await self._run(request, make_agent)
        episode = tree.episode
        if fault := outcome.get("raised") or outcome.get("lost"):
            is_the_models = "raised" in outcome and (tree.has_slipped or _GAVE_UP.search(fault))
            if is_the_models or (tree.has_slipped and episode.stop == Stop.REPLY_LIMIT):
                tree.played.state, tree.played.answer = {"reward": 0.0}, None
            else:
                episode.error = episode.error or f"the agent failed ({fault})"
        elif not tree.first:
            episode.error = "the agent sent no request to its base URL"
        elif outcome["returned"] is not None:
            tree.played.state = {"reward": outcome["returned"]}
        elif self.has_judge:
            episode.task = judged(episode.task)
        else:
            episode.error = "the agent returned no reward, and there is no [judge]"
        if tree.first:
            episode.task = _under(tree.first, episode.task)
        episode.stop = Stop.ENV_ERROR if episode.error else episode.stop
        return episode

    async def _run(
        self, request: RolloutRequest, make_agent: Callable[[Sequence[Tool]], Agent]
    ) -> tuple[EpisodeTree, dict[str, Any]]:
        task = request.ready.task
        episode = Episode(task, turns=[PlayedTurn()], tips=list(request.ready.tips))
        tree = EpisodeTree(episode, request, make_agent, self.limits.max_replies_per_turn)
        try:
            outcome = await self.harness.run(row_of(task), tree)
        except (Overdue, SparringError) as error:
            outcome = {"lost": str(error)}
        tree.close()
        return tree, outcome

    async def _first_request(self, task: Task, place: str) -> ChatRequest:
        """The request is refused, so that no tool runs."""
        request = RolloutRequest(PreparedTask(task, place, [], None), 0, 0.0)
        tree, outcome = await self._run(request, ScriptedAgent)
        if tree.first:
            return tree.first
        if fault := outcome.get("raised") or outcome.get("lost"):
            raise InputError(f"{place}: the agent failed before it asked the model: {fault}")
        raise InputError(f"{place}: the agent sent no request. Give its client the base URL.")


def _under(request: ChatRequest, task: Task) -> Task:
    opening = request.messages[0]
    return task.model_copy(update={"system": opening.content if opening.role == "system" else None})
