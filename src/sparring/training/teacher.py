"""A teacher model plays training tasks and writes new logs. What passes is imitated."""

from collections.abc import Awaitable, Sequence
from typing import Any

from sparring.chat.calls import CallFormat
from sparring.config.stages import TeacherSettings
from sparring.data.logs import as_messages
from sparring.envs.replay import PreparedTask
from sparring.growth.grower import Grower
from sparring.growth.writer import Log, Unusable, Writer
from sparring.llm import PromptTooLong
from sparring.prepare.order import take
from sparring.prepare.setup import Setup
from sparring.rollout.episode import RolloutRequest
from sparring.rollout.logs import log_of
from sparring.rollout.runner import RolloutRunner
from sparring.seeds import derive_seed
from sparring.types import Episode, Task

Record = dict[str, Any]


def teach(
    setup: Setup, runner: RolloutRunner, settings: TeacherSettings
) -> tuple[list[Record], list[str]]:
    """A trajectory for each task that it passes, and a line about each of the others."""
    config = setup.config
    if not (tasks := [ready for ready in setup.splits["tasks"] if not ready.task.log]):
        return [], []  # a logged user answers only the logged assistant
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
        records += [_record(e, runner.call_format) for _, e in played if not _flaw(e)]
        if not (unsolved := [ready for ready, episode in played if _flaw(episode)]):
            break
    flaws = {episode.task.id: _flaw(episode) for _, episode in played}
    return records, [f"the teacher, task '{task}': {flaw}." for task, flaw in flaws.items() if flaw]


def write_logs(
    setup: Setup, runner: RolloutRunner, settings: TeacherSettings, seeds: Sequence[PreparedTask]
) -> tuple[list[Record], list[str]]:
    """Rewordings and new conversations, each with the `seed` that it came from, and failures."""
    if not (logs := [ready for ready in seeds if ready.task.log]):
        return [], []
    writer = Writer(runner.language_model(), Grower(logs, setup.config.chat.system))
    kinds = [("reworded", writer.reworded, settings.rewordings)]
    kinds += [("new", writer.continued, settings.conversations)]

    async def written(name: str, ready: PreparedTask, job: Awaitable[Log]) -> Record | str:
        try:
            return {"id": name, "seed": ready.task.id, "log": [e.model_dump() for e in await job]}
        except (Unusable, PromptTooLong) as error:
            return f"the teacher, '{name}': {error}."

    jobs = []
    for kind, write, count in kinds:
        for number, ready in enumerate(take(logs, 0, count, derive_seed(setup.config.seed, kind))):
            name = f"{ready.task.id}~{kind}-{number}"
            jobs.append(written(name, ready, write(ready, derive_seed(setup.config.seed, name))))
    outcomes = runner.gather(jobs)
    failures = [one for one in outcomes if isinstance(one, str)]
    return [one for one in outcomes if not isinstance(one, str)], failures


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
    if episode.branches:
        return "the agent held several conversations"
    readable = all(action.call for turn in episode.turns for action in turn.actions)
    return None if readable else "one of its calls cannot be read"


def _record(episode: Episode, call_format: CallFormat) -> Record:
    task, messages = episode.task, as_messages(log_of(episode, call_format))
    system = [] if task.system is None else [{"role": "system", "content": task.system}]
    return {"id": task.id, "state": task.state, "messages": system + messages}
