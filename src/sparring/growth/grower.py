"""Makes variants of logged conversations, each checked, and each named after its seed."""

import random
from collections.abc import Sequence
from dataclasses import replace

from sparring.envs.declared import argument_fault
from sparring.envs.replay import PreparedTask
from sparring.growth.assent import reword_assent, side_questions, with_side_question
from sparring.growth.catalogue import Catalogue
from sparring.growth.edits import Log, ask_the_unserved, correct, fail_once, splice, withhold
from sparring.growth.follow_ups import follow_up, follow_ups_in
from sparring.growth.layouts import relaid
from sparring.growth.mentions import key_of
from sparring.growth.reading import Reading, read
from sparring.growth.redrawing import draw_changes, rewrite
from sparring.growth.seeds import as_logged, can_grow
from sparring.types import LogEntry

_EDITS = ((withhold, 0.15), (correct, 0.1), (ask_the_unserved, 0.03), (fail_once, 0.03))
_SPLICED, _RELAID, _REWORDED, _ASKING = 0.2, 0.5, 0.8, 0.4
_OPENINGS, _BRANCHES, _FOLLOW_UPS = 3, 2, 3  # beside each whole conversation
_MOST_READ = 500
_ENGLISH = {"the", "to", "a", "i", "you", "is", "for", "in", "and", "my", "please", "what"}


