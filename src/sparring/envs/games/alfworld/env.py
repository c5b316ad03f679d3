"""One ALFWorld game, as an environment."""

from collections.abc import Sequence
from importlib.util import find_spec

from sparring.envs.env import Env, SharedFactory
from sparring.envs.games.alfworld.engines import Engines
from sparring.envs.games.alfworld.games import read_games
from sparring.envs.games.alfworld.walkthroughs import walkthrough
from sparring.envs.games.settings import GameSettings
from sparring.envs.games.text import TextGame, View
from sparring.errors import InputError, missing_extra
from sparring.types import State, Task


class AlfWorld(SharedFactory):
    """A factory whose episodes share the games and the worker processes."""

    least_timeout = 600.0  # every episode of a step may be waiting for one worker

    def __init__(self, settings: GameSettings) -> None:
        if find_spec("alfworld") is None:
            raise missing_extra("ALFWorld", "alfworld")
        self._settings, self._games = settings, read_games(settings)
        self._engines = Engines(settings.workers)

    def __call__(self, task: Task) -> Env:
        if (name := str(task.state.get("game"))) not in self._games:
            raise InputError(f"there is no game '{name}'. Set 'game' in its state to one's path.")
        return _Game(task, self._settings, self._games[name], self._engines)

    async def close(self) -> None:
        self._engines.close()


class _Game(TextGame):
    instructions = (
        "You do a task in a house. Reply with one action: go to R, open R, close R, "
        "take O from R, move O to R, clean O with R, heat O with R, cool O with R, use O, "
        "examine R, inventory or look. O is an object such as mug 1, and R a place such as desk 2."
    )

    def __init__(self, task: Task, settings: GameSettings, game: str, engines: Engines) -> None:
        super().__init__(task, settings)
        self._game, self._engines = game, engines
        self._done: list[str] = []

    async def begin(self) -> View:
        self._solution = await walkthrough(self._engines, self._game, self.settings.detours)
        first = await self._engines.view(self._game, [])
        # The greeting says nothing, and the goal is the task's own words.
        parts = first.text.split("\n\n")
        room = [part for part in parts if not part.startswith(("-=", "Your task"))]
        return View("\n".join(room), first.actions)

    async def act(self, action: str) -> View | None:
        if action not in self._view.actions:  # the engine's own test, without a request
            return None
        view = await self._engines.view(self._game, [*self._done, action])
        self._done.append(action)
        return view

    async def walkthrough(self) -> Sequence[str]:
        return self._solution

    async def state(self) -> State:
        return {"score": float(self._view.is_over)}
