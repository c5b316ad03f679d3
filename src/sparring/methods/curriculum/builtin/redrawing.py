"""Decides which of a draft's values can change without making its words wrong, and to what."""

import json
import random
import re
from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass, field

from sparring.data.pairing import reports_error
from sparring.methods.curriculum.builtin import drawing
from sparring.methods.curriculum.builtin.library import Library, Role
from sparring.methods.curriculum.builtin.scenes import ANSWER, Scene
from sparring.methods.curriculum.traces import From, Trace, choices
from sparring.methods.curriculum.values import (
    Value,
    is_identifier,
    is_value,
    keys_in,
    leaves,
    mentions,
    offered_by,
    spell,
)

_LABEL = re.compile(r"file|folder|dir|path|source|destination", re.IGNORECASE)
_LONG_RUN = re.compile(r"(?<![^\W_])\d{4,}(?![^\W_])")
_DATE = re.compile(r"\d+[-/]\d+([-/]\d+)?")
_PRONOUN = re.compile(r"\b(s?he|him|his|hers?)\b", re.IGNORECASE)
_TRIES = 4
_Renames = dict[str, str]  # new values, by old ones


@dataclass
class _Uses:
    """All that a draft does with one value."""

    value: Value = ""
    roles: list[Role] = field(default_factory=list)
    kinds: set[From] = field(default_factory=set)
    choices: list[Value] = field(default_factory=list)
    times_said: int = 0
    computed: bool = False  # whether the user repeats what an earlier call returns
    is_unknown: bool = False  # whether the user says it, and the call that takes it fails
    has_pronoun: bool = False  # whether "he" or "she" is said near it
    plain: bool = True  # whether no story surrounds it


