"""The OpenAI-compatible routes."""

import asyncio
import json
import secrets
import time
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from sparring.chat.openai_format import call_entry
from sparring.engine.batcher import Batcher
from sparring.errors import InputError, SparringError
from sparring.serving.advice import Tips, no_tips
from sparring.serving.deployment import Deployment
from sparring.serving.gate import Gate
from sparring.serving.protocol import ChatRequest, Refusal
from sparring.serving.reply import Reply
from sparring.validation import validate

MOST_OPEN_REQUESTS = 256
Json = dict[str, Any]


def make_app(
    deployment: Deployment,
    batcher: Batcher,
    gate: Gate,
    log: Callable[[Json], None],
    tips: Tips = no_tips,
) -> FastAPI:
    """Build the FastAPI app. `log` is called with each finished conversation."""
    app = FastAPI(openapi_url=None, dependencies=[Depends(gate.admit)])
    card = {
        "id": deployment.name,
        "object": "model",
        "created": int(time.time()),
        "owned_by": "sparring",
        "fingerprint": deployment.fingerprint,
    }

    @app.get("/v1/models")
    async def list_models() -> Json:
        return {"object": "list", "data": [card]}

    @app.get("/v1/models/{name:path}")
    async def show_model(name: str) -> Json:
        if name != deployment.name:
            raise Refusal(404, f"the only model here is '{deployment.name}'.", "model_not_found")
        return card

    @app.post("/v1/chat/completions")
    async def complete(http: Request) -> Response:
        body = await gate.read_json(http)

        def prepare() -> tuple[ChatRequest, Reply]:
            request = validate(ChatRequest, body, "the request")
            return request, Reply(request, deployment.template, deployment.limits, tips)

        request, reply = await asyncio.to_thread(prepare)  # a long prompt takes a while to encode
        if len(batcher) >= MOST_OPEN_REQUESTS:
            raise Refusal(429, f"{MOST_OPEN_REQUESTS} requests are open already. Try again.")
        exchange = _Exchange(deployment.name, body, reply, batcher, log)
        if request.stream:
            events = exchange.events(request.stream_options.include_usage)
            return StreamingResponse(events, media_type="text/event-stream")
        whole, gone = asyncio.create_task(exchange.whole()), asyncio.ensure_future(http.receive())
        try:
            await asyncio.wait([whole, gone], return_when=asyncio.FIRST_COMPLETED)
            if not whole.done():
                raise ClientDisconnect
            return JSONResponse(whole.result())
        finally:
            whole.cancel()
            gone.cancel()

    async def refuse(_: Request, error: Exception) -> Response:
        refusal = _as_refusal(error)
        return JSONResponse(refusal.body, refusal.status, getattr(error, "headers", None))

    for kind in (Refusal, SparringError, HTTPException, ClientDisconnect):
        app.add_exception_handler(kind, refuse)
    return app


class _Exchange:
    """Sends one reply, whole or as a stream of events."""

    def __init__(
        self, model: str, body: Json, reply: Reply, batcher: Batcher, log: Callable[[Json], None]
    ) -> None:
        self._head = {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": model,
        }
        self._body, self._reply, self._batcher, self._log = body, reply, batcher, log

    async def whole(self) -> Json:
        async for _ in self._reply.write(self._batcher):
            pass
        choice = {"index": 0, "message": self._finish(), "finish_reason": self._reply.finish_reason}
        return self._head | {
            "object": "chat.completion",
            "choices": [choice],
            "usage": self._usage(),
        }

    async def events(self, with_usage: bool) -> AsyncIterator[str]:
        head = self._head | {"object": "chat.completion.chunk"}

        def chunk(delta: Json, finish_reason: str | None = None) -> str:
            choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
            return _event(head | {"choices": [choice]})

        yield chunk({"role": "assistant"})
        try:
            async with aclosing(self._reply.write(self._batcher)) as pieces:
                async for piece in pieces:
                    yield chunk({"content": piece})
        except (Refusal, SparringError) as error:
            yield _event(_as_refusal(error).body)
            return
        for index, entry in enumerate(self._finish().get("tool_calls", [])):
            yield chunk({"tool_calls": [{"index": index} | entry]})
        yield chunk({}, self._reply.finish_reason)
        if with_usage:
            yield _event(head | {"choices": [], "usage": self._usage()})
        yield "data: [DONE]\n\n"

    def _finish(self) -> Json:
        """The assistant's message, after logging it."""
        reply, body = self._reply, self._body
        message: Json = {"role": "assistant", "content": reply.content}
        if reply.calls:
            entries = [call_entry(call, f"call_{secrets.token_hex(12)}") for call in reply.calls]
            message |= {"content": reply.content or None, "tool_calls": entries}
        conversation = {"messages": [*body["messages"], message], "tools": body.get("tools") or []}
        outcome = {"finish_reason": reply.finish_reason, "usage": self._usage()}
        self._log(self._head | conversation | outcome)
        return message

    def _usage(self) -> Json:
        prompt, completion = len(self._reply.prompt), self._reply.completion_tokens
        counts = {"prompt_tokens": prompt, "completion_tokens": completion}
        return counts | {"total_tokens": prompt + completion}


def _event(data: Json) -> str:
    return f"data: {json.dumps(data)}\n\n"


def _as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, HTTPException):
        return Refusal(error.status_code, str(error.detail))
    return Refusal(400 if isinstance(error, InputError | ClientDisconnect) else 500, str(error))
