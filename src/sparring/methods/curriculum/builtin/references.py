"""Learns how users point at a thing, by name or as "it", and words each scene the other way too.

From "Refund Ada's order" and "Refund it", "Cancel it" also gives "Cancel Ada's order".
"""

import operator
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from sparring.methods.curriculum.builtin.scenes import Scene, Slot
from sparring.methods.curriculum.traces import user_text
from sparring.methods.curriculum.values import Renaming, mentions, spell
from sparring.types import Call

_TOKEN = re.compile(r"\0[^\0]*\0|\w+|\W")  # a blank, a word or any other character
_LONGEST_PRONOUN = 3  # words, as in "the same one"


@dataclass(frozen=True)
class _Reference:
    """Two ways to refer to a thing. `named` has blanks for the lookup in `example`."""

    named: str
    pronoun: str
    example: Scene


def other_references(scenes: Sequence[Scene]) -> Iterator[Scene]:
    """The scenes with a lookup where they had a pronoun, and the reverse."""
    plain = [scene for scene in scenes if scene.is_plain]
    for lookup, reference in _references(plain).items():
        for scene in plain:
            if scene.tools[0] == lookup and _looks_up_first(scene):
                yield from _with_pronoun(scene, reference)
            elif lookup not in scene.tools and _uses(scene, lookup):
                yield from _with_name(scene, reference)


def _references(scenes: Sequence[Scene]) -> dict[str, _Reference]:
    """For each lookup tool, the shortest wording in which requests with and without it differ."""
    requests: dict[tuple[str, ...], dict[str, Scene]] = {}
    for scene in (scene for scene in scenes if len(scene.turns) == 1):
        requests.setdefault(scene.tools, {})[_blanked(scene)] = scene
    found = [
        _Reference(*spans, scene)
        for tools, wordings in requests.items()
        for text, scene in wordings.items()
        if _looks_up_first(scene)
        for other in requests.get(tools[1:], {})
        if (spans := _difference(text, other))
        and set(re.findall(r"\0[^\0]*\0", spans[0])) == set(_blanks(scene, lookup=True))
    ]
    found.sort(key=lambda one: -len(one.named + one.pronoun))
    return {one.example.tools[0]: one for one in found}


def _difference(named: str, other: str) -> tuple[str, str] | None:
    first, second = _TOKEN.findall(named), _TOKEN.findall(other)
    start = _agreeing(first, second)
    end = _agreeing(first[start:][::-1], second[start:][::-1])
    long, short = ("".join(tokens[start : len(tokens) - end]) for tokens in (first, second))
    is_pronoun = 0 < len(short.split()) <= _LONGEST_PRONOUN and "\0" not in short
    return (long, short) if start and is_pronoun else None


def _agreeing(first: Sequence[str], second: Sequence[str]) -> int:
    return sum(takewhile(bool, map(operator.eq, first, second)))


def _with_pronoun(scene: Scene, reference: _Reference) -> Iterator[Scene]:
    named, blanks = _filled(reference.named, scene), _blanks(scene, lookup=True)
    request = scene.turns[0].user.replace(named, reference.pronoun)
    rest = [request, *(turn.user for turn in scene.turns[1:])]
    if not any(mentions(text, value) for text in rest for value in blanks.values()):
        slots = [replace(slot, call=slot.call - 1) for slot in scene.slots if slot.call]
        yield _rebuilt(scene, request, scene.calls[1:], slots)


def _with_name(scene: Scene, reference: _Reference) -> Iterator[Scene]:
    example, words = reference.example, user_text(scene.turns)
    said = mentions(scene.turns[0].user, reference.pronoun)
    clash = any(mentions(words, value) for value in _blanks(example, lookup=True).values())
    if len(said) == len(mentions(words, reference.pronoun)) == 1 and not clash:
        text, (start, end) = scene.turns[0].user, said[0].span()
        request = text[:start] + _filled(reference.named, example) + text[end:]
        slots = [slot for slot in example.slots if not slot.call]
        slots += [replace(slot, call=slot.call + 1) for slot in scene.slots]
        yield _rebuilt(scene, request, [example.calls[0], *scene.calls], slots)


def _rebuilt(scene: Scene, request: str, calls: list[Call], slots: Sequence[Slot]) -> Scene:
    turns = [scene.turns[0].model_copy(update={"user": request}), *scene.turns[1:]]
    turns[-1] = turns[-1].model_copy(update={"calls": calls})
    return replace(scene, turns=tuple(turns), slots=tuple(slots), follows=scene.follows or ())


def _looks_up_first(scene: Scene) -> bool:
    """Whether the first call only turns the user's words into something that a later one takes."""
    own = [slot for slot in scene.slots if not slot.call]
    return bool(own) and all(slot in scene.said for slot in own) and _uses(scene, scene.tools[0])


def _uses(scene: Scene, tool: str) -> bool:
    return any(slot.link and slot.link.name == tool for slot in scene.slots)


def _blanks(scene: Scene, *, lookup: bool = False) -> dict[str, str]:
    """A blank for each value that is said, or only for those of the first call."""
    return {
        f"\0{scene.tools[slot.call]}{slot.place}\0": spell(slot.source.value)
        for slot in scene.said
        if not (lookup and slot.call)
    }


def _blanked(scene: Scene) -> str:
    blanks = {value: blank for blank, value in _blanks(scene).items()}
    return str(Renaming(blanks)(scene.turns[0].user))


def _filled(text: str, scene: Scene) -> str:
    for blank, value in _blanks(scene).items():
        text = text.replace(blank, value)
    return text
