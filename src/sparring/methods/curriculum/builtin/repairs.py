"""Mends a state with parts of the state in which a borrowed call did work."""

import json
from collections.abc import Sequence
from typing import Any

from sparring.methods.curriculum.values import Value, mentions


def with_records(state: Any, donor: Any, wanted: Sequence[Value]) -> Any:
    """The state, plus those of the donor's records that it lacks and that name a wanted value."""

    def is_wanted(record: object) -> bool:
        text = json.dumps(record, ensure_ascii=False)
        return any(mentions(text, value) for value in wanted)

    if isinstance(state, dict) and isinstance(donor, dict):
        shared = {
            key: with_records(state[key], donor[key], wanted) for key in state if key in donor
        }
        new = {k: item for k, item in donor.items() if k not in state and is_wanted([k, item])}
        return state | shared | new
    if isinstance(state, list) and isinstance(donor, list):
        return state + [item for item in donor if item not in state and is_wanted(item)]
    return state


def with_switches(state: Any, donor: Any) -> Any:
    """Copy the donor's booleans, such as being logged in, into the state."""
    if not (isinstance(state, dict) and isinstance(donor, dict)):
        return state
    switches = {key: item for key, item in donor.items() if isinstance(item, bool)}
    inner = {key: with_switches(item, donor.get(key)) for key, item in state.items()}
    return inner | {key: item for key, item in switches.items() if key in state}


def changes(before: Any, after: Any) -> Any:
    """The part of `after` that differs, as an `expect` would state it."""
    if isinstance(before, dict) and isinstance(after, dict) and before.keys() <= after.keys():
        return {k: changes(before.get(k), v) for k, v in after.items() if before.get(k) != v}
    return after
