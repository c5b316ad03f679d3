"""An index of the training tasks' scenes, and of the values seen for each parameter."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from sparring.methods.curriculum.builtin.references import other_references
from sparring.methods.curriculum.builtin.scenes import ANSWER, Scene, scenes_of
from sparring.methods.curriculum.traces import Trace, user_text
from sparring.methods.curriculum.values import Value, is_value, leaves

Role = tuple[str, str]  # a tool and one of its parameters


class Library:
    """Built from the training tasks alone, so that nothing held out can reach a variant."""

    def __init__(self, traces: Iterable[Trace]) -> None:
        self._scenes: dict[tuple[int, int], dict[str, Scene]] = defaultdict(dict)
        self._arguments: dict[Role, dict[Value, None]] = defaultdict(dict)
        self._fields: dict[Role, dict[Value, None]] = defaultdict(dict)
        portable = []
        for trace in traces:
            for scene in scenes_of(trace):
                portable += [scene] if scene.is_portable else []
                for slot in (slot for slot in scene.slots if slot.place != ANSWER):
                    role = scene.tools[slot.call], str(slot.place[0])
                    self._arguments[role][slot.source.value] = None
            self._note_fields(trace)
        for scene in [*portable, *other_references(portable)]:
            words = user_text(scene.turns)
            self._scenes[len(scene.turns), len(scene.calls)].setdefault(words, scene)

    def scenes_like(self, scene: Scene) -> Sequence[Scene]:
        """The portable scenes with as many turns and calls."""
        return list(self._scenes[len(scene.turns), len(scene.calls)].values())

    def values(self, role: Role) -> list[Value]:
        """What the parameter was given, and what the tool's states hold under its name."""
        return list(self._arguments[role] | self._fields[role])

    def _note_fields(self, trace: Trace) -> None:
        """Index the state's values by tool: a flight's destination is none for a file."""
        takers = defaultdict(list)
        for tool in trace.tools:
            for parameter in tool.parameters.get("properties", {}):
                takers[parameter].append(tool.name)
        for place, leaf in leaves([trace.task.state, trace.held]):
            for name in takers[place[-1]] if place and is_value(leaf) else []:
                self._fields[name, str(place[-1])][leaf] = None
