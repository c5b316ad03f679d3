"""A short rehearsal that says whether a run would learn, and what it would cost."""

import time
from collections import Counter
from functools import partial
from statistics import fmean
from typing import Any

from sparring.envs.decisions import count_decisions
from sparring.evaluation.turns import as_conversations
from sparring.methods.curriculum.settings import CurriculumSettings
from sparring.methods.curriculum.zones import Zone, zone
from sparring.objectives.grpo import grpo_terms
from sparring.runs import machine
from sparring.training.agent import LoadedAgent
from sparring.training.coach import Coach
from sparring.training.observer import Observer
from sparring.training.order import Draw
from sparring.training.schedule import learning_rate
from sparring.training.setup import Setup
from sparring.training.stages import Stages
from sparring.training.step import roll_out
from sparring.training.warm_start import WarmStart
from sparring.training.workload import count_checkpoints
from sparring.training.world import World
from sparring.types import Group

_STEPS = 2
_EVAL_TASKS = 16
_VISITS_THAT_WEAR_OUT = 4
_ENOUGH_SEEDS = 0.1  # as a share of the tasks


def probe(setup: Setup, agent: LoadedAgent, stages: Stages, observer: Observer) -> dict[str, Any]:
    """Warm-start as the run would, then time steps that change no weight. Nothing is stored."""
    config, engine, tasks = setup.config, agent.engine, setup.splits["tasks"]
    warm_start = stages.warm_start
    warm_seconds = _imitate(warm_start, setup, agent, observer) if warm_start else 0.0
    observer.begin("Probing")
    # Before the first update, the policy is its own reference.
    reference = engine.score if config.grpo.beta else None
    groups: list[Group] = []
    step_seconds = []
    phase = stages.guide.phase_at(config.expert_steps + 1)
    coach = Coach(setup, agent.player, agent.adviser) if agent.adviser else None
    for step in range(1, _STEPS + 1):
        started = time.monotonic()
        draw = Draw(tasks, len(groups), config.seed)
        play = partial(roll_out, agent.player, draw, config, step, phase, coach)
        batch = engine.sample_for_training(play)
        terms = grpo_terms(batch.trained, config.grpo, config.train.temperature, reference)
        terms += coach.terms(batch.trials) if coach else []
        for _ in range(config.train.updates_per_step):
            engine.backward(terms)
            engine.step(0.0, config.train.max_grad_norm)
        step_seconds.append(time.monotonic() - started)
        groups += batch.sampled
    started = time.monotonic()
    # Training tasks, so that the test stays unseen.
    played = as_conversations(agent.evaluate(tasks[:_EVAL_TASKS]))
    eval_seconds = (time.monotonic() - started) / len(played) * _evaluation_episodes(setup)
    limits = config.curriculum or CurriculumSettings()
    zones = Counter(zone(_progress(group), limits) for group in groups)
    shares = {one.value: zones[one] / len(groups) for one in Zone}
    return {
        "tasks": len({group.episodes[0].task.id for group in groups}),
        **shares,
        "curriculum": curriculum_verdict(shares, setup),
        "seconds": round(warm_seconds + eval_seconds + config.train.steps * step_seconds[-1]),
        "peak_memory_mb": machine.peak_memory_mb(),
    }


def advice(found: dict[str, Any], setup: Setup) -> list[str]:
    """What the zones mean for the run."""
    if found["hard"] > 0.8:
        remedy = "Raise 'sft.steps'" if setup.config.sft else "Add [sft]"
        return [
            f"Nearly all tasks are too hard, so RL has little to go on. "
            f"{remedy}, or take a larger model."
        ]
    if found["mastered"] > 0.8:
        return ["Nearly all tasks are mastered, so RL has little to teach. Add harder ones."]
    return []


def curriculum_verdict(shares: dict[str, float], world: World) -> dict[str, Any]:
    """Whether `[curriculum]` would help this run, and why."""
    train = world.config.train
    visits = train.steps * train.tasks_per_step / count_decisions(world.splits["tasks"])
    if obstacle := world.obstacle_to_synthesis():
        helps, why = False, obstacle
    elif visits < _VISITS_THAT_WEAR_OUT:
        helps, why = False, f"the run draws each task only {visits:.1f} times, and wears none out"
    elif shares["boundary"] >= _ENOUGH_SEEDS:
        helps, why = True, f"the run draws each task {visits:.0f} times, and some can seed new ones"
    elif shares["hard"] > shares["mastered"]:
        helps, why = False, "the tasks are too hard to seed new ones, until a warm start eases them"
    else:
        helps, why = False, "the tasks are mastered and seed none, unless 'random_seeds' is set"
    return {"helps": helps, "because": why}


def _imitate(warm_start: WarmStart, setup: Setup, agent: LoadedAgent, observer: Observer) -> float:
    settings, engine, started = warm_start.settings, agent.engine, time.monotonic()
    warm_start.complete(observer)
    observer.begin("Warm start", 0, settings.steps)
    for step in range(1, settings.steps + 1):
        begun = time.monotonic()
        loss = engine.backward(warm_start.terms(step, agent.advise))
        engine.step(learning_rate(settings, step), setup.config.train.max_grad_norm)
        observer.step({"step": step, "loss": loss, "seconds": time.monotonic() - begun})
    return time.monotonic() - started


def _progress(group: Group) -> float:
    return fmean(group.progress or [0.0])


def _evaluation_episodes(setup: Setup) -> int:
    config = setup.config
    tasks = len(setup.eval_tasks) * (2 + bool(config.sft) + bool(config.dpo))
    tasks += len(setup.splits.get("validation_tasks", [])) * count_checkpoints(setup)
    return (tasks + sum(map(len, setup.extra_splits.values()))) * config.eval.samples
