"""What all text games have in common."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from sparring.envs.declared import argument_fault
from sparring.envs.env import Env, Introduced, Routed
from sparring.envs.games.settings import GameSettings
from sparring.types import Call, Fault, Result, Task, Tool, Turn

_PARAMETERS = {
    "type": "object",
    "properties": {"action": {"type": "string"}},
    "required": ["action"],
}


@dataclass(frozen=True)
class View:
    """An observation, with the admissible actions."""

    text: str
    actions: Sequence[str]
    is_over: bool = False


class TextGame(Env, Routed, Introduced):
    """A game with one tool, `act`, and a `score` from 0 to 1 in its state."""

    replayable = True
    instructions: str

    def __init__(self, task: Task, settings: GameSettings) -> None:
        super().__init__(task)
        self.settings = settings
        self._tool = Tool(name="act", description=self.instructions, parameters=_PARAMETERS)

    @abstractmethod
    async def begin(self) -> View:
        """The first view."""

    @abstractmethod
    async def act(self, action: str) -> View | None:
        """The next view, or None if the action is impossible."""

    @abstractmethod
    async def walkthrough(self) -> Sequence[str]:
        """The actions that solve the game."""

    async def start(self) -> Sequence[Tool]:
        self._view = await self.begin()
        self.opening = self._shown(self._view.text)
        return [self._tool]

    async def call(self, call: Call) -> Result:
        if fault := argument_fault(self._tool, call):
            return fault
        action = " ".join(call.arguments["action"].lower().split())
        if self._view.is_over or (view := await self.act(action)) is None:
            return Result(self._shown("Nothing happens."), Fault.BAD_ARGUMENTS)
        self._view = view
        return Result(self._shown(view.text), final=view.is_over)

    async def route(self) -> list[Call]:
        return [Call(name="act", arguments={"action": one}) for one in await self.walkthrough()]

    def _shown(self, text: str) -> str:
        if not self.settings.admissible or self._view.is_over:
            return text
        return f"{text}\nActions: {'; '.join(self._view.actions)}".lstrip()


def to_win(words: str) -> list[Turn]:
    """A game task's only turn, which expects a full score."""
    return [Turn(user=words, expect={"score": 1.0})]