class Redrawing:
    """Draws new values for a draft. `scenes` may include replaced ones, whose ids remain."""

    def __init__(self, scenes: Sequence[Scene], words: str, seed: Trace, library: Library) -> None:
        self._library = library
        self._words = words
        self._state = json.dumps(seed.task.state, ensure_ascii=False)
        self._held = {spell(leaf) for _, leaf in leaves(seed.held) if is_value(leaf)}
        self._keys = set(keys_in(seed.task.state))
        self._uses: dict[str, _Uses] = defaultdict(_Uses)
        self._derived = False
        for scene in scenes:
            self._note(scene)

    def draw(self, blocked: Set[str], rng: random.Random) -> tuple[_Renames, _Renames]:
        """Return new values for entities, which change everywhere, and for requested things.

        The latter leave the state alone. No new value occurs in the draft already.
        """
        entities, requested = _Renames(), _Renames()
        taken = f"{self._words} {self._state} {' '.join(self._uses)}"
        for old, uses in list(self._uses.items()):
            if old in blocked or not uses.kinds.isdisjoint({From.IMPLIED, From.SCHEMA}):
                continue
            for attempt in range(2 * _TRIES):
                entity = self._entity(old, uses, rng) if attempt < _TRIES else None
                drawn = entity or self._request(old, uses, rng)
                # A state that lists every branch must not leave only the default to ask for.
                is_held = not entity and (uses.choices or old in self._held)
                used = " ".join([self._words, *requested.values()]) if is_held else taken
                if drawn and not any(mentions(used, value) for value in drawn.values()):
                    (entities if entity else requested).update(drawn)
                    taken += " " + " ".join(drawn.values())
                    break
        return entities, requested

    def _note(self, scene: Scene) -> None:
        for slot in scene.slots:
            value, kind = slot.source.value, slot.source.kind
            if kind == From.IMPLIED:
                computed = re.search(r"\d", spell(value)) and not _DATE.fullmatch(spell(value))
                self._derived |= slot.place == ANSWER or bool(computed)
            if slot.place == ANSWER:
                continue
            uses, tool = self._uses[spell(value)], scene.tools[slot.call]
            uses.value = value
            uses.roles.append((tool, str(slot.place[0])))
            uses.kinds.add(kind)
            uses.choices = uses.choices or choices(scene.origin.schema(tool, slot.place))
            uses.times_said += kind == From.SAID
            uses.computed |= kind == From.SAID and _was_returned(value, scene.origin)
            uses.plain &= scene.is_plain
            uses.has_pronoun |= any(_PRONOUN.search(f"{t.user} {t.reply}") for t in scene.turns)
            has_failed = any(map(reports_error, scene.results[slot.call : slot.call + 1]))
            uses.is_unknown |= has_failed and kind == From.SAID and spell(value) not in self._held

    def _entity(self, old: str, uses: _Uses, rng: random.Random) -> _Renames | None:
        """Another name for the same thing, which changes no meaning."""
        in_state = bool(mentions(self._state, old))
        # A result that the state does not hold was made by the tools, and would be made again.
        if uses.choices or not (in_state or From.SAID in uses.kinds):
            return None
        if old in self._held and not in_state:  # it is the tools' own, which no task can rename
            return None
        parameters = [parameter for _, parameter in uses.roles]
        is_code = any(map(is_identifier, parameters)) or old in self._keys
        if is_code and (runs := _LONG_RUN.findall(old)) and drawing.new_code(runs[-1], rng):
            # People also name a card by its last digits.
            return {runs[-1]: drawing.new_code(runs[-1], rng) or old}
        new = None
        if self._is_person(uses) and not self._echoes(old, old.split(" ")):
            new = drawing.new_name(old, rng)
        elif is_code and "." not in old and not self._echoes(old, [old]):
            new = drawing.new_code(old, rng)
        if new is None and any(map(_LABEL.search, parameters)) and self._is_only_a_label(old):
            new = drawing.new_label(old, rng)
        if new is None and in_state and uses.plain and isinstance(uses.value, str):
            # A lookup's key; what is merely written may be anything that the state also holds.
            new = self._seen(old, uses, rng) if self._state.count(json.dumps(old)) == 1 else None
        return {old: new} if new else None

    def _request(self, old: str, uses: _Uses, rng: random.Random) -> _Renames | None:
        """Another thing to ask for, where nothing else was worked out from this one."""
        said = mentions(self._words, old)
        roles = {parameter for _, parameter in uses.roles}
        if self._derived or (uses.computed and not isinstance(uses.value, str)):
            return None
        if From.SAID not in uses.kinds or len(said) > uses.times_said:
            return None
        if isinstance(uses.value, str):
            is_bound = uses.has_pronoun and self._is_person(uses)
            new = self._seen(old, uses, rng) if uses.plain and not is_bound else None
            return {old: new} if new else None
        if len(roles) > 1 or any(map(is_identifier, roles)) or mentions(self._state, old):
            return None
        if uses.choices or not re.fullmatch(r"[\d.]+", old) or not (uses.plain or uses.value >= 10):
            return None
        known = self._library.values(uses.roles[0]) if uses.plain else []
        seen = [value for value in known if not isinstance(value, str)]
        return {old: drawing.new_quantity(old, seen, rng)}

    def _seen(self, old: str, uses: _Uses, rng: random.Random) -> str | None:
        """A text that the parameter takes elsewhere."""
        options = uses.choices or self._library.values(uses.roles[0])
        texts = [one for one in options if isinstance(one, str) and not self._is_phrase(one)]
        texts = [one for one in texts if one != old]
        if not texts or self._is_phrase(old) or self._echoes(old, [old]):
            return None
        new = rng.choice(texts)
        # A name that is to be unknown borrows only a word.
        return f"{new.split()[-1]} {old.split()[-1]}" if uses.is_unknown else new

    def _is_phrase(self, text: str) -> bool:
        """Whether it is prose, rather than the name of something that the tools hold."""
        return len(text.split()) > 3 and text not in self._held

    def _is_person(self, uses: _Uses) -> bool:
        """Whether most of the parameter's values are first names, as Paris alone is too."""
        known = {spell(value) for value in [uses.value, *self._library.values(uses.roles[0])]}
        mostly_names = 2 * sum(map(drawing.is_name, known)) > len(known)
        return mostly_names and drawing.is_name(spell(uses.value))

    def _is_only_a_label(self, old: str) -> bool:
        """Whether the word is never used as prose, and no other argument is made from it."""
        said = mentions(self._words, old)
        quoted = all(self._words[max(0, m.start() - 1)] in "'\"`/" for m in said)
        stem = old.rpartition(".")[0] or old
        others = [text for text in self._uses if stem.lower() in text.lower() and text != old]
        implied = any(From.IMPLIED in self._uses[text].kinds for text in others)
        exact = all(match[0] == old for match in said)
        return exact and not implied and (quoted or stem != old)

    def _echoes(self, old: str, parts: Sequence[str]) -> bool:
        """Whether a part of it also stands where a replacement would not reach."""
        texts = [self._words, *(text for text in self._uses if text != old)]
        rest = re.sub(rf"(?<!\w){re.escape(old)}(?!\w)", " ", " ".join(texts)).lower()
        return any(re.search(rf"(?<![^\W_]){re.escape(part.lower())}", rest) for part in parts)


def _was_returned(value: Value, trace: Trace) -> bool:
    """Whether a result holds the value before any call takes it."""
    for sources, result in zip(trace.sources, trace.results, strict=True):
        if any(source.value == value for source in sources.values()):
            return False
        if value in offered_by(result).values():
            return True
    return False
