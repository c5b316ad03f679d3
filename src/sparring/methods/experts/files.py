"""Experts that the user wrote or logged, each replayed on the training task that it solves."""

from dataclasses import replace
from pathlib import Path

from sparring.data.formats.reading import is_log
from sparring.data.logs import read_conversation
from sparring.data.records import read_records
from sparring.data.tasks import read_task
from sparring.envs.replay import PreparedTask
from sparring.errors import InputError
from sparring.prepare.preflight import require_fit
from sparring.prepare.setup import Setup
from sparring.prepare.task_set import prepare_tasks
from sparring.rollout.reference import written_out
from sparring.types import Task


def read_experts(path: Path, setup: Setup) -> list[PreparedTask]:
    """Read each expert as its training task with the expert's calls. All must pass."""
    experts: dict[str, PreparedTask] = {}
    for at, record in read_records(path):
        place = f"{path}, {at}"
        logged = read_conversation(record, place) if is_log(record) else None
        shown = logged.task if logged else read_task(record, place)
        own = _task_of(shown, str(record.get("id", "")), place, setup)
        if own not in setup.splits["tasks"]:
            continue  # its task is set aside
        if first := experts.get(own.task.id):
            raise InputError(f"{place}: {first.place} solves the same task. Remove either.")
        [ready] = prepare_tasks(setup.episode_runner, {place: _solved(own.task, shown)}, setup.loop)
        if ready.reference is None:
            raise InputError(f"{place} cannot be verified: the environment cannot be replayed.")
        if logged:
            ready = replace(ready, replies=logged.replies, untaught=logged.untaught)
        require_fit(ready, setup.template, setup.episode_runner.limits)
        if not (ready.is_partial or own.is_partial):
            _require_success(ready, own, setup)
        experts[own.task.id] = ready
    if not experts:
        raise InputError(f"{path} has no experts. Write one on each line.")
    return list(experts.values())


def _task_of(shown: Task, name: str, place: str, setup: Setup) -> PreparedTask:
    tasks = [*setup.splits["tasks"], *setup.set_aside]
    tasks += setup.eval_tasks if setup.config.env.hold_out else []
    alike = [ready for ready in tasks if _words(ready.task) == _words(shown)]
    if len(alike) > 1:
        alike = [ready for ready in alike if ready.task.id == name] or alike
    if len(alike) != 1:
        count, fix = ("several", "Give it one's 'id'") if alike else ("no", "Copy one's words")
        raise InputError(f"{place}: the user says this in {count} training tasks. {fix}.")
    return alike[0]


def _words(task: Task) -> list[list[str]]:
    return [turn.user.casefold().split() for turn in task.turns]


def _solved(task: Task, shown: Task) -> Task:
    turns = []
    for own, turn in zip(task.turns, shown.turns, strict=True):
        words = turn.reply or next(iter(turn.answer or own.answer or []), own.reply)
        calls = turn.calls or []
        changes = {"calls": calls, "reply": words, "answer": None, "goal": None}
        turns.append(own.model_copy(update=changes | {"may_fail": [call.name for call in calls]}))
    return task.model_copy(update={"turns": turns})


def _require_success(expert: PreparedTask, own: PreparedTask, setup: Setup) -> None:
    episode = written_out(setup.template.call_format, expert)
    episode.task, episode.reference = own.task, own.reference
    episode.composites = setup.episode_runner.composites
    setup.loop.submit(setup.grader.for_verdicts().grade(episode)).result()
    if not episode.success:
        raise InputError(
            f"{expert.place}: {episode.error or 'it does not pass'} on its task, {own.place}. "
            "Correct its calls or its reply."
        )
