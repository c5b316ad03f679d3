"""Drafts of tasks, from a teacher or from the tools alone, which wait for the user's approval."""

import json
import random
from contextlib import suppress
from pathlib import Path
from typing import Any

from sparring.data.records import read_records
from sparring.data.tasks import format_tasks, json_lines, read_task, read_tasks
from sparring.envs.replay import PreparedTask
from sparring.errors import InputError, describe
from sparring.growth.grower import Grower
from sparring.growth.seeds import as_logged
from sparring.growth.writer import Unusable, Writer
from sparring.launch.registry import read_config
from sparring.prepare.language_models import connect
from sparring.prepare.task_set import make_episode_runner, prepare_tasks
from sparring.remote.settings import Endpoint
from sparring.rewards.scoring import Grader
from sparring.rollout.episode import EpisodeRunner, RolloutRequest
from sparring.rollout.loop import BackgroundLoop
from sparring.rollout.runner import RemoteRunner
from sparring.runs.files import write_whole
from sparring.scaffold.explored_tasks import draft_tasks
from sparring.scaffold.exploring import Explorer
from sparring.scaffold.project import CONFIG_FILE, require_free, split
from sparring.seeds import derive_seed
from sparring.textfiles import read_text
from sparring.types import Episode, Stop, Task

DRAFTS_FILE = "drafts.jsonl"
_DRAFTS_EACH = 12  # for each tool


def read_prompts(path: Path) -> dict[str, Task]:
    """Read a text file with a prompt on each line, or a task file whose turns need no checks."""
    if path.suffix.lower() in (".txt", ".md", ""):
        lines = enumerate(map(str.strip, read_text(path).split("\n")), 1)
        records = [(f"line {number}", {"prompt": line}) for number, line in lines if line]
    else:
        records = read_records(path)
    if not records:
        raise InputError(f"{path} has no prompts. Write one on each line.")
    tasks = {}
    for at, record in records:
        unchecked: dict[str, Any] = {"calls": []}
        if isinstance(turns := record.get("turns"), list):
            unchecked = {"turns": [t | unchecked if isinstance(t, dict) else t for t in turns]}
        tasks[f"{path}, {at}"] = read_task(record | unchecked, f"{path}, {at}")
    return tasks


def draft(folder: Path, prompts: dict[str, Task], teacher: Endpoint) -> tuple[int, list[str]]:
    """Let the teacher play each prompt. Returns how many drafts replay, and why the others fail."""
    require_free(folder, [DRAFTS_FILE])
    config = read_config(folder / CONFIG_FILE, {})
    with BackgroundLoop() as loop:
        episode_runner = make_episode_runner(config, loop)
        tasks = prepare_tasks(episode_runner, prompts, loop)
        runner = RemoteRunner(episode_runner, Grader(), loop, connect(teacher, loop), config.chat)
        episodes = runner.play(
            [RolloutRequest(r, derive_seed(r.place), teacher.temperature or 0) for r in tasks]
        )
        drafts, failures = [], []
        for ready, episode in zip(tasks, episodes, strict=True):
            try:
                drafts.append(_replayed(ready, episode, episode_runner, loop))
            except InputError as error:
                failures.append(str(error))
    if drafts:
        write_whole(folder / DRAFTS_FILE, json_lines(drafts).encode())
    return len(drafts), failures


def explore(folder: Path, teacher: Endpoint | None) -> tuple[int, list[str]]:
    """Draft tasks by trying the tools. Returns how many replay, and why any tool has none."""
    require_free(folder, [DRAFTS_FILE])
    config = read_config(folder / CONFIG_FILE, {})
    if config.env.results == "replay":
        raise InputError("--explore runs the tools, and logs have none. Give --python or --mcp.")
    with BackgroundLoop() as loop:
        runner = make_episode_runner(config, loop, dry=True)  # so that no live write is sent
        explorer = Explorer(runner.env_factory, runner.timeout, random.Random(config.seed))
        try:
            loop.submit(explorer.explore()).result()
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"the tools cannot start without a task's 'state' ({describe(error)}). To explore "
                "them, give them default data, such as a few made-up records."
            ) from None
        tasks = loop.submit(draft_tasks(explorer, _DRAFTS_EACH)).result()
        failures = [f"'{name}' has no drafts: {why}." for name, why in explorer.failures.items()]
        ready = prepare_tasks(runner, {f"draft {n}": t for n, t in enumerate(tasks, 1)}, loop)
        if teacher and ready:
            seeds = list(map(as_logged, ready))
            writer = Writer(connect(teacher, loop), Grower(seeds, config.chat.system))
            jobs = [loop.submit(_reworded(writer, one, n)) for n, one in enumerate(seeds)]
            tasks = [job.result() for job in jobs]
    if tasks:
        write_whole(folder / DRAFTS_FILE, format_tasks(tasks).encode())
    return len(tasks), failures


async def _reworded(writer: Writer, ready: PreparedTask, seed: int) -> Task:
    """The task in the teacher's words, where those pass the checks."""
    turns = ready.task.turns
    with suppress(Unusable):
        said = [e.content for e in await writer.reworded(ready, seed) if e.role == "user"]
        turns = [t.model_copy(update={"user": user}) for t, user in zip(turns, said, strict=True)]
    return ready.task.model_copy(update={"turns": turns, "log": None})


def approve(folder: Path) -> dict[str, int]:
    """Move the remaining drafts into the task files."""
    env, source = read_config(folder / CONFIG_FILE, {}).env, folder / DRAFTS_FILE
    drafts = [
        t.model_dump(exclude_defaults=True, exclude={"id"}) for t in read_tasks(source).values()
    ]
    shares = split(drafts) if env.eval_tasks else (drafts, [])
    parts = [(p, tasks) for p, tasks in zip((env.tasks, env.eval_tasks), shares, strict=True) if p]
    for path, _ in parts:
        if path.suffix.lower() != ".jsonl":
            raise InputError(f"{path} is not a .jsonl file. Copy the drafts into it by hand.")
    moved = {}
    for path, tasks in parts:
        before = read_text(path).strip() if path.exists() else ""
        new = [t for t in tasks if json.dumps(t, ensure_ascii=False) not in before]
        write_whole(path, ((before and before + "\n") + json_lines(new)).encode())
        moved[path.name] = len(new)
    source.unlink()
    return moved


def _replayed(
    ready: PreparedTask, episode: Episode, episode_runner: EpisodeRunner, loop: BackgroundLoop
) -> dict[str, Any]:
    """The task with the teacher's successful calls, if a fresh replay gives the same results."""
    if episode.stop != Stop.DONE:
        raise InputError(
            f"{ready.place}: the teacher did not finish ({episode.error or episode.stop})."
        )
    turns, worked = [], []
    for turn, played in zip(ready.task.turns, episode.turns, strict=True):
        actions = [action for action in played.actions if not action.result.fault]
        if played.actions and not actions:
            raise InputError(f"{ready.place}: every call of the teacher failed.")
        calls = [action.call for action in actions]
        turns.append(turn.model_copy(update={"calls": calls, "reply": played.answer or None}))
        worked.append(actions)
    task = ready.task.model_copy(update={"turns": turns})
    [again] = prepare_tasks(episode_runner, {ready.place: task}, loop)
    if [turn.actions for turn in again.reference or []] != worked:
        raise InputError(f"{ready.place}: the teacher's calls give other results when replayed.")
    return task.model_dump(exclude_defaults=True)
