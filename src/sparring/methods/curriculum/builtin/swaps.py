"""Puts another task's scene, or only its wording, in the place of a scene."""

import json
import random
import re
from collections.abc import Sequence
from dataclasses import replace

from sparring.methods.curriculum.author import Brief
from sparring.methods.curriculum.builtin.library import Library
from sparring.methods.curriculum.builtin.scenes import ANSWER, Scene, placed_slots
from sparring.methods.curriculum.traces import From
from sparring.methods.curriculum.values import in_words, is_value, leaves, mentions, spell
from sparring.types import State

_MOST_SPELT_OUT = 3  # more are a list that the agent is meant to look up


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
    return _about_the_same_things(rng.choice(donors), host) if donors else None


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
        in_story = donor.follows == follows and not _digresses(donor, topics)
        if (index or donor.can_open) if donor.is_plain else in_story:
            pairs = list(zip(donor.said, host.said, strict=True))
            values = {
                spell(theirs.source.value): spell(ours.source.value) for theirs, ours in pairs
            }
            if len(values) == len({spell(ours.source.value) for ours in host.said}):
                options.append(donor.saying(values))
    if not options:
        return None
    turns = [
        ours.model_copy(update={"user": theirs.user, "reply": theirs.reply})
        for ours, theirs in zip(host.turns, rng.choice(options).turns, strict=True)
    ]
    return replace(host, turns=tuple(turns))


def spelt_out(scene: Scene, state: State) -> Scene:
    """The scene, saying the texts that its calls take and that no agent could find or work out."""
    held, request = json.dumps(state, ensure_ascii=False), scene.turns[-1]
    words = " ".join(turn.user for turn in scene.turns)
    unsaid = {
        f'Use "{value}" for the {in_words(str(slot.place[0]))}.': None
        for slot in scene.slots
        if isinstance(value := slot.source.value, str) and re.search("[a-z]{3}", value)
        if slot.place != ANSWER and not mentions(held, value)
        if slot.source.kind == From.IMPLIED
        or (slot.source.kind == From.SAID and " " in value and value not in words)
    }
    if len(unsaid) > _MOST_SPELT_OUT:
        return scene
    last = request.model_copy(update={"user": " ".join([request.user, *unsaid])})
    return replace(scene, turns=(*scene.turns[:-1], last))


def _topics(scene: Scene) -> set[str]:
    """The words of a scene's task, and of the tools that it calls."""
    trace = scene.origin
    texts = [*(turn.user for turn in trace.task.turns), *(in_words(c.name) for c in trace.calls)]
    return set(re.findall(r"\w+", " ".join(texts).lower()))


def _digresses(donor: Scene, topics: set[str]) -> bool:
    """Whether it speaks of what only other tools are about, as in "now that the tank is full"."""
    # A tool's first word is mostly a verb, which any request may use.
    nouns = {word for tool in donor.origin.tools for word in in_words(tool.name).split()[1:]}
    said = re.findall(r"\w{4,}", " ".join(turn.user for turn in donor.turns).lower())
    return not topics.issuperset(nouns.intersection(said))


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


def _about_the_same_things(donor: Scene, host: Scene) -> Scene:
    """The donor with the host's values, where either names a part of its own state."""
    theirs, ours = (json.dumps(one.origin.task.state, ensure_ascii=False) for one in (donor, host))
    given = {slot.place: slot.source.value for slot in host.said}
    values = {
        spell(slot.source.value): spell(given[slot.place])
        for slot in donor.said
        if slot.place in given
        and (mentions(theirs, slot.source.value) or mentions(ours, given[slot.place]))
    }
    return donor.saying(values)
