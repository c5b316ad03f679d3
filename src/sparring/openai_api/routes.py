"""The routes that answer requests, and the errors that they give."""

import asyncio
from collections.abc import Awaitable, Callable

from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from sparring.errors import InputError, SparringError
from sparring.openai_api.chat import ChatExchange
from sparring.openai_api.exchange import Exchange
from sparring.openai_api.gate import Gate
from sparring.openai_api.protocol import ChatRequest, Refusal
from sparring.openai_api.reply import Json, Reply
from sparring.openai_api.responses import ResponsesExchange
from sparring.validation import validate

Begin = Callable[[Request, ChatRequest], Awaitable[Reply]]


def guarded_app(gate: Gate) -> FastAPI:
    """An app without routes, whose errors are as OpenAI's."""
    app = FastAPI(openapi_url=None, dependencies=[Depends(gate.admit)])
    for kind in (Refusal, SparringError, HTTPException, ClientDisconnect):
        app.add_exception_handler(kind, _refuse)
    return app


def answering_app(
    gate: Gate, card: Json, begin: Begin, log: Callable[[Json], None], base: str = "/v1"
) -> FastAPI:
    """Both APIs, for the model on the `card`. `log` is called with each finished conversation."""
    app, card = guarded_app(gate), card | {"object": "model", "owned_by": "sparring"}

    @app.get(base + "/models")
    async def list_models() -> Json:
        return {"object": "list", "data": [card]}

    @app.get(base + "/models/{name:path}")
    async def show_model(name: str) -> Json:
        if name != card["id"]:
            raise Refusal(404, f"the only model here is '{card['id']}'.", "model_not_found")
        return card

    @app.post(base + "/chat/completions")
    async def complete(http: Request) -> Response:
        return await answer(http, ChatExchange)

    @app.post(base + "/responses")
    async def respond(http: Request) -> Response:
        return await answer(http, ResponsesExchange)

    async def answer(http: Request, api: type[Exchange]) -> Response:
        chat = api.as_chat(body := await gate.read_json(http))
        request = await asyncio.to_thread(validate, ChatRequest, chat, "the request")
        exchange = api(card["id"], body, chat, await begin(http, request), log)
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

    return app


async def _refuse(_: Request, error: Exception) -> Response:
    refusal = _as_refusal(error)
    return JSONResponse(refusal.body, refusal.status, getattr(error, "headers", None))


def _as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, HTTPException):
        return Refusal(error.status_code, str(error.detail))
    return Refusal(400 if isinstance(error, InputError | ClientDisconnect) else 500, str(error))
