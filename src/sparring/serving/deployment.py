"""A model to be served: a run, an exported folder or a hub id, with the settings it needs."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sparring.chat.template import ChatTemplate
from sparring.chat.tips import Query
from sparring.engine.requests import Sampler
from sparring.engine.settings import EngineSettings
from sparring.launch.registry import make_advisor, read_config, read_result
from sparring.prepare.models import fitted_limits, load_frozen, load_template, weights_of
from sparring.rollout.settings import RolloutSettings
from sparring.runs.files import read_json
from sparring.runs.folder import RunFolder
from sparring.runs.migrations import migrated
from sparring.serving.advice import Tips, no_tips, tips_from
from sparring.training.advisor import Advisor

SETTINGS_FILE = "sparring.json"  # in an exported folder


@dataclass(frozen=True)
class Deployment:
    """A model's name, template, limits and tips. Its weights wait for `load`."""

    name: str
    weights: str
    template: ChatTemplate
    limits: RolloutSettings
    engine: EngineSettings
    redacted: Sequence[str]
    advisor: Advisor = field(default_factory=Advisor)

    @property
    def writes_actions(self) -> bool:
        """Whether its replies are plain text actions, and not tool calls."""
        return self.template.call_format.name == "plain"

    @property
    def facts(self) -> dict[str, Any]:
        """The settings and weights that its greedy replies depend on."""
        template = self.template
        return {
            "model": _identity(self.weights),
            "precision": self.engine.precision,
            "call_format": template.call_format.name,
            "system": template.system,
            "history": template.history,
            **({} if template.brief_tools else {"tools": "described"}),
            **({} if "thinking" not in template.options else {"thinking": False}),
            **self.advisor.facts,
        } | self.limits.model_dump(include={"max_reply_tokens", "max_context_tokens"})

    @property
    def fingerprint(self) -> str:
        """A hash of `facts`, so that a client notices another model under the same name."""
        facts = self.facts | {"constrain": self.template.constrains}
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:12]

    def load(self, note: Callable[[str], None]) -> tuple[Sampler, Tips]:
        """Load the model and its tips, as evaluation runs them."""
        engine = load_frozen(self.weights, self.engine, note)
        engine.tune_for_serving()
        if not self.advisor.has_tips:
            return engine.sampler, no_tips
        self.advisor.use_policy(self.template, engine.learner.score)
        self.advisor.tips([Query("")])  # loads what it needs, or fails, before any request
        lock = engine.sampler.model_in_use
        return engine.sampler, tips_from(self.advisor, lock, has_opening=self.writes_actions)


def find_deployment(source: str, overrides: Mapping[str, Any]) -> Deployment:
    """Read a run, an exported folder or a hub id, without loading any of the user's code."""
    path = Path(source)
    if RunFolder(path).exists:
        config = read_result(RunFolder(path), overrides, user_code=False)
    else:
        file = path / SETTINGS_FILE
        stored = migrated(read_json(file)) if file.is_file() else {}
        env = stored.get("env", {}) | {"tasks": "unused"}
        config = read_config(stored | {"model": source, "env": env}, overrides, user_code=False)
    weights = weights_of(config.model)
    return Deployment(
        path.resolve().name if path.is_dir() else source,
        weights,
        load_template(weights, config.chat)[1],
        fitted_limits(weights, config.rollout),
        config.engine,
        config.env.redact,
        make_advisor(config, weights),
    )


def _identity(weights: str) -> str:
    """A hub id, or a sample of a folder's weights, which holds wherever the folder is moved."""
    if not Path(weights).is_dir():
        return weights
    digest = hashlib.sha256()
    for path in sorted(Path(weights).glob("*model*.safetensors")):
        with path.open("rb") as file:
            for _ in range(64):
                digest.update(file.read(4096))
                file.seek(path.stat().st_size // 64, os.SEEK_CUR)
    return f"weights {digest.hexdigest()[:16]}"
