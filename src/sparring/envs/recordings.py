"""Results of earlier calls, to be given again without calling."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Iterable, Sequence

from sparring.types import Action, Call, Result, Task

_Key = tuple[str, str, tuple[str, ...], str]
_ANY_PROMPT = ""


class Recordings:
    """A result belongs to a starting state, the writes made since, and the call.

    Where conversations disagree even so, each task gets the result from its own.
    """

    def __init__(self, traces: Iterable[tuple[Task, Sequence[Action]]] = ()) -> None:
        self._unread = traces
        self._results: dict[_Key, Result] = {}
        self._turns: dict[_Key, asyncio.Lock] = defaultdict(asyncio.Lock)

    def prepare(self, writes: frozenset[str]) -> None:
        """Read the traces, now that the tools that write are known."""
        traces, self._unread = self._unread, ()
        for task, actions in traces:
            written: list[Call] = []
            for action in actions:
                if action.call and not action.result.fault:
                    self.add(task, written, action.call, action.result)
                    written += [action.call] if action.call.name in writes else []

    def add(self, task: Task, written: Sequence[Call], call: Call, result: Result) -> None:
        """Remember a result, unless one is known."""
        for key in _keys(task, written, call):
            self._results.setdefault(key, result)

    def find(self, task: Task, written: Sequence[Call], call: Call) -> Result | None:
        """The recorded result, if there is one."""
        return next(filter(None, map(self._results.get, _keys(task, written, call))), None)

    def turn(self, task: Task, written: Sequence[Call], call: Call) -> asyncio.Lock:
        """A lock under which rollouts that make one call at once send it only once."""
        return self._turns[_keys(task, written, call)[-1]]


def _keys(task: Task, written: Sequence[Call], call: Call) -> list[_Key]:
    state, history = json.dumps(task.state, sort_keys=True), tuple(sorted(c.key for c in written))
    return [(state, prompt, history, call.key) for prompt in (task.turns[0].user, _ANY_PROMPT)]
