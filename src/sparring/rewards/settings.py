"""The `[reward]`, `[compliance]` and `[judge]` tables."""

from typing import Annotated, Literal, Self, get_args

import regex
from pydantic import AfterValidator, Field, model_validator

from sparring.remote.settings import Helper
from sparring.settings import ABLATION, COMMON, RESUMABLE, Code, Settings, setting

FUNCTION_FROM_PYTHON = "python"  # the stored kind of a reward that was passed as an object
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


class Weights(Settings):
    """The weights of the decomposed reward's terms."""

    format: float = Field(default=1.0, ge=0)
    """For calls that can be read."""
    correctness: float = Field(default=1.0, ge=0)
    """For the right calls."""
    efficiency: float = Field(default=1.0, ge=0)
    """For making no extra calls."""
    compliance: float = Field(default=10.0, ge=0)
    """The penalty for a broken rule. Keep it above the others' sum."""

    @property
    def most(self) -> float:
        """The reward of a perfect episode."""
        return self.format + self.correctness + self.efficiency


class RewardSettings(Settings):
    """What training maximises. `success` does not depend on it."""

    kind: Code = setting("progress", COMMON)
    """`"progress"`, `"binary"`, `"decomposed"`, `"evidence"`, `"judge"`, `"ranking"` or
    `"file.py:name"`; see [Rewards](rewards.md)."""
    partial_credit: bool = True
    """Credit the right calls of a failed turn."""
    timeout: float = setting(60.0, RESUMABLE, gt=0)
    """Seconds for your own reward or rule."""
    weights: Weights = setting(Weights(), purpose="decomposed")
    factors: list[Factor] = setting(list(get_args(Factor)), ABLATION, "decomposed", min_length=1)
    """The factors of the decomposed reward's correctness."""
    additive: bool = setting(False, ABLATION, "decomposed")
    """Average those factors instead of multiplying them."""
    wrong_outcome: float = setting(0.5, ABLATION, "decomposed", ge=0, le=1)
    """Scales correctness after a wrong reply or state, or a needless refusal. The paper has 1."""
    evidence_weight: float = setting(0.5, purpose="evidence", ge=0, le=1)
    """Coverage's share of the evidence reward."""
    per_document: bool = setting(False, ABLATION, "evidence")
    """Reward each search for new evidence, instead of overall coverage."""


class Rule(Settings):
    """Something that the agent must not do."""

    pattern: Pattern | None = None
    """A regular expression that no reply may match."""
    allow: Pattern | None = None
    """Text to take out before `pattern` is sought."""
    function: Code | None = None
    """`"file.py:function"`, true of an episode that breaks the rule."""
    judge: str | None = Field(default=None, min_length=1)
    """A criterion that every turn must meet."""

    @model_validator(mode="after")
    def _require_one_test(self) -> Self:
        if sum(map(bool, (self.pattern, self.function, self.judge))) != 1:
            raise ValueError("give exactly one of 'pattern', 'function' and 'judge'.")
        if self.allow and not self.pattern:
            raise ValueError("'allow' goes with a 'pattern'. Remove it.")
        return self


class ComplianceSettings(Settings):
    """What the agent must not do. Breaking one of the `rules` fails an episode."""

    rules: dict[RuleName, Rule] = {}
    """Rules by name. `compliance = "rules.toml"` reads the table from a file."""
    watch: dict[RuleName, Rule] = {}
    """Rules of the same form that are only counted."""
    refusal: Pattern = r"\b(cannot|can['’]t|unable to|not able to|won['’]t|not allowed|decline)\b"  # noqa: RUF001
    """A pattern for words of refusal; by default English ones."""


class JudgeSettings(Helper):
    """The model that decides whether criteria are met, or ranks episodes."""

    rubric: list[str] = []
    """Criteria for every turn, which count for the reward alone."""
