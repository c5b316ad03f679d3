"""The OpenAI-compatible routes."""

import asyncio
import time
from collections.abc import Callable

from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from sparring.engine.batcher import Batcher
from sparring.errors import InputError, SparringError
from sparring.serving.advice import Tips, no_tips
from sparring.serving.chat_api import ChatExchange
from sparring.serving.deployment import Deployment
from sparring.serving.exchange import Exchange, Json
from sparring.serving.gate import Gate
from sparring.serving.protocol import ChatRequest, Refusal
from sparring.serving.reply import Reply
from sparring.serving.responses_api import ResponsesExchange
from sparring.validation import validate

MOST_OPEN_REQUESTS = 256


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
        return await answer(http, ChatExchange)

    @app.post("/v1/responses")
    async def respond(http: Request) -> Response:
        return await answer(http, ResponsesExchange)

    async def answer(http: Request, api: type[Exchange]) -> Response:
        body = await gate.read_json(http)

        def prepare() -> tuple[ChatRequest, Exchange]:
            request = validate(ChatRequest, chat := api.as_chat(body), "the request")
            reply = Reply(request, deployment.template, deployment.limits, tips)
            return request, api(deployment.name, body, chat, reply, batcher, log)

        request, exchange = await asyncio.to_thread(prepare)  # a long prompt is slow to encode
        if len(batcher) >= MOST_OPEN_REQUESTS:
            raise Refusal(429, f"{MOST_OPEN_REQUESTS} requests are open already. Try again.")
        if request.stream:
            return StreamingResponse(exchange.events(), media_type="text/event-stream")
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


def _as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, HTTPException):
        return Refusal(error.status_code, str(error.detail))
    return Refusal(400 if isinstance(error, InputError | ClientDisconnect) else 500, str(error))
