"""Puts another task's scene, or only its wording, in the place of a scene."""

import json
import random
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from sparring.methods.curriculum.author import Brief
from sparring.methods.curriculum.builtin.library import Library
from sparring.methods.curriculum.builtin.scenes import ANSWER, Scene, Slot, placed_slots
from sparring.methods.curriculum.merging import is_merged
from sparring.methods.curriculum.traces import From, user_text
from sparring.methods.curriculum.values import (
    closed,
    in_words,
    is_identifier,
    is_value,
    leaves,
    mentions,
    spell,
)
from sparring.types import State

_MOST_SPELT_OUT = 3  # more are a list that the agent is meant to look up
_READING_VERBS = ("check", "display", "get", "read", "retrieve", "show", "view")


def other_scene(
    scenes: Sequence[Scene], index: int, library: Library, brief: Brief, rng: random.Random
) -> Scene | None:
    """A scene with other tools that feeds, and is fed by, the same calls as the one at `index`."""
    # Later requests may speak of this one, unless their slots are all that they depend on.
    if not all(scene.is_plain and scene.is_portable for scene in scenes[index:]):
        return None
    offered = {tool.name for tool in brief.seed.tools}
    wiring, host = _wiring(scenes), scenes[index]
    present = {scene.tools[-1] for scene in scenes if scene.tools}
    donors = [
        donor
        for donor in library.scenes_like(host)
        if donor.is_plain
        and donor.tools[-1] not in present
        and offered.issuperset(donor.tools)
        and brief.blocked_tools.isdisjoint(set(donor.tools) - set(host.tools))
        and (index or donor.can_open)
        and _wiring([*scenes[:index], donor, *scenes[index + 1 :]]) == wiring
    ]
    return _with_host_values(rng.choice(donors), host) if donors else None


def other_wording(
    scenes: Sequence[Scene], index: int, library: Library, rng: random.Random
) -> Scene | None:
    """The scene at `index` in the words of another that makes the same calls."""
    host = scenes[index]
    # With the same calls, another question may still have another answer.
    if not host.is_portable or any(turn.answer for turn in host.turns):
        return None
    follows = scenes[index - 1].tools if index else None
    options, topics = [], _topics(host)
    for donor in library.scenes_like(host):
        if donor.tools != host.tools or _form(donor) != _form(host):
            continue
        in_story = donor.follows == follows and topics.issuperset(_asides(donor))
        if (index or donor.can_open) if donor.is_plain else in_story:
            old, new = ([spell(slot.source.value) for slot in one.said] for one in (donor, host))
            values = dict(zip(old, new, strict=True))
            if len(values) == len(set(new)):
                options.append(donor.renamed(values))
    if not options:
        return None
    if not host.is_plain:  # an aside may ask for more than the calls do
        own = _asides(host)
        options = [one for one in options if _asides(one) <= own or len(_asides(one)) < len(own)]
        fewest = min((len(_asides(one)) for one in options), default=0)
        options = [one for one in options if len(_asides(one)) == fewest] or [host]
    # A question goes with the words that leave it open. A report goes with its own results.
    turns = [
        ours.model_copy(
            update={"user": theirs.user, "reply": (ours if ours.calls else theirs).reply}
        )
        for ours, theirs in zip(host.turns, rng.choice(options).turns, strict=True)
    ]
    return replace(host, turns=tuple(turns))


def spelt_out(scene: Scene, state: State) -> Scene:
    """Add to the request the arguments and lookups that an agent could only guess."""
    held, request = json.dumps(state, ensure_ascii=False), scene.turns[-1]
    unsaid = [one for one in scene.slots if one.place != ANSWER and _is_a_guess(one, scene, held)]
    few = len({slot.source.value for slot in unsaid}) <= _MOST_SPELT_OUT
    hints = dict.fromkeys(_hint(slot, scene) for slot in unsaid if few)
    additions = [*hints, *_unasked_lookups(scene)]
    if not additions:
        return scene
    last = request.model_copy(update={"user": " ".join([closed(request.user), *additions])})
    return replace(scene, turns=(*scene.turns[:-1], last))


