"""Fits the settings that the user left out to the data and the model. docs/defaults.md says why."""

import math
from dataclasses import replace
from statistics import fmean

from sparring.config.schema import Config
from sparring.config.stages import SftSettings, TrainSettings
from sparring.engine import hardware, loading
from sparring.engine.pace import REFERENCE, shape_of
from sparring.errors import InputError
from sparring.growth.seeds import can_grow
from sparring.launch.workload import Workload, count_examples, sample_examples
from sparring.objectives.sft import PROSE_WEIGHT
from sparring.prepare.argument_order import in_order
from sparring.prepare.setup import Setup
from sparring.prepare.splits import with_split
from sparring.rollout.reference import has_solution
from sparring.settings import with_unset

_VALIDATION_TURNS, _MOST_SET_ASIDE = 32, 100
_PATIENCE = 2
_EPOCHS, _GROWN_EPOCHS, _LEAST_UPDATES = 5, 15, 24
_PASSES_TO_GROW = 4
_TOKENS_PER_STEP, _LONG_LISTING = 300, 256
_WARMUP = 2
_FEW_TASKS = 32
# Of `minutes`, the most that a warm start takes, and the most where RL has tasks of its own.
SFT_SHARE, _SFT_SHARE_BEFORE_RL = 6 / 7, 1 / 3
_LEAST_RL_STEPS = 2
# Adam moves each weight by about the rate, so the rate is a share of a weight's usual size.
_SFT_RATE, _RL_RATE = 1e-3, 1e-4
_LORA_RATE = 10 * 32  # ten times the rate at an alpha of 32


def planned(setup: Setup, weights: str) -> Setup:
    """The setup with validation tasks, and with the steps of each stage. No weight is read."""
    setup = _with_validation_tasks(_without_futile_rl(setup, weights))
    config, load = setup.config, Workload.of(setup, weights)
    sft = config.sft and _warm_start(setup, config.sft, load)
    if sft and sft.argument_order != "given":
        tasks = [in_order(ready, sft.argument_order) for ready in setup.splits["tasks"]]
        setup = replace(setup, splits=setup.splits | {"tasks": tasks})
    tables = {"sft": sft, "train": _reinforcement(setup, load)}
    return replace(setup, config=config.model_copy(update=tables))


def with_rates(setup: Setup, weights: str) -> Setup:
    """The setup with learning rates that suit the model."""
    config = setup.config
    stages = {"sft": (config.sft, _SFT_RATE), "train": (config.train, _RL_RATE)}
    shares = {
        name: (stage, share)
        for name, (stage, share) in stages.items()
        if stage and "learning_rate" not in stage.model_fields_set
    }
    if not shares:
        return setup
    scale = loading.weight_scale(weights)
    if shape_of(weights, config.engine).is_adapted:
        scale *= _LORA_RATE / config.engine.lora_alpha
    tables = {
        name: with_unset(stage, learning_rate=float(f"{share * scale:.2g}"))
        for name, (stage, share) in shares.items()
    }
    return replace(setup, config=config.model_copy(update=tables))


def _without_futile_rl(setup: Setup, weights: str) -> Setup:
    """Grown logs that are short of time get RL's too, and the logs that would have validated it."""
    config, tasks = setup.config, setup.splits["tasks"]
    is_fitted = config.sft and "steps" not in config.sft.model_fields_set
    if config.asks_for_rl or not (config.sft and is_fitted and all(one.task.log for one in tasks)):
        return setup
    sft = _warm_start(setup, config.sft, Workload.of(setup, weights))
    if not sft.grow or sft.steps == uncut_steps(setup, sft):
        return setup
    tables = {
        "env": with_unset(config.env, set_aside=0),
        "train": with_unset(config.train, steps=0),
    }
    return replace(setup, config=config.model_copy(update=tables))


