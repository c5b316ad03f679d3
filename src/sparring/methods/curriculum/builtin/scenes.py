"""Cuts a task into scenes, each a request with its calls, that can move between tasks."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import Self

from sparring.growth.mentions import Kind, kind_of
from sparring.growth.spelling import date_forms, time_forms
from sparring.jsontext import json_or_text
from sparring.methods.curriculum.traces import From, Source, Trace, user_text
from sparring.methods.curriculum.values import Place, Renaming, is_value, leaves, mentions, spell
from sparring.types import Call, Task, Turn

_PLAIN_WORDS = 20  # a longer request tells a story, which other values or tools may contradict
_PARTICULARS = re.compile(r"""\d|(?<!\w)['"\u2018\u201c]|[#@]\w""")
_PROPER_NOUN = re.compile(r"(?<=[\w,;] )(?!I\b)[A-Z]\w*")
_CONNECTIVE = re.compile(r"(after|also|and|finally|great|last|next|now|ok|same|thank|then)", re.I)
ANSWER: Place = ("#answer",)


@dataclass(frozen=True)
class Link:
    """Points at a parameter's last value, or at a tool's result from `back` calls to it ago."""

    kind: From
    name: str
    back: int = 0
    place: Place = ()
    decimals: int | None = None

    def target(self, before: Sequence[Call]) -> int | None:
        """The index of the earlier call that it points at."""
        found = [
            index
            for index, call in enumerate(before)
            if (call.name == self.name if self.kind == From.RESULT else self.name in call.arguments)
        ]
        return found[-1 - self.back] if self.back < len(found) else None


@dataclass(frozen=True)
class Slot:
    """A value that a scene's call takes or, with the place ANSWER, that the agent must say."""

    call: int  # within the scene
    place: Place
    source: Source
    link: Link | None


@dataclass(frozen=True)
class Scene:
    """A turn with calls, after any turns without that lead up to it."""

    turns: tuple[Turn, ...]
    slots: tuple[Slot, ...]
    origin: Trace
    follows: tuple[str, ...] | None  # the tools of the scene before it, if there is one
    results: tuple[str, ...]  # of its calls

    @property
    def calls(self) -> list[Call]:
        return self.turns[-1].calls or []

    @property
    def tools(self) -> tuple[str, ...]:
        return tuple(call.name for call in self.calls)

    @property
    def said(self) -> list[Slot]:
        """The slots whose values the user says in this scene."""
        return [slot for slot in self.slots if slot.source.kind == From.SAID]

    @property
    def is_plain(self) -> bool:
        """Whether its task's requests are all short, and so tell no story."""
        return all(len(turn.user.split()) <= _PLAIN_WORDS for turn in self.origin.task.turns)

    @property
    def can_open(self) -> bool:
        """Whether it makes sense as the first thing said."""
        standalone = self.is_plain and self.said and not _CONNECTIVE.match(self.turns[0].user)
        return self.follows is None or bool(standalone)

    @cached_property
    def is_portable(self) -> bool:
        """Whether it can move to another task, because only its slots tie it to its own."""
        for slot in self.slots:
            link, kind = slot.link, slot.source.kind
            positional = link and (link.back or any(isinstance(key, int) for key in link.place))
            if positional or (link is None and kind not in (From.SAID, From.SCHEMA)):
                return False
        is_bound = any(t.rubric or t.reply_has or t.new_tools or t.may_fail for t in self.turns)
        if is_bound or not self.calls:
            return False
        words = user_text(self.turns)
        said = {spell(slot.source.value) for slot in self.said}
        if not all(any(m[0] == v or v[0].isdigit() for m in mentions(words, v)) for v in said):
            return False  # in another letter case, which no replacement would follow
        quoted = {f"{mark}{value}{mark}": "x" for value in said for mark in "'\""}
        words = Renaming(quoted | dict.fromkeys(said, "x"))(words)
        if _PARTICULARS.search(words):
            return False
        if nouns := _PROPER_NOUN.findall(words):
            own = json.dumps([self.origin.task.state, list(self.origin.results)])
            if not self.is_plain or any(noun in own for noun in nouns):
                return False
        return not any(mentions(words, value) for value in _entities(self.origin))

    def renamed(self, values: Mapping[str, str]) -> Self:
        """A copy with other values in its words, calls and results."""
        rename = Renaming({old: new for old, new in values.items() if old != new})
        slots = [
            replace(slot, source=replace(slot.source, value=rename(slot.source.value)))
            for slot in self.slots
        ]
        turns = [_renamed_turn(turn, rename) for turn in self.turns]
        results = tuple(map(rename, self.results))
        return replace(self, turns=tuple(turns), slots=tuple(slots), results=results)

    def changed_values(self, results: Sequence[str]) -> dict[str, str]:
        """Map each value in the scene's results to its counterpart in `results`."""
        changed: dict[str, str] = {}
        for old, new in zip(self.results, results, strict=False):
            now = dict(leaves(json_or_text(new)))
            for place, value in leaves(json_or_text(old)):
                if is_value(value) and is_value(now.get(place)) and now[place] != value:
                    changed |= in_each_form(spell(value), spell(now[place]))
        return changed


def scenes_of(trace: Trace) -> list[Scene]:
    """A task's scenes. Turns without calls at its end make one of their own."""
    scenes: list[Scene] = []
    turns, start, first_call = trace.task.turns, 0, 0
    for index, turn in enumerate(turns):
        if turn.calls or turn.answer or index == len(turns) - 1:
            slots = tuple(_slots(trace, index, first_call))
            follows = scenes[-1].tools if scenes else None
            results = tuple(trace.results[first_call : first_call + len(turn.calls or [])])
            scenes.append(Scene(tuple(turns[start : index + 1]), slots, trace, follows, results))
            start, first_call = index + 1, first_call + len(turn.calls or [])
    return scenes


def joined(scenes: Sequence[Scene], task: Task) -> Task:
    return task.model_copy(update={"turns": [turn for scene in scenes for turn in scene.turns]})


def placed_slots(scenes: Sequence[Scene]) -> Iterator[tuple[int, Slot]]:
    """Yield each slot, with the number of calls that are made before it is needed."""
    before = 0
    for scene in scenes:
        yield from ((before + slot.call, slot) for slot in scene.slots)
        before += len(scene.calls)


def in_each_form(old: str, new: str) -> dict[str, str]:
    """A reply may tell of 2025-04-04 as "April 4", and of 16:00 as "4 pm"."""
    forms: list[dict[str, str]] = [{}, {}]
    if kind_of(old) == kind_of(new) == Kind.DATE:
        forms = [date_forms(date.fromisoformat(one), None) for one in (old, new)]
    elif kind_of(old) == kind_of(new) == Kind.TIME:
        forms = [time_forms(60 * int(one[:2]) + int(one[3:])) for one in (old, new)]
    usual = forms[1].get("am", new)
    return {text: forms[1].get(form, usual) for form, text in forms[0].items()} | {old: new}


def _renamed_turn(turn: Turn, rename: Renaming) -> Turn:
    """A turn with other values. The names of tools and parameters stay."""
    texts = ("user", "answer", "rubric", "reply", "reply_has")
    fields = {key: rename(getattr(turn, key)) for key in texts}
    calls = [
        Call(name=call.name, arguments={key: rename(v) for key, v in call.arguments.items()})
        for call in turn.calls or []
    ]
    expect = turn.expect and {key: rename(value) for key, value in turn.expect.items()}
    return turn.model_copy(update=fields | {"calls": calls, "expect": expect})


def _slots(trace: Trace, turn: int, first_call: int) -> Iterator[Slot]:
    count = len(trace.task.turns[turn].calls or [])
    for offset in range(count):
        for place, source in trace.sources[first_call + offset].items():
            yield Slot(offset, place, source, _link(trace, first_call + offset, place, source))
    for answer in (trace.task.turns[turn].answer or [])[:1]:
        source = trace.source(answer, turn, first_call + count, {})
        if source.kind != From.RESULT:  # even if the user said it, the agent must choose it
            source = Source(answer, From.IMPLIED)
        yield Slot(count, ANSWER, source, _link(trace, first_call + count, ANSWER, source))


def _link(trace: Trace, calls_made: int, place: Place, source: Source) -> Link | None:
    before = trace.calls[:calls_made]
    if source.kind == From.RESULT:
        tool = before[source.call].name
        back = sum(call.name == tool for call in before[source.call + 1 :])
        return Link(From.RESULT, tool, back, source.place, source.decimals)
    if source.kind == From.EARLIER and len(place) == 1:
        link = Link(From.EARLIER, str(place[0]))
        if (last := link.target(before)) is not None:
            return link if before[last].arguments[link.name] == source.value else None
    return None


def _entities(trace: Trace) -> set[str]:
    """The texts among a task's arguments, which mean nothing in another task."""
    given = [source.value for source in trace.all_sources if source.kind != From.SCHEMA]
    return {value for value in given if isinstance(value, str) and len(value) > 2}
