"""Preference pairs: a prompt, with a chosen and a rejected response."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

from pydantic import BaseModel, Field, ValidationInfo, field_validator, model_validator

from sparring.chat.openai_format import ChatMessage, ToolEntry, results_in_call_order
from sparring.data.records import is_conversation, read_records
from sparring.errors import InputError
from sparring.jsontext import json_or_text
from sparring.validation import validate

PAIR_KEYS = {"prompt", "chosen", "rejected", "system", "tools"}


class Pair(BaseModel):
    """A preference pair, in text or OpenAI messages. Other keys, such as ratings, are ignored."""

    prompt: list[ChatMessage] = Field(min_length=1)
    chosen: list[ChatMessage] = Field(min_length=1)
    rejected: list[ChatMessage] = Field(min_length=1)
    system: str | None = None
    tools: list[ToolEntry] | None = None  # by default, the environment's

    @field_validator("prompt", "chosen", "rejected", mode="before")
    @classmethod
    def _accept_text(cls, given: object, info: ValidationInfo) -> object:
        if isinstance(given, str) and is_conversation(messages := json_or_text(given)):
            return messages  # from a table's cell
        if type(given) in (str, int, float):
            role = "user" if info.field_name == "prompt" else "assistant"
            return [{"role": role, "content": str(given).strip()}]
        return [given] if isinstance(given, dict) else given

    @model_validator(mode="after")
    def _require_two_responses(self) -> Self:
        self.prompt = results_in_call_order(self.prompt)
        if self.prompt[-1].role not in ("user", "tool") or not self.prompt[-1].content.strip():
            raise ValueError("'prompt' must end with what a user or a tool said.")
        for key in ("chosen", "rejected"):
            side = results_in_call_order(getattr(self, key))
            if side[: len(self.prompt)] == self.prompt:  # many data sets repeat it
                side = side[len(self.prompt) :]
            if not side or side[0].role != "assistant":
                raise ValueError(f"'{key}' must begin with the assistant's reply to 'prompt'.")
            setattr(self, key, side)
        if self.chosen == self.rejected:
            raise ValueError("'chosen' and 'rejected' are the same. Correct or remove the pair.")
        return self


def read_pairs(paths: Sequence[Path]) -> dict[str, Pair]:
    pairs: dict[str, Pair] = {}
    for path in paths:
        if not (records := read_records(path, PAIR_KEYS)):
            raise InputError(f"{path} has no pairs. Write one JSON object on each line.")
        pairs |= {f"{path}, {at}": validate(Pair, one, f"{path}, {at}") for at, one in records}
    return pairs
