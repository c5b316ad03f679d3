"""The `[env_tuning]` table."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from sparring.settings import Settings

_Share = Annotated[float, Field(ge=0, le=1)]


class EnvTuningSettings(Settings):
    """RODS's baseline, in four stages."""

    stage_ends: tuple[_Share, _Share, _Share] = (0.1, 0.4, 0.7)
    """The shares of the steps at which the first three stages end."""

    @model_validator(mode="after")
    def _require_order(self) -> Self:
        if list(self.stage_ends) != sorted(self.stage_ends):
            raise ValueError("list 'stage_ends' from the smallest up.")
        return self
