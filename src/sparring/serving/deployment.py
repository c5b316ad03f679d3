"""A model to be served: a run, an exported folder or a hub id, with the settings it needs."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sparring.chat.template import ChatTemplate
from sparring.engine.requests import Sampler
from sparring.engine.settings import EngineSettings
from sparring.methods.skills.files import bank_of
from sparring.methods.skills.prompts import Query
from sparring.methods.skills.settings import RETRIEVAL, SkillSettings
from sparring.methods.skills.skill import Skill
from sparring.rollout.settings import RolloutSettings
from sparring.runs.files import read_json
from sparring.runs.folder import RunFolder
from sparring.runs.migrations import migrated
from sparring.serving.advice import Tips, no_tips, tips_from
from sparring.training.adviser import Adviser
from sparring.training.config_files import read_config, read_result
from sparring.training.models import fitted_limits, load_frozen, load_template, weights_of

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
    retrieval: SkillSettings | None = None
    skills: Sequence[Skill] = ()

    @property
    def is_game(self) -> bool:
        """Whether its replies are a game's actions."""
        return self.template.call_format.name == "plain"

    @property
    def facts(self) -> dict[str, Any]:
        """What its greedy replies depend on."""
        template, retrieval = self.template, self.skills and self.retrieval
        return {
            "model": _identity(self.weights),
            "precision": self.engine.precision,
            "call_format": template.call_format.name,
            "system": template.system,
            "history": template.history,
            **({} if template.brief_tools else {"tools": "described"}),
            **({} if "thinking" not in template.options else {"thinking": False}),
            "skills": [skill.digest for skill in self.skills],
            "retrieval": retrieval.model_dump(include=RETRIEVAL) if retrieval else None,
        } | self.limits.model_dump(include={"max_reply_tokens", "max_context_tokens"})

    @property
    def fingerprint(self) -> str:
        """Tells a client that another model is now served under the same name."""
        return hashlib.sha256(json.dumps(self.facts).encode()).hexdigest()[:12]

    def load(self, note: Callable[[str], None]) -> tuple[Sampler, Tips]:
        """The model and its skills, as evaluation runs them."""
        engine = load_frozen(self.weights, self.engine, note)
        if not (self.retrieval and self.skills):
            return engine.sampler, no_tips
        adviser = Adviser(self.retrieval, self.skills, (self.template, engine.learner.score))
        adviser.tips([Query("")])  # loads the embedder, or fails, before any request
        return engine.sampler, tips_from(adviser, engine.sampler.model_in_use, is_game=self.is_game)


def find_deployment(source: str, overrides: Mapping[str, Any]) -> Deployment:
    """None of the user's code is loaded: the caller of a server runs its own tools."""
    path = Path(source)
    if RunFolder(path).exists:
        config = read_result(RunFolder(path), overrides)
    else:
        stored = (
            migrated(read_json(path / SETTINGS_FILE)) if (path / SETTINGS_FILE).is_file() else {}
        )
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
        config.skills,
        bank_of(weights, config.skills.bank) if config.skills else (),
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
