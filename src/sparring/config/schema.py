"""The tables that every run has. `launch/registry.py` adds those of the methods."""

from typing import Annotated, Literal

from pydantic import SerializeAsAny, ValidationInfo, field_validator

from sparring.addresses import is_url, plain_url
from sparring.chat.settings import ChatSettings
from sparring.config.cluster import ClusterSettings
from sparring.config.stages import DpoSettings, LogSettings, SftSettings, TrainSettings
from sparring.engine.settings import EngineSettings
from sparring.envs.settings import EnvSettings
from sparring.evaluation.settings import EvalSettings
from sparring.objectives.settings import GrpoSettings
from sparring.remote.settings import Access
from sparring.rewards.settings import ComplianceSettings, JudgeSettings, RewardSettings
from sparring.rollout.settings import RolloutSettings, UserSettings
from sparring.settings import AFTER_SFT, COMMON, RESUMABLE, ModelName, Settings, pluggable, setting


class Config(Settings):
    """Resolved settings, in which every path is absolute."""

    format_version: Literal[1] = 1
    """The version of this format."""
    model: ModelName = setting("HuggingFaceTB/SmolLM2-135M-Instruct", COMMON)
    """A hub id, a folder or an earlier run, with safetensors weights and a chat template. `eval`
    and `chat` also take an OpenAI-compatible URL."""
    seed: int = setting(0, COMMON)
    """Every random draw derives from it."""
    minutes: float = setting(14.0, COMMON | RESUMABLE, gt=0)
    """On a CPU, fitted steps are cut to about this much training. Scoring comes on top."""
    env: Annotated[SerializeAsAny[EnvSettings], pluggable(EnvSettings)]
    chat: ChatSettings = ChatSettings()
    rollout: RolloutSettings = RolloutSettings()
    reward: RewardSettings = RewardSettings()
    compliance: ComplianceSettings | None = None
    sft: SftSettings | None = None
    train: TrainSettings = setting(TrainSettings(), AFTER_SFT)
    grpo: GrpoSettings = setting(GrpoSettings(), AFTER_SFT)
    dpo: DpoSettings | None = setting(None, AFTER_SFT)
    eval: EvalSettings = EvalSettings()
    engine: EngineSettings = EngineSettings()
    cluster: ClusterSettings | None = setting(None, RESUMABLE)
    judge: JudgeSettings | None = None
    user: UserSettings | None = None
    remote: Access = Access()
    log: LogSettings = setting(LogSettings(), RESUMABLE | AFTER_SFT)

    @property
    def asks_for_rl(self) -> bool:
        """Whether the user has chosen something that only RL uses."""
        return self.train.steps > 0 and "steps" in self.train.model_fields_set

    @property
    def lead_in_steps(self) -> int:
        """How many of RL's first steps a method claims as a phase of its own."""
        return 0

    @property
    def reference_step(self) -> int | None:
        """The step whose weights the KL penalty holds the policy to, if there is a penalty."""
        return self.lead_in_steps if self.grpo.beta else None

    @field_validator("model")
    @classmethod
    def _hold_no_secret(cls, model: str) -> str:
        return plain_url(model) if is_url(model) else model

    @field_validator("*", mode="before")
    @classmethod
    def _accept_a_switch(cls, table: object, info: ValidationInfo) -> object:
        is_optional = cls.model_fields[info.field_name or ""].default is None
        return ({} if table else None) if is_optional and isinstance(table, bool) else table
