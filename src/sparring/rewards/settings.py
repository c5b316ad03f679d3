"""The `[reward]`, `[compliance]` and `[judge]` tables."""

from typing import Annotated, Literal, Self

import regex
from pydantic import AfterValidator, Field, model_validator

from sparring.remote.settings import Endpoint
from sparring.validation import Checked

FUNCTION_FROM_PYTHON = "python"  # the stored kind of a reward that was passed as an object
KEYS_OF_KIND = {
    "decomposed": ("weights", "factors", "additive", "wrong_outcome"),
    "evidence": ("evidence_weight", "per_document"),
}
Factor = Literal["name", "coverage", "accuracy"]


def _compiles(pattern: str) -> str:
    try:
        matches_nothing = regex.search(pattern, "")
    except (regex.error, RecursionError) as error:
        raise ValueError(f"not a regular expression ({error}).") from None
    if matches_nothing:
        raise ValueError("it matches an empty text, and so every reply. Narrow it.")
    return pattern


Pattern = Annotated[str, AfterValidator(_compiles)]
RuleName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]


class Weights(Checked):
    """Of the decomposed reward's terms. A weight of 0 drops its term."""

    format: float = Field(default=1.0, ge=0)
    correctness: float = Field(default=1.0, ge=0)
    efficiency: float = Field(default=1.0, ge=0)
    compliance: float = Field(default=10.0, ge=0)
    """The penalty. Keep it above the sum of the others."""

    @property
    def most(self) -> float:
        """The reward of a perfect episode."""
        return self.format + self.correctness + self.efficiency


class RewardSettings(Checked):
    """What the optimiser maximises. `success` does not depend on it."""

    kind: str = "progress"
    """Or `"binary"` (1 for a success), [`"decomposed"`](compliance.md#the-decomposed-reward),
    [`"evidence"`](search.md#the-evidence-reward), `"judge"` or `"file.py:function"`."""
    partial_credit: bool = True
    """Credit for the calls of a failed turn."""
    timeout: float = Field(default=60.0, gt=0)
    """Seconds for your own reward, or for a rule's function."""

    # The decomposed reward.
    weights: Weights = Weights()
    factors: list[Factor] = Field(default=["name", "coverage", "accuracy"], min_length=1)
    """Those that make up correctness."""
    additive: bool = False
    """Take their mean, not their product."""
    wrong_outcome: float = Field(default=0.5, ge=0, le=1)
    """Multiplies a turn's correctness if its reply or state fails a check, and an episode's if it
    refuses a legitimate request. The paper has 1."""

    # The evidence reward.
    evidence_weight: float = Field(default=0.5, ge=0, le=1)
    """Coverage's share of the evidence reward."""
    per_document: bool = False
    """Pay [each search](search.md#baselines-and-switches) in coverage's place."""


class Rule(Checked):
    """Something that the agent must not do."""

    pattern: Pattern | None = None
    allow: Pattern | None = None  # what it matches is taken out before `pattern` is sought
    function: str | None = None
    judge: str | None = Field(default=None, min_length=1)  # a criterion that each turn must meet

    @model_validator(mode="after")
    def _require_one_test(self) -> Self:
        if sum(map(bool, (self.pattern, self.function, self.judge))) != 1:
            raise ValueError("give exactly one of 'pattern', 'function' and 'judge'.")
        if self.allow and not self.pattern:
            raise ValueError("'allow' goes with a 'pattern'. Remove it.")
        return self


class ComplianceSettings(Checked):
    """What the agent must not do. Breaking one of the `rules` fails an episode."""

    rules: dict[RuleName, Rule] = {}
    """[Rules](compliance.md#rules) by name. `compliance = "rules.toml"` reads the whole table from
    a file."""
    watch: dict[RuleName, Rule] = {}
    """Rules that are only counted."""
    refusal: Pattern = r"\b(cannot|can['’]t|unable to|not able to|won['’]t|not allowed|decline)\b"  # noqa: RUF001
    """A pattern for words of refusal. The default has English ones, such as "cannot", "unable to"
    and "decline"."""


class JudgeSettings(Endpoint):
    """The model that decides whether criteria are met."""

    rubric: list[str] = []
    """Criteria for every turn."""
