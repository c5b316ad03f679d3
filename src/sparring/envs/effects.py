"""Whether a call wrote, and whether the state shows all that it wrote."""

from dataclasses import dataclass
from enum import Enum, auto

from sparring.jsontext import leaves
from sparring.types import Call, State


class Effect(Enum):
    """Whether a call changed nothing, changed the state, or may have written unseen."""

    NONE = auto()
    SEEN = auto()
    UNSEEN = auto()  # only the call itself tells what it may have done


@dataclass(frozen=True)
class Footprint:
    """What a tool can touch besides the visible state."""

    hidden: object = None  # what it can touch that the state leaves out
    consults: bool = False  # whether it returns stored data; if not, it counts as a write
    escapes: bool = False  # whether it reaches something that cannot be looked at
    is_live: bool = False  # whether what it does may outlast the episode
    is_vouched: bool = True  # whether the user chose what the state shows


def effect_of(
    call: Call, before: tuple[State, Footprint], after: tuple[State, Footprint], *, writes: bool
) -> Effect:
    """Classify a successful call. It counts as a read only on evidence."""
    (old, earlier), (new, later) = before, after
    if later.escapes or earlier.hidden != later.hidden:
        return Effect.UNSEEN
    if old == new:
        return Effect.NONE if later.consults and not writes else Effect.UNSEEN
    return Effect.SEEN if later.is_vouched or _shows_arguments(call, old, new) else Effect.UNSEEN


def _shows_arguments(call: Call, old: State, new: State) -> bool:
    """Whether each value is in what changed. A count of emails does not say who got them."""
    changed = [name for name in old | new if old.get(name) != new.get(name)]
    was, now = (dict(leaves([state.get(name) for name in changed])) for state in (old, new))
    shown = {part for path, leaf in [*was.items(), *now.items()] for part in (*path[1:], leaf)}
    for path, leaf in now.items():
        if isinstance(leaf, int | float) and isinstance(earlier := was.get(path), int | float):
            shown |= {round(leaf - earlier, 9), round(earlier - leaf, 9)}
    texts = {part.casefold() for part in shown if isinstance(part, str)}

    def is_shown(value: object) -> bool:
        if isinstance(value, str):
            return any(value.strip().casefold() in text for text in texts)
        return isinstance(value, bool | None) or value in shown or str(value) in texts

    return all(is_shown(value) for _, value in leaves(call.arguments))
