"""Keeps a reply to a JSON Schema, token by token."""

from dataclasses import dataclass
from typing import Any

from sparring.errors import InputError

# Spaced as models usually write it. Free spacing lets a small model pad without end.
_SPACING: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class Matcher:
    """Follows one reply."""

    def __init__(self, matcher: Any) -> None:
        self._matcher = matcher

    def allowed(self) -> bytes:
        """A byte for each token, which is zero unless the token may come next."""
        return bytes(self._matcher.compute_logit_bias())

    def take(self, token: int) -> None:
        """Go on after a token."""
        self._matcher.consume_token(token)


@dataclass(frozen=True)
class Compiled:
    """Makes a matcher for each reply."""

    schema: dict[str, Any]
    first: Any

    def __call__(self) -> Matcher:
        return Matcher(self.first.deep_copy())


class Grammars:
    """Compiles schemas for one tokenizer."""

    def __init__(self, tokenizer: Any, end_of_turn: int) -> None:
        from llguidance import LLTokenizer

        self._tokenizer = LLTokenizer(tokenizer.backend_tokenizer.to_str(), eos_token=end_of_turn)

    def constraint(self, schema: dict[str, Any]) -> Compiled:
        """Raises InputError if the schema cannot be kept."""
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
