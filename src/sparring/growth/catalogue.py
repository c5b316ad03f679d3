"""What the seeds and the schemas know of each field: its values, and other names for them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from sparring.chat.schemas import merged
from sparring.growth.mentions import Key, Kind, Spelling, key_of, kind_of
from sparring.growth.unserved import unserved_requests
from sparring.jsontext import json_or_text, leaves
from sparring.types import LogEntry, State, Task, Tool

_EXAMPLES = re.compile(r"(?:such as|e\.g\.,?|for example,?) ([^.;()]+)", re.IGNORECASE)
_MOST_VALUES = 200


def values_in(entry: LogEntry) -> Iterator[tuple[str, object]]:
    """Each argument of an entry's calls, or each part of its result, with its field's name."""
    is_result = entry.role == "tool"
    return _named(json_or_text(entry.content) if is_result else [c.arguments for c in entry.calls])


def _named(data: object) -> Iterator[tuple[str, object]]:
    for path, value in leaves(data):
        if names := [name for name in path if not name.isdigit()]:
            yield names[-1], value


class Catalogue:
    """Values are kept in the order in which they were met, so that draws repeat."""

    def __init__(self, tasks: Sequence[Task], tools: Sequence[Tool]) -> None:
        self._asked: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        self._held: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        self._uses: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)  # one a log
        self.schemas = {
            (tool.name, name): merged(schema)
            for tool in tools
            for name, schema in merged(tool.parameters)["properties"].items()
        }
        self.required = {(t.name, name) for t in tools for name in merged(t.parameters)["required"]}
        self.unserved = unserved_requests(tools)
        self.spoken: set[tuple[str, str]] = set()  # the arguments that some user said verbatim
        self.aliases: dict[str, dict[str, None]] = defaultdict(dict)
        for task in tasks:
            self._learn_values(task.log or [], task.state)
            self._learn_aliases(task.log or [])
        self.spellings: dict[Key, Spelling] = {}
        for value in (value for key in self._asked for value in self.values(*key)):
            if kind_of(value) == Kind.TEXT:
                self.spellings[key_of(value)] = Spelling(Kind.TEXT, value)
        for value, names in self.aliases.items():
            self.spellings |= {key_of(name): Spelling(Kind.TEXT, value, "alias") for name in names}

    def values(self, tool: str, name: str) -> list[str]:
        """What an argument may be. Fields with many values in common pool them."""
        schema, own = self.schemas.get((tool, name), {}), self._asked.get((tool, name), {})
        if "enum" in schema:
            return [str(value) for value in schema["enum"] if kind_of(value)]
        values = own | self._held.get((tool, name), {})
        for other in self._asked.values():
            if len(other.keys() & own.keys()) >= max(2, len(own) / 3):
                values |= other
        listed = _EXAMPLES.findall(str(schema.get("description", "")))
        for example in (part for text in listed for part in re.split(r",| or ", text)):
            _add(values, example.strip(" '\""))
        return list(values)

    def commonness(self, tool: str, name: str, value: str) -> float:
        """How often a variant must keep a value for it to stay as common as it is in the seeds.

        A value that is used once turns up in the other logs' variants, if there are any.
        """
        uses = self._uses[tool, name]
        return (uses[value] - 1) / uses.total() if uses.total() > 1 else 0.5

    def names(self, tool: str, name: str) -> list[list[str]]:
        """The words of each name, for a field such as a title, whose values never repeat."""
        uses = self._uses[tool, name]
        is_open = len(uses) == uses.total() > 2 and "enum" not in self.schemas.get((tool, name), {})
        named = (value.split() for value in uses if re.fullmatch(r"[A-Z]\D+ \D+", value))
        return list(named) if is_open else []

    def of_kind(self, kind: Kind) -> list[str]:
        """Every argument of a kind, in any field."""
        return sorted({v for values in self._asked.values() for v in values if kind_of(v) == kind})

    def _learn_values(self, log: Sequence[LogEntry], state: State) -> None:
        """Results and states serve only the tools used beside them: a hotel's name is no cafe's."""
        calls = [call for entry in log for call in entry.calls]
        for call in calls:
            for name, value in call.arguments.items():
                _add(self._asked[call.name, name], value)
        given = ((call.name, *pair) for call in calls for pair in call.arguments.items())
        for tool, name, text in dict.fromkeys((tool, name, str(v)) for tool, name, v in given):
            self._uses[tool, name][text] += 1
        held = [pair for entry in log if entry.role == "tool" for pair in values_in(entry)]
        for name, value in [*held, *_named(state)]:
            for tool in dict.fromkeys(call.name for call in calls):
                _add(self._held[tool, name], value)

    def _learn_aliases(self, log: Sequence[LogEntry]) -> None:
        said = "\n".join(entry.content for entry in log if entry.role == "user")
        for call in (call for entry in log for call in entry.calls):
            texts = {name: str(value).lower() for name, value in call.arguments.items()}
            self.spoken |= {(call.name, n) for n, v in texts.items() if v[3:] and v in said.lower()}
        # A name from a result is cut short in ways that no one else would use.
        shown: set[object] = set()
        for entry, value in ((one, value) for one in log for _, value in values_in(one)):
            if not entry.calls:
                shown.add(value)
                continue
            if not (isinstance(value, str) and kind_of(value) == Kind.TEXT and value[0].isupper()):
                continue
            ways, words = [rf"(?i:{re.escape(value)}), [A-Z]{{2}}"], value.split()
            if len(words) == 2 and value.lower() not in said.lower() and value not in shown:
                initials = re.escape("".join(word[0] for word in words))
                first, second, last = map(re.escape, (words[0], words[1][:3], words[-1]))
                ways += [rf"{initials}[A-Z]?", rf"{first} {second}\w*", last]
            self.aliases[value] |= dict.fromkeys(re.findall(rf"\b(?:{'|'.join(ways)})\b", said))


def _add(values: dict[str, None], value: object) -> None:
    if kind_of(value) and len(values) < _MOST_VALUES:
        values[str(value)] = None
