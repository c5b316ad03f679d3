"""A teacher model plays training tasks, and its successes become trajectories."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from sparring.chat.calls import before_calls
from sparring.chat.compact import CompactFormat
from sparring.chat.openai_format import call_entry
from sparring.config.stages import TeacherSettings
from sparring.prepare.order import take
from sparring.prepare.setup import Setup
from sparring.remote.client import RemoteModel
from sparring.rollout.episode import RolloutRequest
from sparring.rollout.runner import RemoteRunner
from sparring.seeds import derive_seed
from sparring.types import Episode, Task

Record = dict[str, Any]


def teach(
    setup: Setup, model: RemoteModel, settings: TeacherSettings
) -> tuple[list[Record], list[str]]:
    """A trajectory for each task that it passes, and a line about each of the others."""
    config = setup.config
    if not (tasks := [ready for ready in setup.splits["tasks"] if not ready.task.log]):
        return [], []  # a logged user answers only the logged assistant
    grader = setup.grader.for_verdicts()
    runner = RemoteRunner(setup.episode_runner, grader, setup.loop, model, config.chat)
    unsolved = take(tasks, 0, min(settings.tasks, len(tasks)), derive_seed(config.seed, "teacher"))
    records: list[Record] = []
    for number in range(settings.tries):
        requests = [
            RolloutRequest(
                ready, derive_seed(config.seed, ready.task.id, number), settings.temperature or 0
            )
            for ready in unsolved
        ]
        played = list(zip(unsolved, runner.play(requests), strict=True))
        records += [_record(episode) for _, episode in played if not _flaw(episode)]
        if not (unsolved := [ready for ready, episode in played if _flaw(episode)]):
            break
    flaws = {episode.task.id: _flaw(episode) for _, episode in played}
    return records, [f"the teacher, task '{task}': {flaw}." for task, flaw in flaws.items() if flaw]


def with_tools_of(played: Task, logged: Task) -> Task:
    """A trajectory's task, offering the tools that the teacher saw in each turn."""
    arriving = {turn.user: turn.new_tools for turn in played.turns if turn.new_tools}
    turns = [t.model_copy(update={"new_tools": arriving.pop(t.user, None)}) for t in logged.turns]
    return logged.model_copy(update={"tools": played.tools, "turns": turns})


def _flaw(episode: Episode) -> str | None:
    if episode.conduct and episode.conduct.violations:
        return f"it breaks the rule '{episode.conduct.violations[0]}'"
    if not episode.success or episode.error:
        return episode.error or "it fails the task's checks"
    readable = all(action.call for turn in episode.turns for action in turn.actions)
    return None if readable else "one of its calls cannot be read"


def _record(episode: Episode) -> Record:
    task = episode.task
    return {"id": task.id, "state": task.state, "messages": list(_messages(episode))}


def _messages(episode: Episode) -> Iterator[Record]:
    """In OpenAI's form. A reply made as many calls as there are results after it."""
    calls = (action.call for turn in episode.turns for action in turn.actions if action.call)
    runs = [list(run) for _, run in groupby(enumerate(episode.messages), lambda m: m[1].role)]
    for run, following in zip(runs, [*runs[1:], []], strict=True):
        for number, message in run:
            entry: Record = {"role": message.role, "content": message.content}
            if message.role == "tool":
                entry["tool_call_id"] = f"call_{number}"
            elif following and following[0][1].role == "tool":
                entry["content"] = before_calls(CompactFormat(), message.content).strip()
                entry["tool_calls"] = [call_entry(next(calls), f"call_{n}") for n, _ in following]
            yield entry
