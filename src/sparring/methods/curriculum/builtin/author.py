"""The built-in author keeps the seed's graph of calls, and changes its scenes, values and words."""

import random
import re
from collections.abc import Sequence
from dataclasses import replace

from sparring.jsontext import json_or_text
from sparring.methods.curriculum.author import Author, Brief
from sparring.methods.curriculum.builtin.library import Library
from sparring.methods.curriculum.builtin.redrawing import Redrawing
from sparring.methods.curriculum.builtin.repairs import changes, with_records, with_switches
from sparring.methods.curriculum.builtin.scenes import (
    ANSWER,
    Scene,
    Slot,
    in_each_form,
    joined,
    placed_slots,
    scenes_of,
)
from sparring.methods.curriculum.builtin.swaps import other_scene, other_wording, spelt_out
from sparring.methods.curriculum.executor import Executor
from sparring.methods.curriculum.merging import with_merged_requests
from sparring.methods.curriculum.traces import From, Rejected, Trace, calls_of, user_text
from sparring.methods.curriculum.values import (
    KEY,
    Renaming,
    Value,
    is_value,
    leaves,
    like,
    mentions,
    offered_by,
    spell,
    with_leaf,
)
from sparring.rewards.checks import state_holds
from sparring.types import Call, Result, State, Task

_SWAP_CHANCE = 0.6  # for each scene; halved with each failed attempt
_MERGE_CHANCE = 0.5


