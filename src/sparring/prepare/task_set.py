"""Builds and checks a configuration's environment, tasks and reward. It needs no model."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sparring.config.schema import Config
from sparring.data.logs import read_logs
from sparring.data.tasks import with_ids
from sparring.envs.env import SharedFactory
from sparring.envs.provider import EnvProvider
from sparring.envs.providers import env_factory, provider_of, refuse_contradictions
from sparring.envs.recordings import Recordings, Trace
from sparring.envs.replay import PreparedTask
from sparring.envs.toolbox import ToolSource
from sparring.errors import InputError
from sparring.prepare.language_models import open_language_model
from sparring.prepare.preflight import require_composites, require_helpers, require_solvable
from sparring.prepare.splits import with_held_out, without_overlap
from sparring.rewards.compliance import ComplianceRules
from sparring.rewards.judge import Judge
from sparring.rewards.ranking import RankingJudge
from sparring.rewards.reward import (
    DecomposedReward,
    EvidenceReward,
    JudgeReward,
    RankingReward,
    RewardFunction,
    make_reward,
)
from sparring.rewards.scoring import Grader
from sparring.rollout.episode import EpisodeRunner
from sparring.rollout.loop import BackgroundLoop
from sparring.rollout.simulated_user import SimulatedUser
from sparring.runs.episodes import read_episodes
from sparring.runs.folder import RunFolder
from sparring.types import Task

_CHECKED_AT_ONCE = 32


@dataclass(frozen=True)
class TaskSet:
    """Prepared tasks by split, with what plays and scores them."""

    config: Config
    splits: dict[str, list[PreparedTask]]
    episode_runner: EpisodeRunner
    grader: Grader
    loop: BackgroundLoop
    twins: Sequence[PreparedTask] = field(default=(), kw_only=True)  # of training tasks, not scored

    @property
    def provider(self) -> EnvProvider:
        """A provider for the kind of environment."""
        return provider_of(self.config.env)

    @property
    def is_replayable(self) -> bool:
        """Whether making an episode's calls again restores its state."""
        return all(ready.reference is not None for ready in self.splits["tasks"])

    @property
    def eval_tasks(self) -> list[PreparedTask]:
        """The held-out tasks, or the training tasks where there are none."""
        return self.splits.get("eval_tasks") or [*self.splits["tasks"], *self.set_aside]

    @property
    def set_aside(self) -> list[PreparedTask]:
        """The tasks of the training file that serve as validation tasks."""
        has_own = "validation_tasks" in self.provider.task_files()
        return [] if has_own else self.splits.get("validation_tasks", [])

    @property
    def extra_splits(self) -> dict[str, list[PreparedTask]]:
        """The further held-out sets, by the names that the user gave them."""
        names = self.config.env.extra_eval_tasks
        return {name: tasks for name in names if (tasks := self.splits.get(f"extra-{name}"))}

    @property
    def at_once(self) -> int | None:
        """The most episodes that the tools can serve, where all processes must share them."""
        factory, env = self.episode_runner.env_factory, self.config.env
        is_shared = isinstance(factory, SharedFactory) and (env.at_once or env.url)
        return getattr(factory, "at_once", None) if is_shared else None


def build_task_set(
    config: Config,
    loop: BackgroundLoop,
    tools: ToolSource | None = None,
    reward: RewardFunction | None = None,
    *,
    dry: bool = False,
) -> TaskSet:
    """Read the tasks and replay their references. With `dry`, no live write is sent."""
    provider, recordings = provider_of(config.env), Recordings(traces := list[Trace]())
    runner = make_episode_runner(config, loop, tools, recordings, dry=dry)
    grader = make_grader(config, loop, reward)
    files = {name: provider.read_tasks(path) for name, path in provider.task_files().items()}
    if not files.get("tasks"):
        raise InputError("there are no training tasks. Set 'env.tasks' to a file of them.")
    if not all(task.log for tasks in files.values() for task in tasks.values()):
        traces += _traces(config.env.recordings)  # a log holds its own results
    splits = {name: prepare_tasks(runner, with_ids(tasks), loop) for name, tasks in files.items()}
    for ready in (ready for tasks in splits.values() for ready in tasks):
        require_helpers(ready, config)
        require_solvable(ready)
    provider.check(splits)
    require_composites(runner.composites, splits["tasks"])
    splits, twins = (splits, []) if provider.official else without_overlap(splits)
    splits, env = with_held_out(splits, config.env)
    return TaskSet(
        config.model_copy(update={"env": env}), splits, runner, grader, loop, twins=twins
    )


