"""ShareGPT's `conversations`, with the roles that LLaMA-Factory adds for tools."""

from collections.abc import Iterator, Sequence

from sparring.data.formats.common import Json, parsed, result

_ROLES = {"human": "user", "gpt": "assistant", "chatgpt": "assistant", "model": "assistant"}
_RESULTS = ("observation", "function_response")


def recognises(turn: Json) -> bool:
    """Whether it is a ShareGPT turn, or has a LLaMA-Factory role under OpenAI's keys."""
    return "from" in turn or turn.get("role") in ("function_call", *_RESULTS)


def messages(turn: Json, earlier: Sequence[Json]) -> Iterator[Json]:
    """The turn as messages. One observation may list the results of parallel calls."""
    role = str(turn.get("from", turn.get("role"))).lower()
    value = turn.get("value", turn.get("content"))
    weight = {"weight": 0 if turn.get("loss") is False else turn.get("weight")}
    if role == "function_call":
        if isinstance(calls := parsed(value), str):
            raise ValueError("a 'function_call' is not valid JSON")
        yield {"role": "assistant", "tool_calls": calls} | weight
    elif role in _RESULTS:
        waiting = len(earlier[-1].get("tool_calls") or []) if earlier else 0
        listed = parsed(value)
        is_list = isinstance(listed, list) and len(listed) == waiting > 1
        yield from (result(None, one) for one in (listed if is_list else [value]))
    else:
        yield turn | {"role": _ROLES.get(role, role), "content": value} | weight
