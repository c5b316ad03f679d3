"""A skill: its words, and its record."""

import hashlib
import re
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field

from sparring.chat.calls import without_reasoning
from sparring.methods.skills.utility import Evidence
from sparring.validation import StrictModel

MOST_CHARACTERS = 600  # in each of a skill's three lines
_LINE = re.compile(r"^[\W\d_]*(title|when|do)[*_ ]*:[*_ ]*(.*\S)", re.IGNORECASE | re.MULTILINE)
_Line = Annotated[
    str,
    Field(min_length=1, max_length=MOST_CHARACTERS),
    BeforeValidator(lambda text: " ".join(text.split()) if isinstance(text, str) else text),
]


class Words(StrictModel):
    """What a skill says."""

    title: _Line
    when: _Line
    principle: _Line

    @property
    def written(self) -> str:
        """As its writer writes it, and as the policy scores it."""
        return f"Title: {self.title}\nWhen: {self.when}\nDo: {self.principle}"

    @property
    def tip(self) -> str:
        """As the agent is shown it."""
        return f"{self.title.rstrip('.')}. When: {self.when.rstrip('.')}. Do: {self.principle}"

    @property
    def digest(self) -> str:
        """A name that the same words always get, whatever their case and punctuation."""
        words = re.findall(r"\w+|[<>=+-]", self.written.casefold())
        return hashlib.sha256(" ".join(words).encode()).hexdigest()[:8]


class Skill(Words):
    """An entry of a bank. One that was never tested has no `tasks`."""

    id: str = ""
    status: Literal["kept", "candidate", "on_trial"] = "kept"
    utility: float = Field(default=0.0, ge=-1, le=1)
    error: float = Field(default=0.0, ge=0)
    tasks: int = Field(default=0, ge=0)
    units: int = Field(default=0, ge=0)
    writer: str = "given"
    step: int = Field(default=0, ge=0)
    written_for: list[str] = []  # the ids of its unit's tasks
    uses: int = Field(default=0, ge=0)
    format_version: Literal[1] = 1

    @property
    def evidence(self) -> Evidence:
        """What all its units together say."""
        return Evidence(self.utility, self.error, self.tasks)

    @property
    def interval(self) -> tuple[float, float]:
        """The utility's 95% interval."""
        reach = 1.96 * self.error
        return max(-1.0, self.utility - reach), min(1.0, self.utility + reach)

    def tested(self, unit: Evidence) -> Self:
        """A copy with one more unit's evidence."""
        return self.model_copy(update=vars(self.evidence + unit) | {"units": self.units + 1})


def read_words(reply: str) -> Words | None:
    """The skill in a writer's reply, or None unless it holds exactly one."""
    lines = _LINE.findall(without_reasoning(reply))
    if [name.lower() for name, _ in lines] != ["title", "when", "do"]:
        return None
    try:
        return Words(title=lines[0][1], when=lines[1][1], principle=lines[2][1])
    except ValueError:
        return None
