"""Where a configuration's tasks, trajectories, pairs, experts and skills are."""

from pathlib import Path

from sparring.envs.finance import data as finance
from sparring.envs.games.kinds import game_files
from sparring.envs.search.questions import read_questions
from sparring.envs.settings import SPLITS, EnvSettings
from sparring.envs.tasks import read_tasks
from sparring.methods.skills.files import BUILT_IN_LESSONS
from sparring.training.config import Config
from sparring.types import Task


def task_files(settings: EnvSettings) -> dict[str, Path]:
    """Every task file, under the name of its split."""
    files = {key: getattr(settings, key) for key in SPLITS}
    if settings.is_benchmark and not all(files.values()):
        from sparring.envs.bfcl.tasks import split_files

        published = split_files(settings.split, settings.simulator)
        files = {key: path or published.get(key) for key, path in files.items()}
    if settings.is_game and not settings.tasks:
        published = game_files(settings.kind, settings.game)
        files = {key: path or published.get(key) for key, path in files.items()}
    if settings.kind == "finance":
        files = {key: path or finance.file_of(key) for key, path in files.items()}
    return {name: path for name, path in files.items() if path} | settings.files


def read_split(settings: EnvSettings, path: Path) -> dict[str, Task]:
    """One of those files' tasks, by place."""
    if settings.is_search:
        return {place: one.task for place, one in read_questions(path, settings.search).items()}
    return read_tasks(path)


def stage_files(config: Config) -> dict[str, list[Path]]:
    """The files of "trajectories", "pairs", "experts", "lessons" and "skills", where in use."""
    given = {"trajectories": config.sft.trajectories} if config.sft else {}
    given |= {"pairs": config.dpo.pairs} if config.dpo else {}
    if config.env.kind == "finance":
        given |= {name: [finance.file_of(name)] for name in given if given[name] is None}
    if config.experts and config.experts.file:
        given["experts"] = [config.experts.file]
    if config.sft and config.sft.lessons_per_step:
        usual = BUILT_IN_LESSONS if config.skills and config.skills.policy_writes else None
        given["lessons"] = [path] if (path := config.sft.lessons or usual) else []
    if config.skills and config.skills.bank:
        given["skills"] = [config.skills.bank]
    return {name: paths for name, paths in given.items() if paths}