def _with_validation_tasks(setup: Setup) -> Setup:
    tasks, env = setup.splits["tasks"], setup.config.env
    if "validation_tasks" in setup.splits:
        return setup
    enough = math.ceil(_VALIDATION_TURNS / fmean(len(ready.task.turns) for ready in tasks))
    most = len(tasks) // (5 if len(tasks) >= _FEW_TASKS else 8)  # a few cannot be spared
    usual = min(max(enough, len(tasks) // 10), most, _MOST_SET_ASIDE)
    wanted = with_unset(env, set_aside=usual).set_aside
    if wanted >= len(tasks):
        raise InputError(f"'env.set_aside' leaves none of the {len(tasks)} tasks. Lower it.")
    splits = with_split(setup.splits, "validation_tasks", wanted)
    env = with_unset(env, set_aside=len(tasks) - len(splits["tasks"]))
    return replace(setup, config=setup.config.model_copy(update={"env": env}), splits=splits)


def uncut_steps(setup: Setup, settings: SftSettings) -> int:
    """The warm start's steps, if time allowed."""
    has_logs = any(ready.task.log for ready in setup.splits["tasks"])
    epochs = _GROWN_EPOCHS if settings.grow and has_logs else _EPOCHS
    return max(epochs * _one_pass(setup, settings), _LEAST_UPDATES)


def _warm_start(setup: Setup, settings: SftSettings, load: Workload) -> SftSettings:
    examples, seconds = max(1, count_examples(setup, settings)), _sft_seconds(setup)
    is_fitted = "steps" not in settings.model_fields_set
    if is_fitted:
        is_long = load.listing >= _LONG_LISTING
        settings = with_unset(
            settings, warmup=_WARMUP, prose_weight=PROSE_WEIGHT, constant_prefix=is_long
        )
        # Variants take the place of repeats, so they need few enough examples to repeat.
        plain = _with_batch_size(settings, examples, load)
        one_pass = _one_pass(setup, plain) * load.imitation_step(plain, REFERENCE)
        grows = _PASSES_TO_GROW * one_pass <= seconds and _needs_growth(setup, examples)
        settings = with_unset(settings, argument_order="schema", grow=grows)
        # New variants are not learnt by heart, so there is no best step to look for.
        settings = with_unset(settings, patience=0 if settings.grow else _PATIENCE)
    load = load.grown(setup) if settings.grow else load
    settings = _with_batch_size(settings, examples, load)
    steps = uncut_steps(setup, settings)
    if is_fitted and _is_on_cpu(setup.config):
        affordable = seconds / load.imitation_step(settings, REFERENCE)
        steps = max(_one_pass(setup, settings), min(steps, int(affordable)))
    return with_unset(settings, steps=steps)


def _needs_growth(setup: Setup, examples: int) -> bool:
    """Many tasks with a state each have enough values of their own."""
    sample = sample_examples(setup)
    if any(ready.task.log for ready in setup.splits["tasks"]):
        return True
    has_one_state = all(ready.task.state == sample[0].task.state for ready in sample)
    return any(map(can_grow, sample)) and (examples < _FEW_TASKS or has_one_state)


def _one_pass(setup: Setup, settings: SftSettings) -> int:
    return math.ceil(max(1, count_examples(setup, settings)) / settings.batch_size)


def _sft_seconds(setup: Setup) -> float:
    """On the reference machine. Tasks without references leave the most to RL."""
    tasks, seconds = setup.splits["tasks"], 60 * setup.config.minutes
    if setup.config.train.steps == 0:
        return seconds
    is_shown = 2 * sum(map(has_solution, tasks)) >= len(tasks)
    return seconds * (SFT_SHARE if is_shown else _SFT_SHARE_BEFORE_RL)


def _with_batch_size(settings: SftSettings, examples: int, load: Workload) -> SftSettings:
    """Small steps learn the most from each token, but each of them reads the tool list again."""
    size = round(max(_TOKENS_PER_STEP, load.listing / 3) / load.own)
    return with_unset(settings, batch_size=min(examples, max(1, size)))


def _reinforcement(setup: Setup, load: Workload) -> TrainSettings:
    config = setup.config
    if "steps" in (settings := config.train).model_fields_set:
        return settings
    steps, seconds = (
        settings.steps,
        60 * config.minutes - (_sft_seconds(setup) if config.sft else 0),
    )
    if _is_on_cpu(config):
        affordable = int(seconds / load.reinforcement_step(config, REFERENCE))
        steps = max(_LEAST_RL_STEPS, min(steps, affordable))
    steps += config.lead_in_steps
    return with_unset(
        settings, steps=steps, patience=_PATIENCE, checkpoint_every=max(4, steps // 4)
    )


def _is_on_cpu(config: Config) -> bool:
    return not hardware.is_accelerator(hardware.choose_device(config.engine))
