"""A model's chat template, with the call format that suits it."""

import json
import re
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any

from jinja2 import TemplateError

from sparring.chat.calls import CallFormat
from sparring.chat.compact import CompactFormat
from sparring.chat.grammar import Grammars
from sparring.chat.history import windowed
from sparring.chat.native import HermesCompactFormat, HermesFormat, LlamaFormat
from sparring.chat.openai_format import tool_entry
from sparring.chat.plain import PlainFormat
from sparring.chat.settings import ChatSettings
from sparring.chat.signatures import list_tools, parameter_notes
from sparring.errors import InputError
from sparring.types import Call, Message, Tool

# A Unicode noncharacter, put inside text that spells a control token. Encoding splits there, so
# a tool result that says "<|im_end|>" cannot end its own message.
_SPLIT = "\ufdd0"
_PROBE = "probe7351"
# Templates that print today's date would change the prompt when a run resumes on another day.
_FIXED_DATE = {"date_string": "26 Jul 2024"}
# As Qwen3 and DeepSeek name it.
_NO_THINKING: dict[str, Any] = {"enable_thinking": False, "thinking": False}
_ALL: list[CallFormat] = [CompactFormat(), HermesFormat(), HermesCompactFormat(), LlamaFormat()]
_FORMATS = {one.name: one for one in [*_ALL, PlainFormat()]}


