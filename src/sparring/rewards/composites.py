"""Composite tools, expanded to the atomic calls that they bundle."""

from collections import Counter
from collections.abc import Iterable

from sparring.types import Call, Composites, Episode


def atomic_calls(calls: Iterable[Call | None], composites: Composites) -> list[Call]:
    """Expand composites in order, and drop calls that could not be parsed."""
    return [part for call in calls if call for part in _expanded(call, composites)]


def turn_calls(episode: Episode, index: int) -> tuple[list[Call], list[Call]]:
    """A turn's reference calls and the calls that were made, both as atomic calls."""
    wanted = episode.task.turns[index].calls or []
    made = (action.call for action in episode.turns[index].actions)
    return atomic_calls(wanted, episode.composites), atomic_calls(made, episode.composites)


def atomic_keys(calls: Iterable[Call | None], composites: Composites) -> Counter[str]:
    return Counter(call.key for call in atomic_calls(calls, composites))


def variable(value: object) -> str | None:
    """The name in a "$name" value, or None for any other value."""
    is_variable = isinstance(value, str) and value[:1] == "$" and value[1:].isidentifier()
    return str(value)[1:] if is_variable else None


def _expanded(call: Call, composites: Composites) -> list[Call]:
    if not (parts := composites.get(call.name)):
        return [call]
    used = {variable(value) for part in parts for value in part.arguments.values()}
    # Arguments that no part takes must still count as spurious, so the first one carries them.
    spare = {f"${key}": value for key, value in call.arguments.items() if key not in used}
    expanded = []
    for part in parts:
        arguments = {
            key: call.arguments[name] if name else value
            for key, value in part.arguments.items()
            if (name := variable(value)) is None or name in call.arguments
        }
        expanded.append(Call(name=part.name, arguments=arguments | spare))
        spare = {}
    return expanded
