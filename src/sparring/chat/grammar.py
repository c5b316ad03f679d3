"""Keeps a reply to a JSON Schema, token by token."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sparring.errors import InputError

if TYPE_CHECKING:
    from llguidance import LLMatcher

# Spaced as models usually write it. Free spacing lets a small model pad without end.
_SPACING: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


@dataclass(frozen=True)
class Compiled:
    """A compiled schema. Calling it makes a fresh matcher for one reply."""

    schema: dict[str, Any]
    first: "LLMatcher"

    def __call__(self) -> "LLMatcher":
        return self.first.deep_copy()


class Grammars:
    def __init__(self, tokenizer: Any, end_of_turn: int) -> None:
        from llguidance import LLTokenizer

        self._tokenizer = LLTokenizer(tokenizer.backend_tokenizer.to_str(), eos_token=end_of_turn)

    def constraint(self, schema: dict[str, Any]) -> Compiled:
        """Compile a schema. Raises InputError if it cannot be enforced."""
        from llguidance import LLMatcher

        options = _SPACING | {"coerce_one_of": True}
        try:
            grammar = LLMatcher.grammar_from_json_schema(schema, overrides=options)
            first = LLMatcher(self._tokenizer, grammar, log_level=0)
            fault = first.get_error()
        except ValueError as error:
            fault = str(error)
        if fault:
            raise InputError(f"the JSON schema cannot be enforced: {fault.splitlines()[0]:.200}")
        return Compiled(schema, first)
