"""The methods that a configuration can name. To add a built-in one, add its table and its class."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Self, cast

from pydantic import Field, SerializeAsAny, field_validator, model_validator

from sparring.config.files import Layer, load_config, read_toml
from sparring.config.schema import Config
from sparring.config.stages import SftSettings
from sparring.errors import InputError
from sparring.launch.in_place import refuse_what_needs_the_tools
from sparring.methods.curriculum.boundary import BoundarySampling
from sparring.methods.curriculum.forecast import forecast
from sparring.methods.curriculum.method import Curriculum
from sparring.methods.curriculum.settings import CurriculumSettings
from sparring.methods.curriculum.synthesizer import describe_yield
from sparring.methods.env_tuning.method import EnvTuning
from sparring.methods.env_tuning.settings import EnvTuningSettings
from sparring.methods.experts.method import Continuations, Experts
from sparring.methods.experts.settings import ContinuationSettings, ExpertSettings
from sparring.methods.ppo.method import Ppo
from sparring.methods.ppo.settings import PpoSettings
from sparring.methods.practice.distillation import Distillation
from sparring.methods.practice.recovery import Recovery
from sparring.methods.practice.self_imitation import SelfImitation
from sparring.methods.practice.settings import (
    DistillationSettings,
    RecoverySettings,
    SelfImitationSettings,
)
from sparring.methods.skills.advisor import SkillRetriever
from sparring.methods.skills.files import BANK_FILE, bank_of
from sparring.methods.skills.lessons import Lessons
from sparring.methods.skills.method import SkillTrainer
from sparring.methods.skills.settings import LessonSettings, SkillSettings
from sparring.prepare.models import weights_of
from sparring.prepare.setup import Setup
from sparring.runs.folder import RunFolder
from sparring.settings import (
    ABLATION,
    AFTER_SFT,
    IN_SFT,
    Code,
    Settings,
    entries,
    pluggable,
    setting,
    traits_of,
    with_values,
)
from sparring.training.advisor import Advisor
from sparring.training.method import Method
from sparring.types import Group
from sparring.usercode import load_plugin

# In a step, later methods wrap the rollouts of earlier ones. The user's own come last.
METHODS: dict[str, type[Method]] = {
    "skills": SkillTrainer,
    "curriculum": Curriculum,
    "env_tuning": EnvTuning,
    "continuation": Continuations,
    "experts": Experts,
    "recovery": Recovery,
    "distillation": Distillation,
    "self_imitation": SelfImitation,
    "ppo": Ppo,
}


class PluginSettings(Settings):
    """A method of [your own](extending.md#a-method), with its options."""

    model_config = {"extra": "ignore"}  # so that a missing `kind` is the fault that is named

    kind: Code
    """Its class, as `"file.py:Class"`."""

    @classmethod
    def schema_for(cls, table: dict[str, Any]) -> type[Settings]:
        kind = table.get("kind")
        return _with_kind(plugin_class(kind).Options) if isinstance(kind, str) else cls


class FullSftSettings(LessonSettings, SftSettings):
    """The supervised warm start."""


_Plugin = Annotated[SerializeAsAny[PluginSettings], pluggable(PluginSettings)]


class FullConfig(Config):
    """A configuration with the methods' tables. Each method is on if its table is present."""

    sft: FullSftSettings | None = None
    experts: ExpertSettings | None = setting(None, AFTER_SFT)
    continuation: ContinuationSettings | None = setting(None, AFTER_SFT)
    self_imitation: SelfImitationSettings | None = setting(None, AFTER_SFT)
    recovery: RecoverySettings | None = setting(None, AFTER_SFT)
    distillation: DistillationSettings | None = setting(None, AFTER_SFT)
    curriculum: CurriculumSettings | None = setting(None, AFTER_SFT)
    env_tuning: EnvTuningSettings | None = setting(None, AFTER_SFT | ABLATION)
    ppo: PpoSettings | None = setting(None, AFTER_SFT | ABLATION)
    skills: SkillSettings | None = None
    methods: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")], _Plugin] = {}

    @property
    def lead_in_steps(self) -> int:
        return (self.experts and self.experts.steps) or 0

    @property
    def asks_for_rl(self) -> bool:
        chosen = (getattr(self, name) for name in METHODS if name != "experts")  # init writes that
        return super().asks_for_rl or any((*chosen, self.methods, self.lead_in_steps))

    def for_playing(self) -> Self:
        """A copy that trains nothing. A bank of skills is still used."""
        skills = self.skills and with_values(self.skills, {"frozen": True})
        off = dict.fromkeys(("sft", "dpo", *METHODS))
        return with_values(self, off | {"methods": {}, "skills": skills})

    def for_warm_start(self) -> Self:
        """A copy without what matters only later, so that runs which agree on the rest share it."""
        fields = type(self).model_fields.items()
        later = {name: field.default for name, field in fields if AFTER_SFT in traits_of(field)}
        later |= {entry.key: entry.value for entry in entries(self) if IN_SFT in entry.traits}
        if skills := self.skills:  # until RL, they are only retrieved
            reading = SkillSettings(frozen=True, bank=skills.bank, **skills.retrieval)
            later["skills"] = reading if bank_of(weights_of(self.model), skills.bank) else None
        return with_values(self, later | {"train.steps": 0, "train.patience": 0})

    def warnings(self) -> Iterator[str]:
        """Methods that are on, but would never run."""
        for name in ("curriculum", "env_tuning", "continuation"):
            if getattr(self, name) and 0 < self.train.steps <= self.lead_in_steps:
                yield (
                    f"[{name}] begins after the experts' steps, which take up the whole run. "
                    "Raise 'train.steps' above 'experts.steps'."
                )

    @field_validator("methods", mode="before")
    @classmethod
    def _drop_those_turned_off(cls, tables: Any) -> Any:
        is_table = isinstance(tables, dict)
        return (
            {name: one for name, one in tables.items() if one is not False} if is_table else tables
        )

    @model_validator(mode="after")
    def _refuse_rivals(self) -> Self:
        if self.curriculum and self.env_tuning:
            raise ValueError("[env_tuning] keeps the tasks fixed. Set curriculum=false.")
        if self.env.kind == "agent":
            refuse_what_needs_the_tools(self)
        return self


def read_config(
    source: Path | Mapping[str, Any],
    overrides: Mapping[str, Any],
    *more: Layer,
    user_code: bool = True,
) -> FullConfig:
    """Settings from a file or a mapping, with dotted `overrides` on top.

    Paths in a file are relative to the file, and the others to the working directory.
    """
    config = load_config(FullConfig, source, [(overrides, Path.cwd()), *more], user_code=user_code)
    lessons = {"sft.lessons": config.sft.lessons_for(config.skills)} if config.sft else {}
    return with_values(config, lessons)


def read_result(
    run: RunFolder, overrides: Mapping[str, Any], *, user_code: bool = True
) -> FullConfig:
    """A run's settings, with what it has learnt in place of the model and bank it began with."""
    learnt: dict[str, Any] = {"model": str(run.path.absolute())}
    learnt |= {"skills.bank": None} if "skills" in read_toml(run.config_file) else {}
    return read_config(run.config_file, {**learnt, **overrides}, user_code=user_code)


def make_methods(setup: Setup) -> list[Method]:
    """An object for each method that the configuration turns on."""
    config = cast(FullConfig, setup.config)
    kinds = METHODS | ({"curriculum": BoundarySampling} if setup.provider.in_place else {})
    methods = [kind(n, table, setup) for n, kind in kinds.items() if (table := getattr(config, n))]
    methods += [Lessons("lessons", config.sft, setup)] if config.sft and config.sft.lessons else []
    return methods + [plugin_class(t.kind)(name, t, setup) for name, t in config.methods.items()]


def make_advisor(config: Config, weights: str | None, *, own_bank: bool = False) -> Advisor:
    """What gives a model its tips. With `own_bank`, `skills.bank` gives way to the model's own."""
    if not (skills := cast(FullConfig, config).skills):
        return Advisor()
    return SkillRetriever(skills, bank_of(weights, None if own_bank else skills.bank))


def assess_tasks(setup: Setup, groups: Sequence[Group]) -> dict[str, Any]:
    """What a probe's groups say about the tasks, and about methods that may be off."""
    return forecast(
        setup, cast(FullConfig, setup.config).curriculum or CurriculumSettings(), groups
    )


def describe_methods(summary: Mapping[str, Any], model: Path) -> Iterator[str]:
    """Lines about what the built-in methods did in a finished run."""
    if (made := summary.get("curriculum")) and summary["steps"]:
        retired = sum(made["retired"].values())
        yield f"The curriculum added {made['injected']} variants and retired {retired}."
        yield from describe_yield(made)
    if "skills" in summary:
        yield f"It kept {summary['skills']} skills. Read or edit them in {model / BANK_FILE}"


def plugin_class(kind: str) -> type[Method]:
    """Load the class that a `[methods.NAME]` table names."""
    named = load_plugin(kind, "methods")
    if not (isinstance(named, type) and issubclass(named, Method)):
        raise InputError(
            f"'{kind}' is no subclass of sparring.Method. Name one as 'file.py:Class'."
        )
    if not any(
        callable(vars(Method).get(n))
        for one in named.mro()[:-2]
        for n in vars(one)
        if n != "Options"
    ):
        raise InputError(f"{named.__name__} defines no hook of sparring.Method. Check their names.")
    return named


@cache
def _with_kind(options: type[Settings]) -> type[Settings]:
    body = {"__module__": __name__, "model_config": {"extra": "forbid"}}
    return type("PluginSettings", (PluginSettings, options), body)
