"""The plain format, for text games: every reply is one action, such as `go to desk 1`."""

import re
from collections.abc import Sequence

from sparring.chat.calls import MalformedCall
from sparring.types import Call

_LABEL = re.compile(r"^\s*action\s*:", re.IGNORECASE)


class PlainFormat:
    """A reply's last line is its action, a call to `act`. Any lines above it are a thought."""

    name = "plain"
    start = re.compile(r"[^\n]*\S\s*\Z")
    first_characters = "\n"

    def write(self, calls: Sequence[Call]) -> str:
        return "\n".join(str(call.arguments.get("action", "")) for call in calls)

    def parse(self, reply: str) -> list[Call]:
        action = _LABEL.sub("", reply.strip().rpartition("\n")[2]).strip()
        if not action:
            raise MalformedCall("reply with one action.")
        return [Call(name="act", arguments={"action": action})]
