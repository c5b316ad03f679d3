"""TextWorld's worker processes, and a cache of their answers."""

import asyncio
import hashlib
import json
import subprocess
import sys
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from sparring.envs.games.text import View
from sparring.errors import SparringError
from sparring.usercode import Worker

_POSITIONS_KEPT = 50_000
_Position = tuple[str, tuple[str, ...]]  # a game's digest, and the actions so far


def digest_of(game: str) -> str:
    return hashlib.sha256(game.encode()).hexdigest()[:20]


class _Process:
    """A worker process, started when first needed and again if it dies."""

    def __init__(self) -> None:
        self._thread = Worker()
        self._child: subprocess.Popen[str] | None = None

    async def ask(self, game: str, actions: Sequence[str], *, plan: bool) -> dict[str, Any]:
        request = json.dumps({"game": game, "actions": actions, "plan": plan})
        line = await self._thread.run(partial(self._exchange, request))
        reply: dict[str, Any] = json.loads(line) if line else {"error": "its process died"}
        if "error" in reply:
            raise SparringError(f"TextWorld failed: {reply['error']:.300}")
        return reply

    def close(self) -> None:
        self._thread.close()
        self._stop()

    def _exchange(self, request: str) -> str:
        if self._child is None or self._child.poll() is not None:
            self._stop()
            script = [sys.executable, "-P", str(Path(__file__).with_name("worker.py"))]
            pipe = subprocess.PIPE
            self._child = subprocess.Popen(script, stdin=pipe, stdout=pipe, text=True)
        child, line = self._child, ""
        with suppress(OSError, ValueError):  # a broken or a closed pipe
            print(request, file=child.stdin, flush=True)
            line = child.stdout.readline() if child.stdout else ""
        if not line:
            self._stop()
        return line

    def _stop(self) -> None:
        child, self._child = self._child, None
        if child:
            with suppress(OSError), child:
                child.kill()


class Engines:
    """A pool of workers. A game always goes to the same one, which translates it only once."""

    def __init__(self, count: int) -> None:
        self._processes = [_Process() for _ in range(count)]
        self._given: dict[str, _Process] = {}
        self._views: OrderedDict[_Position, asyncio.Future[View]] = OrderedDict()

    async def view(self, game: str, actions: Sequence[str]) -> View:
        """The view after the actions. Rollouts at the same position share one request."""
        position = (digest_of(game), tuple(actions))
        if position not in self._views:
            self._keep(position, asyncio.ensure_future(self._view(game, position[1])))
        self._views.move_to_end(position)
        try:
            return await asyncio.shield(self._views[position])
        except SparringError:
            self._views.pop(position, None)
            raise

    async def plan(self, game: str) -> list[str]:
        """The planner's solution, which is empty if it finds none."""
        return list((await self._process_of(game).ask(game, [], plan=True))["plan"])

    def learn(self, game: str, actions: Sequence[str], view: View) -> None:
        """Put a known view in the cache."""
        future: asyncio.Future[View] = asyncio.get_running_loop().create_future()
        future.set_result(view)
        self._keep((digest_of(game), tuple(actions)), future)

    def close(self) -> None:
        for process in self._processes:
            process.close()

    async def _view(self, game: str, actions: Sequence[str]) -> View:
        reply = await self._process_of(game).ask(game, actions, plan=False)
        return View(reply["text"], list(map(sys.intern, reply["actions"])), reply["is_over"])

    def _process_of(self, game: str) -> _Process:
        following = self._processes[len(self._given) % len(self._processes)]
        return self._given.setdefault(digest_of(game), following)

    def _keep(self, position: _Position, view: asyncio.Future[View]) -> None:
        self._views[position] = view
        if len(self._views) > _POSITIONS_KEPT:
            self._views.popitem(last=False)
