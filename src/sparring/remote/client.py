"""One chat completion at a time from an OpenAI-compatible server."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any, Unpack

import tenacity
from pydantic import ValidationError

from sparring.addresses import secret, without
from sparring.chat.calls import MalformedCall, within_limit
from sparring.chat.openai_format import ChatMessage, ToolCall, call_entry, tool_entry
from sparring.errors import InputError, describe
from sparring.llm import Completion, NoReply, Prompt, PromptTooLong, Sampling
from sparring.remote.rate_limits import RATE_LIMIT_SECONDS, RateLimitedClient
from sparring.remote.settings import Endpoint
from sparring.types import Message, Tool


class _NoCompletion(Exception):
    """A failure that a gateway reported with the status 200."""


class RemoteModel:
    """A server as a `LanguageModel`. The `openai` client retries, with backoff."""

    def __init__(self, endpoint: Endpoint) -> None:
        import openai  # takes most of a second

        self._endpoint = endpoint
        self.name = endpoint.model or ""
        self.fingerprint: str | None = None  # from `sparring serve`
        self._slots = asyncio.Semaphore(endpoint.concurrency)
        self._key = secret(endpoint.api_key_env) if endpoint.api_key_env else None
        self._client = openai.AsyncOpenAI(
            base_url=endpoint.url,
            # Left unset, the client would send OPENAI_API_KEY to whatever server this is.
            api_key=self._key or "none",
            timeout=endpoint.timeout,
            max_retries=endpoint.retries,
            http_client=RateLimitedClient(
                RATE_LIMIT_SECONDS if endpoint.retries else 0, follow_redirects=True
            ),
        )

    async def reply(
        self,
        messages: Prompt | Sequence[dict[str, Any]],
        tools: Sequence[Tool] = (),
        **sampling: Unpack[Sampling],
    ) -> Completion:
        """The model's next message. Failures raise NoReply, which holds no key.

        Only what was asked for is sent, since many servers refuse `seed` or `temperature`.
        """
        if not self.name:  # an author's server need not be up when the run starts
            await self.find()
        endpoint, entries = self._endpoint, list(map(_as_entry, messages))
        chosen = {
            "max_completion_tokens": endpoint.max_tokens,
            "temperature": sampling.get("temperature") or endpoint.temperature,
            "top_p": sampling.get("top_p"),
            "seed": sampling.get("seed", 0) % 2**31 if self.fingerprint else None,
        }
        request: dict[str, Any] = {key: value for key, value in chosen.items() if value is not None}
        if tools:
            request["tools"] = [tool_entry(tool) for tool in tools]
        if (schema := sampling.get("schema")) is not None:
            named = {"name": "reply", "schema": schema}
            request["response_format"] = {"type": "json_schema", "json_schema": named}
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(_NoCompletion),
            wait=tenacity.wait_exponential(0.5, max=8),
            stop=tenacity.stop_after_attempt(1 + endpoint.retries),
            reraise=True,
        )
        try:
            async with self._slots:
                answer: Any = await retrying(self._create, request | {"messages": entries})
            choice = answer.choices[0]
            message = choice.message.model_dump(exclude_none=True, warnings=False)
            counted = getattr(answer.usage, "total_tokens", 0)
        except Exception as error:  # a server that is not what it claims breaks in many ways
            cause = without(self._key, describe(error))
            # OpenAI says so in the error's code, and vLLM in its message.
            too_long = re.search(r"context.length", f"{getattr(error, 'code', '')} {error}")
            kind = PromptTooLong if too_long else NoReply
            raise kind(f"{endpoint.url} gave no reply ({cause:.300})") from None
        text, calls = str(message.get("content") or message.get("refusal") or ""), None
        with suppress(ValidationError, MalformedCall):
            listed = map(ToolCall.model_validate, message.get("tool_calls") or [])
            calls = within_limit([entry.call for entry in listed])
        if not (isinstance(counted, int) and counted):  # not every server counts
            counted = (len(text) + sum(len(entry["content"]) for entry in entries)) // 3
        return Completion(text, calls, choice.finish_reason == "length", counted, entry=message)

    async def close(self) -> None:
        await self._client.close()

    async def find(self) -> None:
        """Find the model's name, and refuse a wrong address or key before any work is done."""
        import openai

        url = self._endpoint.url
        try:
            cards = (await self._client.models.list()).data
            names = [card.id for card in cards]
        except Exception as error:
            hopeless = isinstance(error, openai.APIConnectionError | openai.AuthenticationError)
            if self.name and not hopeless:
                return  # not every server lists its models
            raise InputError(
                f"cannot use {url} ({without(self._key, describe(error)):.200}). Check that it "
                "is running, its address, which usually ends in /v1, and 'api_key_env'."
            ) from None
        if not self.name and len(names) != 1:
            raise InputError(
                f"{url} serves {len(names)} models. Name one in 'remote.model', 'judge.model', "
                "'user.model', an author's 'model' or --teacher-model."
            )
        self.name = self.name or names[0]
        if len(cards) == 1 and (fingerprint := getattr(cards[0], "fingerprint", None)):
            self.fingerprint = str(fingerprint)

    async def _create(self, request: dict[str, Any]) -> Any:
        answer = await self._client.chat.completions.create(model=self.name, **request)
        if not answer.choices:
            raise _NoCompletion(f"it has no choices: {getattr(answer, 'error', None) or ''}")
        if (reason := answer.choices[0].finish_reason) in ("error", "content_filter"):
            raise _NoCompletion(f"it ended with '{reason}'")
        return answer


def _as_entry(message: Message | ChatMessage | dict[str, Any]) -> dict[str, Any]:
    if isinstance(message, ChatMessage):
        calls = [call_entry(entry.call, entry.id or "") for entry in message.tool_calls or []]
        entry = message.model_dump(exclude={"tool_calls"}, exclude_none=True)
        return entry | ({"tool_calls": calls} if calls else {})
    return message if isinstance(message, dict) else asdict(message)
