"""The whole configuration: one table for each component."""

from typing import Literal

from pydantic import Field, field_validator

from sparring.chat.settings import ChatSettings
from sparring.engine.settings import EngineSettings
from sparring.envs.settings import EnvSettings
from sparring.evaluation.settings import EvalSettings
from sparring.methods.guidance.settings import ExpertSettings
from sparring.objectives.settings import GrpoSettings
from sparring.rewards.settings import RewardSettings
from sparring.rollout.settings import RolloutSettings
from sparring.training.settings import SftSettings, TrainSettings
from sparring.validation import Checked


class Config(Checked):
    """Resolved settings, in which every path is absolute."""

    format_version: Literal[1] = 1
    model: str = Field(default="HuggingFaceTB/SmolLM2-135M-Instruct", min_length=1)
    seed: int = 0
    env: EnvSettings
    chat: ChatSettings = ChatSettings()
    rollout: RolloutSettings = RolloutSettings()
    reward: RewardSettings = RewardSettings()
    sft: SftSettings | None = None
    train: TrainSettings = TrainSettings()
    grpo: GrpoSettings = GrpoSettings()
    experts: ExpertSettings | None = None
    eval: EvalSettings = EvalSettings()
    engine: EngineSettings = EngineSettings()

    @field_validator("sft", "experts", mode="before")
    @classmethod
    def _accept_a_switch(cls, table: object) -> object:
        return ({} if table else None) if isinstance(table, bool) else table
