"""Turns the requests and replies that pass a proxy into logs."""

import json
import time
from collections.abc import Callable, Iterable
from itertools import accumulate

from sparring.addresses import without
from sparring.data.formats.reading import LogReader
from sparring.errors import InputError, describe
from sparring.jsontext import parse_json
from sparring.openai_api.reply import Json
from sparring.serving.streams import joined

_RESPONSES_REMEMBERED = 4096


class Recorder:
    """Logs each conversation once it has been quiet for `hold` seconds, as far as it has come."""

    def __init__(
        self, log: Callable[[Json], None], note: Callable[[str], None], hold: float
    ) -> None:
        self._log, self._note, self._hold = log, note, hold
        self._reader = LogReader(_RESPONSES_REMEMBERED)
        self._held: dict[int, tuple[float, Json]] = {}  # by a hash of what was said

    def add(self, request: bytes, response: bytes, is_stream: bool, keys: Iterable[str]) -> None:
        """Only the messages and the tools are kept, and none of the caller's `keys` in them."""
        try:
            answer = (joined if is_stream else parse_json)(response.decode())
            row = {"request": parse_json(request.decode()), "response": answer}
            text = json.dumps(self._reader.chats(row, "A request"))
        except (InputError, ValueError, LookupError, TypeError, AttributeError) as error:
            self._note(f"A request was passed on, but not logged ({describe(error):.200}).")
            return
        for key in keys:
            text = without(key, text)
        for chat in json.loads(text):
            *earlier, whole = accumulate(map(_gist, chat["messages"]), lambda *two: hash(two))
            # Conversations may begin alike, so each request takes the place of only one.
            if known := [prefix for prefix in earlier if prefix in self._held]:
                del self._held[known[-1]]
            self._held[whole] = time.monotonic() + self._hold, chat
        self.flush(time.monotonic())

    def flush(self, now: float) -> None:
        """Log what is due by then."""
        for key in [key for key, (due, _) in self._held.items() if due <= now]:
            self._log(self._held.pop(key)[1])


def _gist(message: Json) -> int:
    """What stays the same when a client sends a reply back."""
    ids = [entry.get("id") for entry in message.get("tool_calls") or []]
    return hash(json.dumps([message["role"], message.get("content") or "", ids]))
