"""Pads a state with records that no request is about."""

import json
import random
from typing import Any

from sparring.jsontext import json_or_text
from sparring.methods.curriculum.builtin.drawing import new_code, new_name
from sparring.methods.curriculum.executor import Executor
from sparring.methods.curriculum.traces import From, Rejected, Trace
from sparring.methods.curriculum.values import Renaming, is_value, leaves, spell

_PADDED_TO = 12  # records in a collection, so that variants of variants stop growing


async def padded(trace: Trace, executor: Executor, rng: random.Random) -> Trace:
    """Add distractor records to the state, unless they could change what the task asks for."""
    sources = trace.all_sources
    by_position = any(isinstance(key, int) for source in sources for key in source.place)
    derived = any(source.kind == From.IMPLIED for source in sources)
    if by_position or derived or any(turn.answer or turn.expect for turn in trace.task.turns):
        return trace
    used = {spell(source.value) for source in sources}
    state = {name: _padded(part, used, rng) for name, part in trace.task.state.items()}
    try:
        longer = await executor.trace(trace.task.model_copy(update={"state": state}))
    except Rejected:
        return trace
    pairs = zip(map(json_or_text, trace.results), map(json_or_text, longer.results), strict=True)
    return longer if all(_extends(*pair) for pair in pairs) else trace


def _padded(part: Any, used: set[str], rng: random.Random) -> Any:
    if not isinstance(part, dict | list) or not part:
        return part
    records = list(part.items()) if isinstance(part, dict) else [("", item) for item in part]
    is_collection = all(isinstance(record, dict) for _, record in records) and (
        isinstance(part, list) or all(new_code(key, rng) or new_name(key, rng) for key in part)
    )
    if not is_collection:
        return {k: _padded(v, used, rng) for k, v in records} if isinstance(part, dict) else part
    for _ in range(_PADDED_TO - len(records)):
        key, record = rng.choice(records)
        taken = json.dumps(records)
        olds = {spell(leaf) for _, leaf in leaves([key, record]) if is_value(leaf)}
        new = {old: new_name(old, rng) or new_code(old, rng) or old for old in sorted(olds)}
        changed = [value for old, value in new.items() if value != old]
        if changed and not used.intersection(new.values()) and not any(v in taken for v in changed):
            records.append(tuple(Renaming(new)([key, record])))
    return dict(records) if isinstance(part, dict) else [record for _, record in records]


def _extends(short: Any, long: Any) -> bool:
    if isinstance(short, dict) and isinstance(long, dict):
        return all(key in long and _extends(item, long[key]) for key, item in short.items())
    if isinstance(short, list) and isinstance(long, list):
        return all(item in long for item in short)
    return bool(short == long)
