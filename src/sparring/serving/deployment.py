"""A model to be served: a run, an exported folder or a hub id, with the settings it needs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sparring.chat.template import ChatTemplate
from sparring.engine.requests import Sampler
from sparring.engine.settings import EngineSettings
from sparring.rollout.settings import RolloutSettings
from sparring.runs.files import read_json
from sparring.runs.folder import RunFolder
from sparring.training.config_files import read_config
from sparring.training.setup import fitted_limits, load_sampler, load_template, weights_of

SETTINGS_FILE = "sparring.json"  # in an exported folder


@dataclass(frozen=True)
class Deployment:
    """Everything but the weights, which are loaded last."""

    name: str
    weights: str
    template: ChatTemplate
    limits: RolloutSettings
    engine: EngineSettings
    redacted: Sequence[str]

    def load_sampler(self, note: Callable[[str], None]) -> Sampler:
        """The model, as evaluation runs it."""
        return load_sampler(self.weights, self.engine, note)


def find_deployment(source: str, overrides: Mapping[str, Any]) -> Deployment:
    """None of the user's code is loaded: the caller of a server runs its own tools."""
    path = Path(source)
    if RunFolder(path).exists:
        config = read_config(RunFolder(path).config_file, {"model": source, **overrides})
    else:
        stored = read_json(path / SETTINGS_FILE) if (path / SETTINGS_FILE).is_file() else {}
        env = stored.get("env", {}) | {"tasks": "unused"}
        config = read_config(stored | {"model": source, "env": env}, overrides)
    weights = weights_of(config.model)
    return Deployment(
        path.resolve().name if path.is_dir() else source,
        weights,
        load_template(weights, config.chat)[1],
        fitted_limits(weights, config.rollout),
        config.engine,
        config.env.redact,
    )
