"""The `[reward]` and `[judge]` tables."""

from pydantic import Field

from sparring.remote.settings import Endpoint
from sparring.validation import Checked

FUNCTION_FROM_PYTHON = "python"  # the stored kind of a reward that was passed as an object


class RewardSettings(Checked):
    """What the optimiser maximises. `success` does not depend on it."""

    kind: str = "progress"
    partial_credit: bool = True
    timeout: float = Field(default=60.0, gt=0)


class JudgeSettings(Endpoint):
    """The model that decides whether criteria are met. `rubric` adds some to every turn."""

    rubric: list[str] = []