def make_episode_runner(
    config: Config,
    loop: BackgroundLoop,
    tools: ToolSource | None = None,
    recordings: Recordings | None = None,
    *,
    dry: bool = False,
) -> EpisodeRunner:
    """Open the environment. Whatever it starts is closed with the loop."""
    provider, env = provider_of(config.env), config.env
    if provider.in_place:
        from sparring.in_place.runner import InPlaceRunner  # its server takes a moment to import

        provider.refuse_tools(tools)
        refuse_contradictions(provider)
        return InPlaceRunner.open(env, config.rollout, loop, has_judge=bool(config.judge))
    recordings = recordings or Recordings(list(_traces(env.recordings)))
    factory = env_factory(provider, tools, recordings, dry=dry)
    concurrency, timeout = config.rollout.concurrency, env.timeout
    if isinstance(factory, SharedFactory):
        loop.at_exit(factory.close)
        concurrency = min(concurrency, factory.at_once or concurrency)
        timeout = max(timeout, factory.least_timeout)
    user = config.user
    return EpisodeRunner(
        factory,
        config.rollout.model_copy(update={"concurrency": concurrency}),
        timeout,
        SimulatedUser(open_language_model(user, config.engine, loop), user) if user else None,
        provider.composites | env.composites,
        provider.most_calls,
        config.chat.system,
        provider.official,
    )


def make_grader(config: Config, loop: BackgroundLoop, given: RewardFunction | None) -> Grader:
    """Combine the environment's verdict with the reward, the judge and the rules."""
    provider, reward = provider_of(config.env), make_reward(config.reward, given)
    judge = ranking = None
    if config.judge:
        model = open_language_model(config.judge, config.engine, loop)
        ranks, rubric = isinstance(reward, RankingReward), config.judge.rubric
        judge = Judge(model, [] if ranks else rubric)
        ranking = RankingJudge(model, rubric) if ranks else None
    elif isinstance(reward, JudgeReward | RankingReward):
        raise InputError(
            f"'reward.kind' is '{config.reward.kind}', but there is no [judge]. "
            "Set 'judge.url', or a local 'judge.model'."
        )
    rules = ComplianceRules() if isinstance(reward, DecomposedReward) else None
    if config.compliance:
        rules = ComplianceRules(config.compliance, judge, config.reward.timeout)
    checks_answers = provider.checks_answers or isinstance(reward, EvidenceReward)
    return Grader(reward, provider.verdict, judge, rules, checks_answers, ranking)


def prepare_tasks(
    episode_runner: EpisodeRunner, tasks: Mapping[str, Task], loop: BackgroundLoop
) -> list[PreparedTask]:
    """Replay each task, and raise the first failure by line, whichever came first in time."""
    items, size = list(tasks.items()), min(_CHECKED_AT_ONCE, episode_runner.limits.concurrency)

    async def prepare(batch: Sequence[tuple[str, Task]]) -> list[PreparedTask | BaseException]:
        jobs = [episode_runner.prepare(task, place) for place, task in batch]
        return await asyncio.gather(*jobs, return_exceptions=True)

    ready = []
    for start in range(0, len(items), size):
        for outcome in loop.submit(prepare(items[start : start + size])).result():
            if isinstance(outcome, BaseException):
                raise outcome
            ready.append(outcome)
    return ready


def _traces(sources: Sequence[Path]) -> Iterator[Trace]:
    for source in sources:
        if not source.is_dir():
            yield from (Trace(one.task, one.actions, True) for one in read_logs(source).values())
            continue
        if not (run := RunFolder(source)).exists:
            raise InputError(f"'env.recordings': {source} is not a run. Name a run or a log file.")
        for path in run.episode_files():
            for episode in read_episodes(path):
                for turns in (episode.reference or [], episode.turns):
                    yield Trace(episode.task, [a for turn in turns for a in turn.actions], False)
