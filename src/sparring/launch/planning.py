"""Fits the settings that the user left out to the data and the model. docs/defaults.md says why."""

import math
from dataclasses import replace
from statistics import fmean

from sparring.config.schema import Config
from sparring.config.stages import SftSettings, TrainSettings
from sparring.engine import hardware, loading
from sparring.engine.pace import REFERENCE, shape_of
from sparring.errors import InputError
from sparring.launch.workload import Workload, count_examples
from sparring.prepare.setup import Setup
from sparring.prepare.splits import with_split
from sparring.prepare.spoken_order import in_spoken_order, is_quoting
from sparring.settings import with_unset

_VALIDATION_TURNS, _MOST_SET_ASIDE = 32, 100
_PATIENCE = 2
_EPOCHS, _GROWN_EPOCHS, _LEAST_UPDATES = 5, 15, 24
_PASSES_TO_GROW = 4
_TOKENS_PER_STEP, _LONG_LISTING = 300, 256
_WARMUP, _PROSE_WEIGHT = 2, 0.2
# Seconds on the reference machine, which keep a whole run within 20 minutes there.
_SFT_SECONDS, _RL_SECONDS = 720, 120
_LEAST_RL_STEPS = 2
# Adam moves each weight by about the rate, so the rate is a share of a weight's usual size.
_SFT_RATE, _RL_RATE = 1e-3, 1e-4
_LORA_RATE = 10 * 32  # ten times the rate at an alpha of 32


def planned(setup: Setup, weights: str) -> Setup:
    """The setup with validation tasks, and with the steps of each stage. No weight is read."""
    setup = _with_validation_tasks(setup)
    config, load = setup.config, Workload.of(setup, weights)
    sft = config.sft and _warm_start(setup, config.sft, load)
    if sft and sft.spoken_order:
        tasks = list(map(in_spoken_order, setup.splits["tasks"]))
        setup = replace(setup, splits=setup.splits | {"tasks": tasks})
    tables = {"sft": sft, "train": _reinforcement(config, load)}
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


def _with_validation_tasks(setup: Setup) -> Setup:
    tasks, env = setup.splits["tasks"], setup.config.env
    if "validation_tasks" in setup.splits:
        return setup
    enough = math.ceil(_VALIDATION_TURNS / fmean(len(ready.task.turns) for ready in tasks))
    usual = min(max(enough, len(tasks) // 10), len(tasks) // 5, _MOST_SET_ASIDE)
    wanted = with_unset(env, set_aside=usual).set_aside
    if wanted >= len(tasks):
        raise InputError(f"'env.set_aside' leaves none of the {len(tasks)} tasks. Lower it.")
    splits = with_split(setup.splits, "validation_tasks", wanted)
    env = with_unset(env, set_aside=len(tasks) - len(splits["tasks"]))
    return replace(setup, config=setup.config.model_copy(update={"env": env}), splits=splits)


def _warm_start(setup: Setup, settings: SftSettings, load: Workload) -> SftSettings:
    examples = max(1, count_examples(setup, settings))
    is_fitted = "steps" not in settings.model_fields_set
    if is_fitted:
        is_long, tasks = load.listing >= _LONG_LISTING, setup.splits["tasks"]
        settings = with_unset(
            settings, warmup=_WARMUP, prose_weight=_PROSE_WEIGHT, constant_prefix=is_long
        )
        settings = with_unset(settings, spoken_order=is_quoting(tasks), patience=_PATIENCE)
        # Variants take the place of repeats, so they need few enough logs to repeat.
        plain = _with_batch_size(settings, examples, load)
        one_pass = math.ceil(examples / plain.batch_size) * load.imitation_step(plain, REFERENCE)
        has_time = _PASSES_TO_GROW * one_pass <= _SFT_SECONDS
        settings = with_unset(settings, grow=has_time and any(ready.task.log for ready in tasks))
    load = load.grown(setup) if settings.grow else load
    settings = _with_batch_size(settings, examples, load)
    one_pass = math.ceil(examples / settings.batch_size)
    steps = max((_GROWN_EPOCHS if settings.grow else _EPOCHS) * one_pass, _LEAST_UPDATES)
    if is_fitted and _is_on_cpu(setup.config):
        affordable = _SFT_SECONDS / load.imitation_step(settings, REFERENCE)
        steps = max(one_pass, min(steps, int(affordable)))
    return with_unset(settings, steps=steps)


def _with_batch_size(settings: SftSettings, examples: int, load: Workload) -> SftSettings:
    """Small steps learn the most from each token, but each of them reads the tool list again."""
    size = round(max(_TOKENS_PER_STEP, load.listing / 3) / load.own)
    return with_unset(settings, batch_size=min(examples, max(1, size)))


def _reinforcement(config: Config, load: Workload) -> TrainSettings:
    if "steps" in (settings := config.train).model_fields_set:
        return settings
    steps, seconds = settings.steps, _RL_SECONDS + (0 if config.sft else _SFT_SECONDS)
    if _is_on_cpu(config):
        affordable = int(seconds / load.reinforcement_step(config, REFERENCE))
        steps = max(_LEAST_RL_STEPS, min(steps, affordable))
    steps += config.lead_in_steps
    return with_unset(
        settings, steps=steps, patience=_PATIENCE, checkpoint_every=max(4, steps // 4)
    )


def _is_on_cpu(config: Config) -> bool:
    return not hardware.is_accelerator(hardware.choose_device(config.engine))
