"""`sparring synth`: the curriculum's authors, outside a run."""

from functools import partial
from pathlib import Path
from typing import Any

from sparring.config.schema import Config
from sparring.engine.allocator import reused_memory
from sparring.envs.providers import provider_of
from sparring.envs.toolbox import ToolSource
from sparring.launch.loading import load_on_backend
from sparring.methods.curriculum.settings import CurriculumSettings
from sparring.methods.curriculum.silver import write_questions
from sparring.methods.curriculum.standalone import synthesise
from sparring.methods.curriculum.synthesizer import describe_yield
from sparring.prepare.models import weights_of
from sparring.prepare.setup import set_up
from sparring.prepare.task_set import build_task_set
from sparring.progress import Observer
from sparring.rollout.loop import BackgroundLoop


def write_variants(
    config: Config,
    settings: CurriculumSettings | None,
    tools: ToolSource | None,
    out: Path,
    count: int | None,
    observer: Observer,
) -> dict[str, Any]:
    """Write variants of the training tasks, or new questions, and return the yield."""
    observer.begin("Loading")
    settings = settings or CurriculumSettings()
    with BackgroundLoop() as loop, reused_memory():
        if seeds := provider_of(config.env).supported_answers():
            return write_questions(config, settings, seeds, loop, out, count, observer)
        setup = set_up(build_task_set(config, loop, tools), weights := weights_of(config.model))
        load = partial(load_on_backend, setup, weights, observer)
        return synthesise(setup, settings, load, out, count, observer)


def describe_variants(made: dict[str, Any]) -> str:
    """What `synth` wrote, and what it threw away."""
    kinds = ", ".join(f"{count} {kind}" for kind, count in made["by_kind"].items())
    wrote = (
        f"Wrote {made['accepted']} variants of {made['seeds']} tasks to {made['file']}: {kinds}."
    )
    return "\n".join([wrote, *describe_yield(made), *made["warnings"]])
