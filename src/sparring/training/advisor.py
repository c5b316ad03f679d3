"""The part of an agent that adds tips to its prompts, in training and in serving alike."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sparring.chat.template import ChatTemplate
from sparring.chat.tips import Query
from sparring.envs.replay import PreparedTask
from sparring.seeds import shuffled
from sparring.segments import Segment
from sparring.types import listed_tools

if TYPE_CHECKING:
    from torch import Tensor

Score = Callable[[Sequence[Segment]], Sequence["Tensor"]]


class Advisor:
    """Chooses tips, and is saved and exported with the weights. The base class gives none."""

    has_tips = False
    facts: Mapping[str, Any] = {"skills": [], "retrieval": None}  # as answer files record them
    card = ""  # what an exported model's card says about it

    def use_policy(self, template: ChatTemplate, score: Score) -> None:
        """Let the loaded model take part in choosing tips."""

    def tips(self, queries: Sequence[Query]) -> list[tuple[str, ...]]:
        """The tips for each query."""
        return [()] * len(queries)

    def advise(self, tasks: Sequence[PreparedTask]) -> list[PreparedTask]:
        """The tasks with their tips."""
        tips = self.tips([query_of(ready) for ready in tasks])
        return [replace(ready, tips=own) for ready, own in zip(tasks, tips, strict=True)]

    def save(self, folder: Path) -> None:
        """Write its state into a checkpoint."""

    def load(self, folder: Path) -> None:
        """Go back to the state in a checkpoint."""

    def export(self, folder: Path) -> dict[str, Any]:
        """Write its files into an exported folder, and return the tables that serving needs."""
        return {}


def query_of(ready: PreparedTask, tool_order: int | None = None) -> Query:
    """A task's first words, under the system prompt and tools of its first turn."""
    tools = shuffled(ready.tools, tool_order)
    return Query(ready.task.turns[0].user, ready.task.system, listed_tools(tools, ready.task, 0))
