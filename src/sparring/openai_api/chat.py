"""OpenAI's chat completions API."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from sparring.errors import SparringError
from sparring.openai_api.exchange import Exchange, event
from sparring.openai_api.protocol import Refusal
from sparring.openai_api.reply import Json


class ChatExchange(Exchange):
    id_prefix = "chatcmpl-"

    @staticmethod
    def as_chat(body: Any) -> Any:
        return body

    async def whole(self) -> Json:
        async for _ in self.reply.write():
            pass
        choice = {"index": 0, "message": self.finish()} | self._ending()
        return self._head("chat.completion") | {"choices": [choice], "usage": self.usage}

    async def events(self) -> AsyncIterator[str]:
        head = self._head("chat.completion.chunk")

        def chunk(delta: Json, **ending: Any) -> str:
            choice = {"index": 0, "delta": delta, "finish_reason": None} | ending
            return event(head | {"choices": [choice]})

        yield chunk({"role": "assistant"})
        try:
            async with aclosing(self.reply.write()) as pieces:
                async for piece in pieces:
                    yield chunk({"content": piece})
        except SparringError as error:
            yield event(Refusal(500, str(error)).body)
            return
        for index, entry in enumerate(self.finish().get("tool_calls", [])):
            yield chunk({"tool_calls": [{"index": index} | entry]})
        yield chunk({}, **self._ending())
        if self.reply.request.stream_options.include_usage:
            yield event(head | {"choices": [], "usage": self.usage})
        yield "data: [DONE]\n\n"

    def _head(self, kind: str) -> Json:
        return {"id": self.id, "object": kind, "created": self.created, "model": self.model}

    def _ending(self) -> Json:
        return {"finish_reason": self.reply.finish_reason} | self.cut_off
