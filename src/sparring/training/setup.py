"""Checks everything that can be checked before a model's weights are loaded."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sparring.addresses import is_url, secret
from sparring.chat.settings import ChatSettings
from sparring.chat.template import ChatTemplate
from sparring.engine.settings import EngineSettings
from sparring.envs.replay import ReadyTask
from sparring.errors import InputError
from sparring.methods.curriculum.settings import POLICY, CurriculumSettings
from sparring.methods.skills.files import bank_of
from sparring.methods.skills.settings import SkillSettings
from sparring.rollout.reference import has_solution
from sparring.rollout.settings import RolloutSettings
from sparring.runs.folder import RunFolder
from sparring.training.preflight import fits, require_callable, require_fit
from sparring.training.settings import TrainSettings
from sparring.training.world import World, stage_files
from sparring.types import Message, Tool

if TYPE_CHECKING:
    from sparring.engine.engine import Engine


@dataclass(frozen=True)
class Setup(World):
    """A world whose tasks are known to fit a model."""

    template: ChatTemplate
    tokenizer: Any

    @cached_property
    def tools(self) -> list[Tool]:
        """Every tool that a training task offers."""
        return list({t.name: t for ready in self.splits["tasks"] for t in ready.tools}.values())

    @cached_property
    def listing_tokens(self) -> int:
        """The length of a prompt that offers them all and says nothing."""
        return len(self.template.encode(self.template.render([Message("user", "")], self.tools)))

    def measured(self, ready: ReadyTask) -> ReadyTask:
        """The task, marked if its reference is beyond an episode's limits."""
        return replace(ready, fits=fits(ready, self.template, self.referee.limits))


def weights_of(model: str) -> str:
    """What to load for a `model` setting: an earlier run stands for its final checkpoint."""
    if is_url(model):
        raise InputError("only `sparring eval` takes a URL as 'model'. Name a hub id or a folder.")
    run = RunFolder(Path(model))
    if not run.exists:
        if Path(model).is_absolute() and not Path(model).is_dir():
            raise InputError(f"there is no folder {model}. Check the path in 'model'.")
        return model
    if (final := run.checkpoints.final()) is None:
        raise InputError(f"the run in {model} has no checkpoint yet. Continue it with --resume.")
    return str(final)


def set_up(world: World, weights: str) -> Setup:
    """See that the tasks fit the model."""
    config = world.config
    imitates = config.sft and not config.sft.teacher and "trajectories" not in stage_files(config)
    table = "sft" if imitates else "experts" if config.experts and not config.experts.file else None
    if table:
        _require_solutions(world, table)
    if config.continuation and any(ready.reference is None for ready in world.splits["tasks"]):
        raise InputError(
            "[continuation] restores an episode by replaying its calls, and this environment "
            "cannot be replayed. Set continuation=false."
        )
    if config.curriculum:
        _require_authors(world, config.curriculum)
    if config.skills:
        _require_skills(weights, config.skills, config.train)
    tokenizer, template = load_template(weights, config.chat)
    limits = fitted_limits(weights, world.referee.limits)
    every_task = [ready for tasks in world.splits.values() for ready in tasks]
    for tool in {tool.name: tool for ready in every_task for tool in ready.tools}.values():
        require_callable(tool, template)
    referee = replace(world.referee, limits=limits)
    setup = Setup(config, world.splits, referee, world.grader, world.loop, template, tokenizer)
    if config.env.is_benchmark:  # a task that is too long is still played, and fails
        training = list(map(setup.measured, world.splits["tasks"]))
        return replace(setup, splits=world.splits | {"tasks": training})
    if config.env.is_search or config.env.is_game:  # the route is no part of the task
        for ready in every_task:
            require_fit(replace(ready, fits=False), template, limits)
        training = list(map(setup.measured, world.splits["tasks"]))
        setup = replace(setup, splits=world.splits | {"tasks": training})
        if table:
            _require_solutions(setup, table)
        return setup
    for ready in every_task:
        require_fit(ready, template, limits)
    return setup


def _require_solutions(world: World, table: str) -> None:
    env = world.config.env
    if any(map(has_solution, world.splits["tasks"])):
        return
    if env.is_search:
        raise InputError(
            f"[{table}] needs a question whose evidence and answer searches can show, within "
            f"[rollout]'s limits, and {env.tasks} has none. Raise 'env.search.snippet_words' or "
            f"those limits, or set {table}=false."
        )
    if env.is_game:
        raise InputError(
            f"[{table}] needs a walkthrough within [rollout]'s limits, and no task has one. "
            f"Raise those limits, or set {table}=false."
        )
    raise InputError(
        f"[{table}] needs reference calls that can be replayed, and {env.tasks} has "
        f"none. Give some tasks 'calls', or set {table}=false."
    )


def _require_authors(world: World, settings: CurriculumSettings) -> None:
    if obstacle := world.obstacle_to_synthesis():
        raise InputError(f"variants cannot be verified, because {obstacle}. Set curriculum=false.")
    for author in settings.authors:
        if author.api_key_env:
            secret(author.api_key_env)
        if not author.url and author.model and author.model != POLICY:
            load_template(weights_of(author.model), ChatSettings())


def _require_skills(weights: str, settings: SkillSettings, train: TrainSettings) -> None:
    from sparring.engine import loading

    if not settings.frozen and (train.group_size % 2 or train.group_size < 4):
        raise InputError("[skills] halves each group. Set 'train.group_size' to 4, 6, 8 or so on.")
    if not settings.frozen and train.tasks_per_step % min(settings.unit, train.tasks_per_step):
        raise InputError("make 'train.tasks_per_step' a multiple of 'skills.unit'.")
    bank_of(weights, settings.bank)
    if settings.writer and settings.writer.api_key_env and not settings.frozen:
        secret(settings.writer.api_key_env)
    try:
        loading.load_tokenizer(settings.embedder)
    except InputError as error:
        raise InputError(str(error).replace("Set 'model'", "Set 'skills.embedder'")) from None


def load_frozen(weights: str, settings: EngineSettings, note: Callable[[str], None]) -> "Engine":
    """A model that will not be trained, as evaluation runs it."""
    from sparring.engine.engine import Engine
    from sparring.engine.tuning import open_for_training

    engine = Engine(open_for_training(weights, settings), settings, note)
    engine.freeze()
    return engine


def load_template(weights: str, settings: ChatSettings) -> tuple[Any, ChatTemplate]:
    """A model's tokenizer, and its chat template as the settings use it."""
    # Importing transformers takes seconds, so faults in the tasks are reported first.
    from sparring.engine import loading

    tokenizer = loading.load_tokenizer(weights)
    return tokenizer, ChatTemplate(tokenizer, settings, loading.load_stop_ids(weights))


def fitted_limits(weights: str, limits: RolloutSettings) -> RolloutSettings:
    """The limits, with a context no longer than the model's."""
    from sparring.engine import loading

    supported = loading.load_context_limit(weights) or limits.max_context_tokens
    return limits.model_copy(
        update={"max_context_tokens": min(supported, limits.max_context_tokens)}
    )
