"""Requests that change an earlier call, such as "what about Fresno?", for use after other calls."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from sparring.data.pairing import reports_error
from sparring.growth.catalogue import Catalogue
from sparring.growth.mentions import key_of
from sparring.growth.reading import Reading
from sparring.growth.redrawing import draw_changes, rewrite
from sparring.types import Call, LogEntry


@dataclass(frozen=True)
class FollowUp:
    """The user's message at `place`, which sets these arguments of the call that comes next."""

    reading: Reading
    place: int
    tool: str
    names: tuple[str, ...]

    def drawn(self, catalogue: Catalogue, rng: random.Random) -> tuple[LogEntry, dict[str, Any]]:
        """The message and its arguments, with new values."""
        log = rewrite(self.reading, draw_changes(self.reading, catalogue, rng), catalogue, rng)
        return log[self.place], {n: log[self.place + 1].calls[0].arguments[n] for n in self.names}


def follow_ups_in(reading: Reading) -> Iterator[FollowUp]:
    """Those that say every change themselves, and nothing else of their conversation."""
    log = reading.log
    calling = [n for n, entry in enumerate(log) if len(entry.calls) == 1 and entry.is_decision]
    for earlier, later in pairwise(calling):
        [before], [after], place = log[earlier].calls, log[later].calls, later - 1
        if before.name != after.name or before.arguments.keys() - after.arguments.keys():
            continue
        changed = {n: v for n, v in after.arguments.items() if before.arguments.get(n) != v}
        said = [slot for slot in reading.slots if any(at == place for at, _ in slot.said)]
        words = {word[:4] for word in key_of(log[place].content)}
        switches = {name for name, value in changed.items() if isinstance(value, bool)}
        values = {str(value) for name, value in changed.items() if name not in switches}
        is_named = all(words & {w[:4] for w in key_of(n.replace("_", " "))} for n in switches)
        if changed and log[place].role == "user" and is_named and {s.value for s in said} == values:
            yield FollowUp(reading, place, after.name, tuple(changed))


def follow_up(
    log: Sequence[LogEntry], known: Sequence[FollowUp], catalogue: Catalogue, rng: random.Random
) -> list[LogEntry] | None:
    """The log up to the reply to one of its calls, then a follow-up with its own call."""
    options = [
        (place, one)
        for place, entry in enumerate(log[:-2])
        for one in known
        if [call.name for call in entry.calls] == [one.tool] and not log[place + 2].calls
        if not reports_error(log[place + 1].content)
    ]
    if not options:
        return None
    place, chosen = rng.choice(options)
    (message, changes), [call] = chosen.drawn(catalogue, rng), log[place].calls
    if call.arguments | changes == call.arguments:
        return None
    new = Call(name=call.name, arguments=call.arguments | changes)
    return [*log[: place + 3], message, LogEntry(role="assistant", calls=[new])]
