"""Results of earlier calls, replayed in place of live ones."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sparring.types import Action, Call, Result, Task

_Key = tuple[str, tuple[str, ...], str]  # the starting state, the writes since, and the call
_Conversation = tuple[str | None, tuple[str, ...]]  # the system prompt and the user's words


class Trace(NamedTuple):
    """A conversation's calls and results. A log's starting state is unknown."""

    task: Task
    actions: Sequence[Action]
    is_logged: bool


class Recordings:
    """Results, keyed by the starting state, the writes made since, and the call.

    A recorded conversation gets its own results, in order. It never gets one from another's log,
    since the same call may have told each user of their own account.
    """

    def __init__(self, traces: Iterable[Trace] = ()) -> None:
        self._unread = traces
        self._writes: frozenset[str] = frozenset()
        self._own: dict[_Conversation, dict[_Key, list[Result]]] = {}
        self._logged: dict[_Key, set[Result]] = defaultdict(set)
        self._log_count: dict[_Key, int] = defaultdict(int)
        self._common: dict[_Key, Result] = {}
        self._locks: dict[_Key, asyncio.Lock] = defaultdict(asyncio.Lock)

    def prepare(self, writes: frozenset[str]) -> None:
        """Index the traces, once the writing tools are known."""
        traces, self._unread, self._writes = self._unread, (), writes
        for task, actions, is_logged in traces:
            found: dict[_Key, list[Result]] = defaultdict(list)
            made: list[Call] = []
            for action in actions:
                if action.call and not action.result.fault:
                    found[self._key(task, made, action.call)].append(action.result)
                    made.append(action.call)
            for key, results in found.items():
                if is_logged:
                    self._logged[key].add(results[0])
                    self._log_count[key] += 1
                else:
                    self._common.setdefault(key, results[0])
            for conversation in _conversations(task):
                self._own[conversation] = found | self._own.get(conversation, {})

    def add(self, task: Task, made: Sequence[Call], call: Call, result: Result) -> None:
        """Remember a live result, unless one is known."""
        self._common.setdefault(self._key(task, made, call), result)

    def find(self, task: Task, made: Sequence[Call], call: Call) -> Result | None:
        """The recorded result of a call that follows those `made`, if there is one."""
        key = self._key(task, made, call)
        own = next((self._own[one] for one in _conversations(task) if one in self._own), None)
        if own and (results := own.get(key)):
            writing = (n for n, earlier in enumerate(made) if earlier.name in self._writes)
            repeats = made[max(writing, default=-1) + 1 :].count(call)
            return results[min(repeats, len(results) - 1)]
        if key in self._common or own is not None:
            return self._common.get(key)
        logged = self._logged.get(key, set())
        # One log cannot show that a call without arguments answers everybody alike.
        is_general = len(logged) == 1 and (call.arguments or self._log_count[key] > 1)
        return next(iter(logged)) if is_general else None

    def lock(self, task: Task, made: Sequence[Call], call: Call) -> asyncio.Lock:
        """A lock, so that rollouts that make the same call at once send it only once."""
        return self._locks[self._key(task, made, call)]

    def _key(self, task: Task, made: Sequence[Call], call: Call) -> _Key:
        written = sorted(earlier.key for earlier in made if earlier.name in self._writes)
        return json.dumps(task.state, sort_keys=True), tuple(written), call.key


def _conversations(task: Task) -> list[_Conversation]:
    """The keys to look under. A task may leave out its project's system prompt."""
    words = tuple(turn.user for turn in task.turns)
    return [(task.system, words), (None, words)]
