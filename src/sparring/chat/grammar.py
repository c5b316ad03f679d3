"""Keeps a reply to a JSON Schema, or its calls to their tools, token by token."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import regex

from sparring.chat.call_syntax import JSON_OPTIONS, calls_grammar
from sparring.chat.calls import CallFormat, reasoning_end
from sparring.chat.compact import CompactFormat
from sparring.chat.plain import PlainFormat
from sparring.errors import InputError
from sparring.types import Schema, Tool

if TYPE_CHECKING:
    from llguidance import LLMatcher

_TOOL_LISTS_KEPT = 64


class Held:
    """A reply that must fit one of some grammars. Where it fits none, it is steered to the last."""

    def __init__(self, size: int, stop_ids: frozenset[int], *matchers: "LLMatcher") -> None:
        self._size, self._stop_ids = size, stop_ids
        self._matchers = [matcher.deep_copy() for matcher in matchers]

    def take(self, token: int) -> bool:
        if token in self._stop_ids:
            return any(matcher.is_accepting() for matcher in self._matchers)
        if token >= self._size:  # a spare row of the model's, which would break a matcher
            return False
        fitting = [matcher for matcher in self._matchers if matcher.try_consume_tokens([token])]
        self._matchers = fitting or self._matchers
        return bool(fitting)

    def allowed(self) -> bytes | None:
        return self._matchers[-1].compute_logit_bias()

    def forced(self) -> list[int]:
        return self._matchers[0].compute_ff_tokens() if len(self._matchers) == 1 else []


class HeldOnceCalling:
    """A reply that is free until it begins a call, so whether to call stays the model's choice.

    `begun` gives the tokens of the call that a reply has begun, if any.
    """

    def __init__(self, begun: Callable[[list[int]], list[int]], hold: Callable[[], Held]) -> None:
        self._begun, self._hold = begun, hold
        self._tokens: list[int] = []
        self._held: Held | None = None

    def take(self, token: int) -> bool:
        if self._held:
            return self._held.take(token)
        if call := self._begun([*self._tokens, token]):
            if not all(map((held := self._hold()).take, call)):
                return False
            self._held = held
        self._tokens.append(token)
        return True

    def allowed(self) -> bytes | None:
        return self._held.allowed() if self._held else None

    def forced(self) -> list[int]:
        return self._held.forced() if self._held else []


@dataclass(frozen=True)
class Compiled:
    """Calling it makes a fresh constraint for one reply. `schema` is set if that is all it asks."""

    make: Callable[[], Held | HeldOnceCalling]
    schema: Schema | None = None

    def __call__(self) -> Held | HeldOnceCalling:
        return self.make()


class Grammars:
    """Compiles constraints for one tokenizer and call format."""

    def __init__(
        self, tokenizer: Any, call_format: CallFormat, end_of_turn: int, stop_ids: frozenset[int]
    ) -> None:
        from llguidance import LLTokenizer

        self._own = tokenizer.backend_tokenizer
        self._tokenizer = LLTokenizer(self._own.to_str(), eos_token=end_of_turn)
        self._format, self._held = call_format, partial(Held, self._tokenizer.vocab_size, stop_ids)
        self._calls_matcher = lru_cache(_TOOL_LISTS_KEPT)(self._compile_calls)
        # A compact call shows only at its "(", when it is too late to mend the tool's name.
        early = r"\A\s*\K\[[^\W\d]|" if isinstance(call_format, CompactFormat) else ""
        self._start = regex.compile(early + call_format.start.pattern)

    def constraint(self, schema: Schema) -> Compiled:
        """A reply that fits a schema. Raises InputError if that cannot be enforced."""
        return Compiled(partial(self._held, self._json_matcher(schema)), schema)

    def calls(
        self,
        tools: Sequence[Tool],
        *,
        required: bool = False,
        parallel: bool = True,
        or_else: Schema | None = None,
    ) -> Compiled | None:
        """A reply whose calls are valid. One without is free, or fits the schema `or_else`."""
        if not tools or isinstance(self._format, PlainFormat):
            return None if or_else is None else self.constraint(or_else)
        matcher = self._calls_matcher(tuple(tool.model_dump_json() for tool in tools), parallel)
        if required:
            return Compiled(partial(self._held, matcher))
        if or_else is not None:
            return Compiled(partial(self._held, matcher, self._json_matcher(or_else)))
        return Compiled(partial(HeldOnceCalling, self._begun, partial(self._held, matcher)))

    def _begun(self, tokens: list[int]) -> list[int]:
        text = self._own.decode(tokens, skip_special_tokens=False)
        end = reasoning_end(text)
        start = None if end is None else self._start.search(text, end)
        return self._encode(text[start.start() :]) if start else []

    def _encode(self, text: str) -> list[int]:
        return list(self._own.encode(text, add_special_tokens=False).ids)

    def _tag(self, text: str) -> str:
        """An added token is no text to llguidance, so a tag is accepted as either."""
        token, *more = self._encode(text)
        is_added = not more and self._tokenizer.is_special_token(token)
        return f"({json.dumps(text)} | <[{token}]>)" if is_added else json.dumps(text)

    def _compile_calls(self, dumped: tuple[str, ...], parallel: bool) -> "LLMatcher":
        tools = list(map(Tool.model_validate_json, dumped))
        write = partial(calls_grammar, self._format, tag=self._tag, parallel=parallel)
        try:
            return self._matcher(lambda: write(tools))
        except InputError:  # too large to enforce, but names and syntax still can be
            return self._matcher(lambda: write([Tool(name=t.name, parameters={}) for t in tools]))

    def _json_matcher(self, schema: Schema) -> "LLMatcher":
        from llguidance import LLMatcher

        return self._matcher(
            lambda: LLMatcher.grammar_from_json_schema(schema, overrides=JSON_OPTIONS)
        )

    def _matcher(self, grammar: Callable[[], str]) -> "LLMatcher":
        from llguidance import LLMatcher

        try:
            matcher = LLMatcher(self._tokenizer, grammar(), log_level=0)
            fault = matcher.get_error()
        except (ValueError, TypeError, RecursionError) as error:
            fault = str(error)
        if fault:
            raise InputError(f"the JSON schema cannot be enforced: {fault.splitlines()[0]:.200}")
        return matcher
