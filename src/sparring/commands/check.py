"""What `sparring check` reports about a run that is ready to start."""

from typing import Any

from sparring.cluster.plan import estimate_cluster
from sparring.commands.outlook import outlook
from sparring.commands.probe import advice, probe
from sparring.engine.allocator import reused_memory
from sparring.engine.estimate import estimate_memory
from sparring.envs.settings import SPLITS
from sparring.launch.loading import load_on_backend
from sparring.launch.planning import with_rates
from sparring.launch.registry import make_methods
from sparring.launch.workload import predict_seconds
from sparring.prepare.setup import Setup
from sparring.progress import Observer
from sparring.training.stages import Stages


def check_run(setup: Setup, weights: str, observer: Observer, *, probing: bool) -> dict[str, Any]:
    """Counts, estimates and warnings, and with `probing` the findings of a rehearsal."""
    setup = with_rates(setup, weights) if probing else setup
    config, stages, aside = setup.config, Stages(setup, make_methods(setup)), len(setup.set_aside)
    found: dict[str, Any] = {name: len(setup.splits.get(name, [])) for name in SPLITS}
    found["tasks"] += aside
    found["validation_tasks"] -= aside
    found |= {
        "set_aside": aside,
        "tools": sorted(tool.name for tool in setup.tools),
        "call_format": setup.template.call_format.name,
        "trajectories": len(stages.warm_start.trajectories) if stages.warm_start else 0,
        "rejected": [
            why for one in (stages.warm_start, stages.preferences) if one for why in one.rejected
        ],
        "pairs": len(stages.preferences.pairs) if stages.preferences else 0,
        **estimate_memory(weights, config.engine),
        "sft_steps": config.sft.steps if config.sft else 0,
        "steps": config.train.steps,
        "seconds": predict_seconds(setup, weights),
        "outlook": outlook(setup, weights),
        "warnings": list(setup.warnings),
    }
    if config.cluster:
        found["cluster"] = estimate_cluster(weights, config, config.cluster)
    if probing:
        with reused_memory():
            found["probe"] = probe(load_on_backend(setup, weights, observer), stages, observer)
        found["warnings"] += advice(found["probe"], setup)
    elif setup.grader.ranking:
        found["warnings"].append("The judge is untested. --probe compares it with known outcomes.")
    return found