def _hint(slot: Slot, scene: Scene) -> str:
    """A sentence that gives a slot's value, with the rest of the list that it is in."""
    depth, name = max((n, key) for n, key in enumerate(slot.place, 1) if isinstance(key, str))
    arguments = leaves(scene.calls[slot.call].arguments)
    values = [leaf for place, leaf in arguments if place[:depth] == slot.place[:depth]]
    *others, last = (f'"{one}"' if isinstance(one, str) else spell(one) for one in values)
    shown = f"{', '.join(others)} and {last}" if others else last
    return f"Use {shown} for the {in_words(name)}."


def _unasked_lookups(scene: Scene) -> Iterator[str]:
    """A request for each lookup that a story's reference makes on the way, and does not use."""
    used = {slot.link.name for slot in scene.slots if slot.link} | set(scene.tools[-1:])
    words = user_text(scene.turns).lower()
    asks_for_all = scene.is_plain or is_merged(scene.turns[-1])
    for tool in dict.fromkeys([] if asks_for_all else scene.tools[:-1]):
        verb, _, thing = in_words(tool).partition(" ")
        others = {word for one in scene.tools if one != tool for word in in_words(one).split()}
        is_named = any(word in words for word in thing.split()[-1:] if word not in others)
        if verb in _READING_VERBS and thing and tool not in used and not is_named:
            yield f"Beforehand, {verb} the {thing}."


def _is_a_guess(slot: Slot, scene: Scene, state: str) -> bool:
    value, implied = slot.source.value, slot.source.kind == From.IMPLIED
    if not isinstance(value, str):
        # An id can be looked up, and in a plain task working a number out is the point.
        return implied and not scene.is_plain and not is_identifier(str(slot.place[0]))
    if not re.search("[a-z]{3}", value) or mentions(state, value):
        return False
    is_phrase = slot.source.kind == From.SAID and " " in value
    return implied or (is_phrase and all(value not in turn.user for turn in scene.turns))


def _topics(scene: Scene) -> set[str]:
    """The words of a scene's task, and of the tools that it calls."""
    trace = scene.origin
    texts = [user_text(trace.task.turns), *(in_words(call.name) for call in trace.calls)]
    return set(re.findall(r"\w+", " ".join(texts).lower()))


def _asides(scene: Scene) -> set[str]:
    """Its words that name what other tools are about, as in "now that the tank is full"."""

    def nouns(tools: Iterable[str]) -> set[str]:
        # A tool's first word is mostly a verb, which any request may use.
        names = [in_words(tool).split() for tool in tools]
        return {word for words in names for word in words[1:] or words if len(word) > 3}

    others = tuple(nouns(tool.name for tool in scene.origin.tools) - nouns(scene.tools))
    said = re.findall(r"\w+", user_text(scene.turns).lower())
    return {word for word in said if word.startswith(others)}


def _wiring(scenes: Sequence[Scene]) -> set[tuple[int | None, int, From]]:
    calls = [call for scene in scenes for call in scene.calls]
    return {
        (slot.link.target(calls[:made]), made, slot.link.kind)
        for made, slot in placed_slots(scenes)
        if slot.link
    }


def _form(scene: Scene) -> object:
    """What two scenes must share for the words of one to ask for the calls of the other."""
    words = [turn.user for turn in scene.turns]
    slots = [
        (
            slot.call,
            slot.place,
            slot.link,
            slot.source.value if slot.source.kind == From.SCHEMA else None,
            [bool(mentions(text, slot.source.value)) for text in words],
        )
        for slot in scene.slots
    ]
    switches = [
        [(place, leaf) for place, leaf in leaves(call.arguments) if not is_value(leaf)]
        for call in scene.calls
    ]
    return slots, switches


def _with_host_values(donor: Scene, host: Scene) -> Scene:
    """Give the donor the host's values, where either names a part of its own state."""
    theirs, ours = (json.dumps(one.origin.task.state, ensure_ascii=False) for one in (donor, host))
    given = {slot.place: slot.source.value for slot in host.said}
    values = {
        spell(slot.source.value): spell(given[slot.place])
        for slot in donor.said
        if slot.place in given
        and (mentions(theirs, slot.source.value) or mentions(ours, given[slot.place]))
    }
    return donor.renamed(values)