class Grower:
    """Every variant follows from its seed's number, so none needs to be stored."""

    def __init__(self, tasks: Sequence[PreparedTask], system: str = "") -> None:
        self.seeds = [ready for ready in map(as_logged, tasks) if ready.task.log]
        self.system, logs = system, [ready.task.log or [] for ready in self.seeds]
        tools = {tool.name: tool for ready in self.seeds for tool in ready.tools}
        self._catalogue = Catalogue([ready.task for ready in self.seeds], list(tools.values()))
        said = [key_of(e.content) for log in logs for e in log if e.role == "user"]
        self._is_english = 2 * sum(not _ENGLISH.isdisjoint(one) for one in said) > len(said)
        # A one-line command has no conversation to change the course of.
        self._is_talk = any(e.role == "assistant" and e.content for log in logs for e in log)
        readings = [self._read(ready, ready.task.log or []) for ready in self.seeds[:_MOST_READ]]
        self._follow_ups = [one for reading in readings for one in follow_ups_in(reading)]
        self._questions = [one for reading in readings for one in side_questions(reading)]

    def grow(
        self, batch: Sequence[PreparedTask], seed: int, *, relays: bool = True
    ) -> list[PreparedTask]:
        """A step's examples: each log as a variant, with short further ways to its calls.

        Most tokens of a conversation are results and small talk, so those ways teach far more calls
        for their cost. All have one layout of the tools (with `relays`, often a new one).
        """
        rng, grown = random.Random(seed), list[PreparedTask | None]()
        for ready in map(as_logged, batch):
            if not (ready.task.log and can_grow(ready)):
                grown.append(ready)
                continue
            grown.append(whole := self.variant(ready, rng.getrandbits(62)))
            calls = sum(bool(entry.calls) for entry in whole.task.log or [])
            if self._is_talk:
                alike = [one for one in self.seeds if one.tools == ready.tools] or [ready]
                ways = [(rng.choice(alike), 0) for _ in range(_OPENINGS)]
                ways += [(whole, rng.randrange(1, calls)) for _ in range(_BRANCHES * (calls > 1))]
                grown += [self.branch(one, call, rng.getrandbits(62)) for one, call in ways]
                grown += [self._followed_up(whole, rng) for _ in range(_FOLLOW_UPS)]
        if rng.random() >= _RELAID or not relays:
            return list(filter(None, grown))
        return [replace(one, tools=relaid(one.tools, seed)) for one in grown if one]

    def variant(self, ready: PreparedTask, seed: int) -> PreparedTask:
        """The conversation with new values and perhaps a new course, or else unchanged."""
        rng, log = random.Random(seed), list(ready.task.log or [])
        if rng.random() < _SPLICED and self._is_talk:
            others = (
                one for one in rng.sample(self.seeds, min(8, len(self.seeds))) if one is not ready
            )
            alike = (one for one in others if one.task.system == ready.task.system)
            own = self._read(ready, log)
            joined = (
                splice(self._read(one, one.task.log or []), own, self._catalogue, rng)
                for one in alike
            )
            log = next(filter(None, joined), log)
        return self._checked(ready, self._edited(ready, self._redrawn(ready, log, rng), rng), seed)

    def branch(self, ready: PreparedTask, call: int, seed: int) -> PreparedTask | None:
        """The way to one of a log's calls, with new values from its previous call on.

        What comes before stays as it is, as context. The token tree computes that only once.
        """
        rng, log = random.Random(seed), list(ready.task.log or [])
        places = [n for n, entry in enumerate(log) if entry.calls and entry.is_decision]
        if not places:
            return None
        place = places[call % len(places)]
        last = max([-1, *(n for n, entry in enumerate(log[:place]) if entry.role == "tool")])
        reading = self._read(ready, log)
        changes = draw_changes(reading, self._catalogue, rng, last + 1)
        start = min([max(1, place - 1), *(slot.first for slot in changes)])
        log = rewrite(reading, changes, self._catalogue, rng)[: place + 1]
        if last < 0:
            return self._branched(ready, self._edited(ready, log, rng), 0, seed)
        log[start:] = reword_assent(log, rng)[start:]
        if rng.random() < _ASKING:
            log = with_side_question(log, self._questions, rng)
        return self._branched(ready, log, start, seed)

    def faults(self, ready: PreparedTask, log: Sequence[LogEntry]) -> int:
        """How many of a log's calls are invalid, and of its arguments come from nowhere."""
        tools = {tool.name: tool for tool in ready.tools}
        calls = {call.key: call for entry in log for call in entry.calls if call.name in tools}
        invalid = sum(bool(argument_fault(tools[call.name], call)) for call in calls.values())
        slots = self._read(ready, log).slots
        return invalid + sum(bool(s.argument) and bool(log[s.first].calls) for s in slots)

    def values_said(self, ready: PreparedTask, log: Sequence[LogEntry], place: int) -> set[str]:
        """The log's values that one entry mentions, in whatever form."""
        slots = self._read(ready, log).slots
        return {slot.value for slot in slots if any(at == place for at, _ in slot.said)}

    def _followed_up(self, ready: PreparedTask, rng: random.Random) -> PreparedTask | None:
        log = follow_up(ready.task.log or [], self._follow_ups, self._catalogue, rng)
        return self._branched(ready, log, len(log) - 1, rng.getrandbits(62)) if log else None

    def _branched(
        self, ready: PreparedTask, log: Log, start: int, seed: int
    ) -> PreparedTask | None:
        """The variant, with only the replies from `start` on to be learnt."""
        context = [e.model_copy(update={"weight": 0}) if e.is_decision else e for e in log[:start]]
        branch = self._checked(ready, context + log[start:], seed)
        return None if branch is ready else branch

    def _read(self, ready: PreparedTask, log: Sequence[LogEntry]) -> Reading:
        return read(log, ready.task.system or self.system, self._catalogue)

    def _redrawn(self, ready: PreparedTask, log: Log, rng: random.Random) -> Log:
        reading = self._read(ready, log)
        return rewrite(reading, draw_changes(reading, self._catalogue, rng), self._catalogue, rng)

    def _edited(self, ready: PreparedTask, log: Log, rng: random.Random) -> Log:
        log = reword_assent(log, rng) if rng.random() < _REWORDED else log
        for edit, share in _EDITS if self._is_english and self._is_talk else ():
            if rng.random() < share:
                log = edit(self._read(ready, log), self._catalogue, rng) or log
        return log

    def _checked(self, ready: PreparedTask, log: Log, seed: int) -> PreparedTask:
        """The variant, unless it has more invalid calls or unexplained arguments than its seed."""
        if self.faults(ready, log) > self.faults(ready, ready.task.log or []):
            return ready
        task = ready.task.model_copy(update={"id": f"{ready.task.id}~{seed % 10**6}", "log": log})
        return replace(ready, task=task)