class BuiltinAuthor(Author):
    """An author without a model. It changes only what it can trace, so words and calls agree."""

    def __init__(self, brief: Brief, library: Library, executor: Executor, seed: int) -> None:
        self._brief, self._library, self._executor = brief, library, executor
        self._rng = random.Random(seed)
        self._scenes: list[Scene] = []
        self._rename = Renaming({})
        self._old: dict[str, str] = {}  # by new value

    async def plan(self) -> Task:
        brief, rng, task = self._brief, self._rng, self._brief.seed.task
        own = scenes_of(brief.seed)
        if not (own[-1].is_plain or own[-1].calls or own[-1].turns[-1].answer):
            own.pop()  # no replay can confirm that the end of a story needs no call
        scenes = own.copy()
        # One request always stays, or the variant would not practise what its seed failed at.
        for index in rng.sample(range(len(scenes)), max(0, len(scenes) - 1)):
            if rng.random() < _SWAP_CHANCE / 2**brief.attempt:
                scenes[index] = other_scene(scenes, index, self._library, brief, rng) or own[index]
        replaced = [
            replace(old, slots=tuple(slot for slot in old.slots if slot.source.kind == From.RESULT))
            for old, scene in zip(own, scenes, strict=True)
            if old is not scene
        ]
        words = " ".join([task.system or "", *(t.user for t in joined(scenes, task).turns)])
        redrawing = Redrawing(scenes + replaced, words, brief.seed, self._library)
        entities, requested = redrawing.draw(brief.blocked_values, rng)
        self._rename = Renaming(entities)
        self._old = {value: old for old, value in (entities | requested).items()}
        self._scenes = [scene.renamed(entities | requested) for scene in scenes]
        changed = {"state": self._renamed(task.state), "system": self._rename(task.system)}
        return joined(self._scenes, task).model_copy(update=changed)

    async def fill(self, draft: Task, done: Sequence[Result]) -> Call:
        calls, results = calls_of(draft), [result.text for result in done]
        call = calls[len(done)]
        for made, slot in placed_slots(self._scenes):
            if made == len(done) and slot.link and slot.place != ANSWER:
                value = self._follow(slot, calls[:made], results)
                call = Call(name=call.name, arguments=with_leaf(call.arguments, slot.place, value))
        return call

    async def patch(self, draft: Task, call: Call, failure: Result) -> State | None:
        values = [leaf for _, leaf in leaves(call.arguments) if is_value(leaf)]
        for scene in self._scenes:
            if scene.origin is not self._brief.seed and call.name in scene.tools:
                donor = self._renamed(scene.origin.task.state)
                mended = with_records(draft.state, donor, values), with_switches(draft.state, donor)
                if state := next((one for one in mended if one != draft.state), None):
                    return dict(state)
        # The tools may know a value that the state does not hold. The next plan leaves it.
        text = " ".join(map(spell, values))
        self._brief.blocked_values.update(old for new, old in self._old.items() if new in text)
        return None

    async def word(self, trace: Trace, *, rewrite: bool) -> Task:
        scenes = scenes_of(replace(trace, task=await self._with_checks(trace)))
        for index in range(len(scenes)) if rewrite else []:
            scenes[index] = other_wording(scenes, index, self._library, self._rng) or scenes[index]
            scenes[index] = spelt_out(scenes[index], trace.task.state)
        task = joined(scenes, trace.task)
        if rewrite and not scenes[0].is_plain and self._rng.random() < _MERGE_CHANCE:
            task = task.model_copy(update={"turns": with_merged_requests(task.turns, self._rng)})
        return task

    async def judge(self, trace: Trace) -> str | None:
        seed = self._brief.seed
        words = " ".join(
            f"{turn.user} {turn.reply} {turn.rubric} {turn.reply_has}" for turn in trace.task.turns
        )
        for index, call in enumerate(trace.calls):
            if call.name != seed.calls[index].name:
                continue
            before = self._rename(json_or_text(seed.results[index]))
            now = json_or_text(trace.results[index])
            if _outline(before) != _outline(now):
                raise Rejected("other_outcome")
            was, current = dict(leaves(before)), dict(leaves(now))
            for place, old in was.items():
                gone = is_value(old) and len(spell(old)) > 1 and current.get(place, old) != old
                is_told = gone and any(mentions(words, w) for w in in_each_form(*[spell(old)] * 2))
                if is_told and not mentions(trace.results[index], old):
                    return f"The user speaks of {old!r}, which is no longer so."
        if any(map(_withholds_nothing, scenes_of(trace))) or _has_a_stray_year(seed):
            raise Rejected("bad_reference")
        return None

    def vouches_for(self, value: Value) -> bool:
        """True for a value that the seed implied too, since its words are unchanged."""
        sources = (slot.source for _, slot in placed_slots(self._scenes))
        return any(source.kind == From.IMPLIED and source.value == value for source in sources)

    def _follow(self, slot: Slot, before: Sequence[Call], results: Sequence[str]) -> Value:
        """Resolve a slot's link against the new calls and results."""
        link, planned = slot.link, slot.source.value
        if link is None or (target := link.target(before)) is None:
            raise Rejected("lost_value")
        if link.kind == From.EARLIER:
            return like(before[target].arguments[link.name], planned)
        offered = offered_by(results[target])
        value = offered.get(tuple(self._rename(k) if isinstance(k, str) else k for k in link.place))
        if value is None:
            raise Rejected("lost_value")
        moved = value != planned and spell(planned) in map(spell, offered.values())
        if moved and (KEY in link.place or any(isinstance(key, int) for key in link.place)):
            raise Rejected("lost_value")  # the user may have meant the thing, or its position
        if link.decimals is not None and isinstance(value, float):
            value = round(value, link.decimals)
        return like(value, planned)

    async def _with_checks(self, trace: Trace) -> Task:
        """The task with the replies, answers and expected states that its calls lead to."""
        turns, index, made = list(trace.task.turns), -1, 0
        told: dict[str, str] = {}
        states = await self._executor.states(trace.task) if any(t.expect for t in turns) else []
        for scene in self._scenes:
            told |= scene.changed_values(trace.results[made : made + len(scene.calls)])
            for own in range(index + 1, index + 1 + len(scene.turns)):
                reply = Renaming(told)(turns[own].reply)
                turns[own] = turns[own].model_copy(update={"reply": reply})
            index, made = index + len(scene.turns), made + len(scene.calls)
            for slot in (slot for slot in scene.slots if slot.place == ANSWER and slot.link):
                answer = self._follow(slot, trace.calls[:made], trace.results)
                if answer != slot.source.value:
                    turns[index] = turns[index].model_copy(update={"answer": [spell(answer)]})
            expect, borrowed = turns[index].expect, scene.origin is not self._brief.seed
            if expect and (borrowed or not state_holds(expect, states[index + 1])):
                changed = changes(states[index], states[index + 1])
                if not (expect := {name: changed[name] for name in expect if name in changed}):
                    raise Rejected("no_effect")
                turns[index] = turns[index].model_copy(update={"expect": expect})
        return trace.task.model_copy(update={"turns": turns})

    def _renamed(self, state: State) -> State:
        """Rename within a state. Its top keys are the toolbox's parameters, and stay."""
        return {name: self._rename(part) for name, part in state.items()}


def _outline(result: object) -> object:
    """A result's shape, which tells an empty search from one with hits."""
    if isinstance(result, dict):
        return {key: bool(item) for key, item in result.items() if isinstance(item, dict | list)}
    return bool(result) if isinstance(result, list) else None


def _withholds_nothing(scene: Scene) -> bool:
    """Whether the agent must ask for a value that it has been given already."""
    *asked, answer = (turn.user for turn in scene.turns)
    given = [slot.source.value for slot in scene.said if mentions(answer, slot.source.value)]
    repeated = given and all(mentions(" ".join(asked), value) for value in given)
    return bool(repeated) and not scene.turns[-1].new_tools


def _has_a_stray_year(trace: Trace) -> bool:
    """Whether an argument that the agent must spell has a year that nothing tells it."""
    known = f"{user_text(trace.task.turns)} {trace.task.state}"
    implied = (source.value for source in trace.all_sources if source.kind == From.IMPLIED)
    texts = [value for value in implied if isinstance(value, str)]
    return any(year not in known for year in re.findall(r"\b(?:19|20)\d\d\b", " ".join(texts)))
