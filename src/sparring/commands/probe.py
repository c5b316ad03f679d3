"""A short rehearsal that says whether a run would learn, and what it would cost."""

import time
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

from sparring.evaluation.turns import as_conversations
from sparring.launch.registry import assess_tasks
from sparring.launch.workload import count_checkpoints
from sparring.prepare.setup import Setup
from sparring.progress import Observer
from sparring.rewards.ranking import agreement
from sparring.runs import machine
from sparring.runs.checkpoints import RunState
from sparring.training.batch import Plan
from sparring.training.interrupts import Interrupts
from sparring.training.method import Method
from sparring.training.model import LoadedModel
from sparring.training.schedule import learning_rate
from sparring.training.stages import Stages
from sparring.training.step import GRPOStep
from sparring.training.warm_start import WarmStart
from sparring.types import Group

_STEPS = 2
_EVAL_TASKS = 16
_LEAST_AGREEMENT = 0.65


class _Rehearsal(Method):
    """Keeps the weights as they are, so that both steps measure the start of RL."""

    def plan(self, plan: Plan) -> Plan:
        return replace(plan, learning_rate=0.0)


def probe(model: LoadedModel, stages: Stages, observer: Observer) -> dict[str, Any]:
    """Warm-start as the run would, and then time two of its steps. Nothing is stored."""
    setup, config, groups = model.setup, model.config, list[Group]()
    with ExitStack() as stack:
        for method in stages.methods:
            stack.enter_context(closing(method)).attach(model, None, observer.note)
        seconds = _imitate(stages.warm_start, model, observer) if stages.warm_start else 0.0
        observer.begin("Probing")
        step = GRPOStep(
            model,
            [*stages.methods, _Rehearsal("probe", None, setup)],
            RunState(),
            lambda batch, _: groups.extend(one.sampled for one in batch.rollouts),
            Interrupts(),
            lambda: lambda segments, _: model.backend.score(segments),  # it is its own reference
        )
        for number in range(1, _STEPS + 1):
            started = time.monotonic()
            step.run(config.lead_in_steps + number)
        seconds += config.train.steps * (time.monotonic() - started)
    started = time.monotonic()
    # Training tasks, so that the test stays unseen.
    played = as_conversations(model.evaluate(setup.splits["tasks"][:_EVAL_TASKS]))
    seconds += (time.monotonic() - started) / len(played) * _evaluation_episodes(setup)
    share, pairs = agreement(groups)
    return {
        "tasks": len({group.episodes[0].task.id for group in groups}),
        **assess_tasks(setup, groups),
        **({"judge_agreement": share, "judge_pairs": pairs} if setup.grader.ranking else {}),
        "seconds": round(seconds),
        "peak_memory_mb": machine.peak_memory_mb(),
    }


def advice(found: dict[str, Any], setup: Setup) -> list[str]:
    """What the findings mean for the run."""
    if found.get("judge_pairs") and found["judge_agreement"] < _LEAST_AGREEMENT:
        return ["The judge ranks little better than chance, so RL would follow noise. Change it."]
    if found["hard"] > 0.8:
        remedy = "Raise 'sft.steps'" if setup.config.sft else "Add [sft]"
        return [
            f"Nearly all tasks are too hard, so RL has little to go on. "
            f"{remedy}, or take a larger model."
        ]
    if found["mastered"] > 0.8:
        return ["Nearly all tasks are mastered, so RL has little to teach. Add harder ones."]
    return []


def _imitate(warm_start: WarmStart, model: LoadedModel, observer: Observer) -> float:
    settings, backend, started = warm_start.settings, model.backend, time.monotonic()
    warm_start.complete(observer)
    observer.begin("Warm start", 0, settings.steps)
    for step in range(1, settings.steps + 1):
        begun = time.monotonic()
        loss = backend.backward(warm_start.terms(step, model.advisor))
        backend.step(learning_rate(settings, step), model.config.train.max_grad_norm)
        observer.step({"step": step, "loss": loss, "seconds": time.monotonic() - begun})
    return time.monotonic() - started


def _evaluation_episodes(setup: Setup) -> int:
    config = setup.config
    tasks = len(setup.eval_tasks) * (2 + bool(config.sft) + bool(config.dpo))
    tasks += len(setup.splits.get("validation_tasks", [])) * count_checkpoints(setup)
    return (tasks + sum(map(len, setup.extra_splits.values()))) * config.eval.samples