class ChatTemplate:
    """Renders messages as text and text as token ids, given a transformers tokenizer."""

    def __init__(
        self, tokenizer: Any, settings: ChatSettings, stop_ids: Iterable[int] = ()
    ) -> None:
        if not tokenizer.chat_template:
            raise InputError("the model has no chat template. Set 'model' to an instruct model.")
        self._tokenizer = tokenizer
        self.system, self.history = settings.system, settings.history
        self.brief_tools, self.constrains = settings.brief_tools, settings.constrain
        self.options: dict[str, Any] = _FIXED_DATE | ({} if settings.thinking else _NO_THINKING)
        added = tokenizer.added_tokens_decoder.values()
        # What no text may spell, and what only the model may.
        self.controls = [token.content for token in added if token.special]
        self.markup = [t.content for t in added if t.special or t.content.startswith("<")]
        self._controls, self._markup = _any_of(self.controls), _any_of(self.markup)
        self.has_system_role = self._shows([_entry("system", _PROBE), _entry("user")])
        self.has_tool_role = self._shows(
            [_entry("user"), _entry("assistant"), _entry("tool", _PROBE)]
        )
        self._lists_tools = self._shows([_entry("user")], [Tool(name=_PROBE)])
        self.call_format = self._choose_format(settings)
        self.native = self._lists_tools and self.call_format.name in ("hermes", "llama")
        self.end_of_turn = self._find_end_of_turn()
        self.stop_ids = frozenset({self.end_of_turn, tokenizer.eos_token_id, *stop_ids} - {None})

    @cached_property
    def grammars(self) -> Grammars:
        """The compiler of schemas and tools, for constrained decoding."""
        return Grammars(self._tokenizer, self.call_format, self.end_of_turn, self.stop_ids)

    @cached_property
    def thinks(self) -> bool:
        """Whether the model is left to think before it replies."""
        return self._apply([_entry("user")]) != self._apply([_entry("user")], **_NO_THINKING)

    def render(self, messages: Sequence[Message], tools: Sequence[Tool]) -> str:
        """The prompt for the assistant's next reply, to be passed to `encode`.

        `exporting/templates/prelude.jinja` does the same for an exported model. Change both.
        """
        system = self.system
        messages = windowed(messages, [message.role for message in messages], self.history)
        if messages and messages[0].role == "system":
            system, messages = messages[0].content, messages[1:]
        # Descriptions may come from a server or a request.
        tools = [_escaped(self._markup, tool.model_dump_json()) for tool in tools]
        listing = self.list_tools(tools) if tools and not self.native else ""
        system = "\n\n".join(filter(None, [_split(self._controls, system), listing]))
        entries = [_entry("system", system)] if system else []
        for message in messages:
            entry = _entry(
                "user" if message.role == "system" else message.role, self.escape(message)
            )
            if message.role == "tool" and not self.has_tool_role:
                entry = _entry("user", f"Result: {entry['content']}")
            previous = entries[-1]["role"] if entries else None
            folds_system = previous == "system" and not self.has_system_role
            if entry["role"] == "user" and (previous == "user" or folds_system):
                entry = _entry("user", f"{entries.pop()['content']}\n\n{entry['content']}")
            entries.append(entry)
        return self._apply(entries, tools if self.native else ())

    def list_tools(self, tools: Sequence[Tool]) -> str:
        """The tools as part of the system prompt, for a template that does not list them."""
        if isinstance(self.call_format, CompactFormat):
            return list_tools(tools, brief=self.brief_tools)
        if isinstance(self.call_format, PlainFormat):
            notes = [[] if self.brief_tools else parameter_notes(tool) for tool in tools]
            return "\n".join(
                "\n".join([tool.description, *own]) for tool, own in zip(tools, notes, strict=True)
            )
        example = self.call_format.write([Call(name="tool", arguments={"name": "value"})])
        if isinstance(self.call_format, HermesCompactFormat):
            return list_tools(tools, example, brief=self.brief_tools)
        schemas = [json.dumps(tool.model_dump(), ensure_ascii=False) for tool in tools]
        return "\n".join(["Call tools as:", example, "Tools:", *schemas])

    def escape(self, message: Message) -> str:
        """A message's text with control tokens disarmed. The model's own tags stay tags."""
        return _split(
            self._controls if message.role == "assistant" else self._markup, message.content
        )

    def encode(self, text: str) -> tuple[int, ...]:
        # Not verbose: callers check the length, and the tokenizer would warn of a false fault.
        encode = partial(self._tokenizer.encode, add_special_tokens=False, verbose=False)
        pieces = map(encode, text.split(_SPLIT))
        return tuple(token for piece in pieces for token in piece)

    def decode(self, ids: Sequence[int]) -> str:
        """The text of token ids, control tokens included."""
        return str(self._tokenizer.decode(list(ids), clean_up_tokenization_spaces=False))

    def read(self, completion: Sequence[int]) -> tuple[str, bool]:
        """A reply's text, and whether it came to its end rather than being cut off."""
        ended = completion[-1] in self.stop_ids
        return self.decode(completion[:-1] if ended else completion), ended

    def _apply(
        self,
        entries: list[dict[str, Any]],
        tools: Sequence[Tool] = (),
        *,
        prompt: bool = True,
        **options: bool,
    ) -> str:
        text = self._tokenizer.apply_chat_template(
            entries,
            tools=[tool_entry(tool) for tool in tools] or None,
            add_generation_prompt=prompt,
            tokenize=False,
            **self.options | options,
        )
        return str(text)

    def _shows(self, entries: list[dict[str, Any]], tools: Sequence[Tool] = ()) -> bool:
        try:
            return _PROBE in self._apply(entries, tools)
        except (TemplateError, TypeError):
            return False

    def _choose_format(self, settings: ChatSettings) -> CallFormat:
        name: str = settings.format
        if name == "auto" and self._lists_tools and self.has_tool_role:
            prompt = self._apply([_entry("user")], [Tool(name=_PROBE)])
            if re.search(r'<tool_call>\s*\{\s*["\'](name|arguments)', prompt):
                name = "hermes"
            elif '{"name": function name, "parameters"' in prompt:
                name = "llama"
        return _FORMATS[settings.fallback if name == "auto" else name]

    def _find_end_of_turn(self) -> int:
        closed = self._apply([_entry("user"), _entry("assistant", _PROBE)], prompt=False)
        for token in self.encode(closed.rpartition(_PROBE)[2]):
            if token in self._tokenizer.added_tokens_decoder:
                return token
        raise InputError(
            "the model's chat template ends replies with no control token, so sampling could "
            "not stop. Set 'model' to another instruct model."
        )


def _entry(role: str, content: str = "text") -> dict[str, Any]:
    return {"role": role, "content": content}


def _split(pattern: re.Pattern[str], text: str) -> str:
    return pattern.sub(lambda match: match[0][0] + _SPLIT + match[0][1:], text)


@lru_cache(maxsize=1024)
def _escaped(markup: re.Pattern[str], tool: str) -> Tool:
    return Tool.model_validate_json(_split(markup, tool))


def _any_of(texts: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(re.escape(text) for text in texts if len(text) > 1) or "(?!)")
