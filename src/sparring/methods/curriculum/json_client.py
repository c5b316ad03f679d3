"""Gets replies that fit a schema from a model, within a budget and through a cache."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jsonschema import Draft202012Validator
from referencing import Registry

from sparring.chat.calls import without_reasoning
from sparring.chat.openai_format import ChatMessage
from sparring.errors import SparringError
from sparring.jsontext import parse_json
from sparring.llm import LanguageModel, Prompt, PromptTooLong
from sparring.methods.curriculum.journal import ReplyCache
from sparring.methods.curriculum.settings import AuthorSettings
from sparring.methods.curriculum.traces import Rejected
from sparring.types import Call, Message, Schema, Tool

Example = tuple[str, Any]  # a question, and a good reply
Written = tuple[str, int]  # a reply, and the tokens that it and its prompt took
_ASKS = 2  # for one reply that can be read
_FENCE = re.compile(r"\A```\w*|```\Z")


@dataclass(frozen=True)
class AuthorModel:
    settings: AuthorSettings
    model: LanguageModel

    async def write(
        self, messages: Prompt, schema: Schema | None, tools: Sequence[Tool], seed: int
    ) -> Written:
        """Sample one reply, or with `tools` its calls. A local model has the paper's settings."""
        if tools:
            reply = await self.model.reply(messages, tools, seed=seed)
            return json.dumps([call.model_dump() for call in reply.calls or []]), reply.tokens
        settings, temperature, top_p = self.settings, 0.0, self.settings.top_p
        if not settings.url:
            temperature = 1.0 if settings.temperature is None else settings.temperature
            top_p = top_p or 0.7
        reply = await self.model.reply(
            messages, seed=seed, temperature=temperature, top_p=top_p, schema=schema
        )
        return reply.text, reply.tokens


@dataclass
class Budget:
    """The tokens left to all authors. Requests already under way may overdraw it."""

    left: int


@dataclass
class JsonClient:
    """Asks an author model for JSON during one attempt, and counts the tokens."""

    author: AuthorModel
    budget: Budget
    cache: ReplyCache | None
    seed: int
    tokens: int = 0

    async def ask(
        self, system: str, question: str, schema: Schema, examples: Sequence[Example] = ()
    ) -> Any:
        """Return the parsed reply, or raise Rejected if no try fits the schema."""
        settings = self.author.settings
        if not settings.constrained:
            question += f"\nReply with JSON alone, in this schema: {json.dumps(schema)}"
        messages = [Message("system", system)]
        for asked, answer in examples:
            shown = json.dumps(answer, ensure_ascii=False)
            messages += [Message("user", asked), Message("assistant", shown)]
        messages.append(Message("user", question))
        for _ in range(_ASKS):
            self.seed += 1
            text = await self._reply(messages, schema if settings.constrained else None)
            try:
                data = parse_json(_FENCE.sub("", without_reasoning(text)))
            except ValueError:
                continue
            if Draft202012Validator(schema, registry=Registry()).is_valid(data):
                return data
        raise Rejected("malformed_reply")

    async def decide(self, messages: list[ChatMessage], tools: Sequence[Tool]) -> list[Call]:
        """The calls that the model makes as the agent."""
        self.seed += 1
        return list(map(Call.model_validate, parse_json(await self._reply(messages, None, tools))))

    async def _reply(
        self, messages: Prompt, schema: Schema | None, tools: Sequence[Tool] = ()
    ) -> str:
        if self.budget.left <= 0:
            raise Rejected("out_of_budget")
        shaping = self.author.settings.model_dump(
            include={"url", "model", "temperature", "top_p", "max_tokens"}
        )
        request = json.dumps([shaping, [m.content for m in messages], schema, self.seed])
        key = hashlib.sha256(request.encode()).hexdigest()[:32]
        if not (written := self.cache and self.cache.get(key)):
            try:
                written = await self.author.write(messages, schema, tools, self.seed)
            except PromptTooLong:
                raise Rejected("prompt_too_long") from None
            except SparringError as error:
                raise Rejected("no_reply", str(error)) from None
            if self.cache:
                self.cache.put(key, written)
        self.tokens += written[1]
        self.budget.left -= written[1]
        return written[0]
