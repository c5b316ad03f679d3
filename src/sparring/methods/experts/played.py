"""Experts for the user's own agent: logged replies, which are played through it to be scored."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from sparring.data.logs import Logged, read_logs
from sparring.envs.agent import tasks_behind
from sparring.envs.replay import PreparedTask
from sparring.errors import InputError
from sparring.prepare.preflight import fits
from sparring.prepare.setup import Setup
from sparring.rollout.agents import ScriptedAgent
from sparring.rollout.episode import RolloutRequest
from sparring.rollout.logs import log_of
from sparring.types import Episode, PlayedTurn


def play_experts(path: Path, setup: Setup, *, dry: bool) -> tuple[list[PreparedTask], list[str]]:
    """The logs that solve a training task, and why others that are about one do not.

    Logs come as they were recorded, so those about other tasks are passed over. With `dry` none is
    played, since the agent's tools would run.
    """
    tasks, limits = setup.splits["tasks"], setup.episode_runner.limits
    pairs = [
        (place, logged, ready)
        for place, logged in read_logs(path).items()
        for ready in tasks_behind(logged.task, tasks)
    ]
    if not pairs:
        raise InputError(f"{path}: no conversation begins with the 'prompt' of a training task.")
    if dry:
        return [ready for *_, ready in pairs], []
    experts, faults = dict[str, PreparedTask](), []
    episodes = setup.loop.submit(_play_all(setup, pairs)).result()
    for (place, logged, ready), episode in zip(pairs, episodes, strict=True):
        log = log_of(episode, ScriptedAgent.call_format)
        task = ready.task.model_copy(update={"log": log, "system": episode.task.system})
        solved = [PlayedTurn(episode.turns[0].actions, episode.turns[0].answer, {"reward": 1.0})]
        expert = PreparedTask(task, place, logged.tools or ready.tools, solved)
        if episode.branches or not episode.success:
            why = "it branches" if episode.branches else episode.error or "it does not pass"
            faults.append(f"{place}: {why} on the task at {ready.place}.")
        elif not fits(expert, setup.template, limits):
            faults.append(f"{place}: it is over a limit in [rollout].")
        else:
            experts.setdefault(task.id, expert)
    if not experts:
        raise InputError(f"no expert in {path} is usable. {faults[0]}")
    return list(experts.values()), faults


async def _play_all(
    setup: Setup, pairs: Sequence[tuple[str, Logged, PreparedTask]]
) -> list[Episode]:
    runner, grader = setup.episode_runner, setup.grader.for_verdicts()
    places = asyncio.Semaphore(min(runner.limits.concurrency, 4))  # none waits for a model

    async def play(logged: Logged, ready: PreparedTask) -> Episode:
        script = [entry for entry in logged.log if entry.role == "assistant"]
        async with places:
            episode = await runner.play(RolloutRequest(ready, 0, 0.0, script=script), ScriptedAgent)
            await grader.grade(episode)
        return episode

    return await asyncio.gather(*(play(logged, ready) for _, logged, ready in pairs))
