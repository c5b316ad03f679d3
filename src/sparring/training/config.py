"""The whole configuration: one table for each component."""

from typing import Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from sparring.addresses import is_url, plain_url
from sparring.chat.settings import ChatSettings
from sparring.cluster.settings import ClusterSettings
from sparring.engine.settings import EngineSettings
from sparring.envs.games.settings import USUAL_ACTIONS
from sparring.envs.settings import EnvSettings
from sparring.evaluation.settings import EvalSettings
from sparring.methods.curriculum.settings import CurriculumSettings, EnvTuningSettings
from sparring.methods.guidance.settings import ContinuationSettings, ExpertSettings
from sparring.methods.skills.settings import SkillSettings
from sparring.objectives.settings import GrpoSettings
from sparring.remote.settings import Access
from sparring.rewards.settings import ComplianceSettings, JudgeSettings, RewardSettings
from sparring.rollout.settings import RolloutSettings, UserSettings
from sparring.training.settings import DpoSettings, LogSettings, SftSettings, TrainSettings
from sparring.validation import Checked

# Each is on if present.
TRAINING_TABLES = ("sft", "dpo", "curriculum", "env_tuning", "experts", "continuation")


class Config(Checked):
    """Resolved settings, in which every path is absolute."""

    format_version: Literal[1] = 1
    """The version of this format."""
    model: str = Field(default="HuggingFaceTB/SmolLM2-135M-Instruct", min_length=1)
    """A hub id, a folder or an earlier run. It needs safetensors weights and a chat template.
    `eval` and `chat` also take an OpenAI-compatible URL."""
    seed: int = 0
    """Every random draw derives from it."""
    env: EnvSettings
    chat: ChatSettings = Field(default=ChatSettings(), validate_default=True)
    rollout: RolloutSettings = Field(default=RolloutSettings(), validate_default=True)
    reward: RewardSettings = RewardSettings()
    compliance: ComplianceSettings | None = None
    sft: SftSettings | None = None
    train: TrainSettings = TrainSettings()
    grpo: GrpoSettings = GrpoSettings()
    dpo: DpoSettings | None = None
    curriculum: CurriculumSettings | None = None
    env_tuning: EnvTuningSettings | None = None
    skills: SkillSettings | None = None
    experts: ExpertSettings | None = None
    continuation: ContinuationSettings | None = None
    eval: EvalSettings = EvalSettings()
    engine: EngineSettings = EngineSettings()
    cluster: ClusterSettings | None = None
    judge: JudgeSettings | None = None
    user: UserSettings | None = None
    remote: Access = Access()
    log: LogSettings = LogSettings()

    @property
    def expert_steps(self) -> int:
        """How many of RL's steps are the experts' own phase."""
        return (self.experts and self.experts.steps) or 0

    @property
    def reference_step(self) -> int | None:
        """The step whose weights the KL penalty holds the policy to, if there is a penalty."""
        return self.expert_steps if self.grpo.beta else None

    @field_validator("chat")
    @classmethod
    def _let_games_be_plain(cls, chat: ChatSettings, info: ValidationInfo) -> ChatSettings:
        is_game = "env" in info.data and info.data["env"].is_game
        return (
            chat.model_copy(update={"format": "plain"})
            if is_game and chat.format == "auto"
            else chat
        )

    @field_validator("rollout")
    @classmethod
    def _let_games_be_long(cls, limits: RolloutSettings, info: ValidationInfo) -> RolloutSettings:
        usual = "env" in info.data and USUAL_ACTIONS.get(info.data["env"].kind)
        if not usual or "max_replies_per_turn" in limits.model_fields_set:
            return limits
        return limits.model_copy(update={"max_replies_per_turn": usual})

    @field_validator("model")
    @classmethod
    def _hold_no_secret(cls, model: str) -> str:
        return plain_url(model) if is_url(model) else model

    @field_validator(
        *TRAINING_TABLES, "skills", "cluster", "compliance", "judge", "user", mode="before"
    )
    @classmethod
    def _accept_a_switch(cls, table: object) -> object:
        return ({} if table else None) if isinstance(table, bool) else table

    @model_validator(mode="after")
    def _refuse_rivals(self) -> Self:
        if self.curriculum and self.env_tuning:
            raise ValueError("[env_tuning] keeps the tasks fixed. Set curriculum=false.")
        return self
