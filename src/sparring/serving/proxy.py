"""`sparring record`: a proxy in front of a model's API, which logs what passes."""

import asyncio
import math
import re
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
from fastapi import FastAPI, Request, Response
from fastapi.responses import StreamingResponse
from starlette.background import BackgroundTask

from sparring.addresses import plain_url
from sparring.errors import InputError
from sparring.openai_api.gate import Gate
from sparring.openai_api.listening import address_of, listen
from sparring.openai_api.protocol import Refusal
from sparring.openai_api.routes import guarded_app
from sparring.progress import Observer
from sparring.serving.log_file import log_file
from sparring.serving.recorder import Recorder
from sparring.serving.server import run_until_stopped

_HOST = "127.0.0.1"
_MOST_BYTES = 32 << 20
# A value that is to be redacted may be said some turns before a call names its field.
_HOLD_SECONDS = 600
_LOGGED = re.compile(r"(^|/)chat/completions$|^responses$|^messages$")
_SECRET = re.compile(r"authorization|key|token|secret")
_SHORTEST_KEY = 12  # placeholders such as "none" are words too
# Headers about one connection, or about an encoding that the proxy undoes.
_OWN = {"host", "connection", "keep-alive", "transfer-encoding", "content-length", "upgrade"}
_NOT_SENT = _OWN | {"accept-encoding", "expect", "proxy-authorization"}
_NOT_RETURNED = _OWN | {"content-encoding", "date", "server"}


def record(url: str, out: Path, port: int, redacted: Sequence[str], observer: Observer) -> None:
    """Pass requests on until Ctrl-C."""
    try:
        plain_url(url)
    except ValueError:
        raise InputError("give the model's base URL, without a password or query.") from None
    with listen(_HOST, port) as listener, log_file(out, redacted) as log:
        recorder = Recorder(log, observer.note, _HOLD_SECONDS if redacted else 0)
        observer.note(f"Recording to {out}. Set your base URL to {address_of(_HOST, listener)}/v1")
        try:
            run_until_stopped(proxy_app(url, recorder), listener)
        finally:
            recorder.flush(math.inf)  # a second Ctrl-C skips the app's own shutdown


def proxy_app(url: str, recorder: Recorder) -> FastAPI:
    """Passes everything under /v1 to `url`, with the caller's own key."""
    gate = Gate(None, _MOST_BYTES, local=True)
    app, limits = guarded_app(gate), httpx2.Limits(max_connections=None)
    client = httpx2.AsyncClient(timeout=httpx2.Timeout(None, connect=30), limits=limits)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        flushing = asyncio.create_task(_flush_often(recorder))
        async with client:
            yield
        flushing.cancel()
        recorder.flush(math.inf)

    app.router.lifespan_context = lifespan

    @app.api_route("/v1/{path:path}", methods=["GET", "POST", "DELETE"])
    async def forward(path: str, http: Request) -> Response:
        if ".." in path.split("/"):
            raise Refusal(400, "the path leaves the base URL.")
        body, headers = await gate.read(http), _but(_NOT_SENT, http.headers)
        target = httpx2.URL(f"{url.rstrip('/')}/{path}", query=http.url.query.encode() or None)
        try:
            sent = client.build_request(http.method, target, headers=headers, content=body)
            answer = await client.send(sent, stream=True)
        except httpx2.HTTPError as error:
            raise Refusal(502, f"{url} gave no reply ({type(error).__name__}).") from None
        is_logged = http.method == "POST" and answer.is_success and _LOGGED.search(path)
        pieces: list[bytes] = []

        async def relay() -> AsyncIterator[bytes]:
            try:
                async for piece in answer.aiter_bytes():
                    pieces.extend([piece] if is_logged else [])
                    yield piece
            finally:
                await asyncio.shield(answer.aclose())

        async def log() -> None:
            if is_logged:
                is_stream = "event-stream" in answer.headers.get("content-type", "")
                keys = [*_keys_in(http.headers), *_keys_in(http.query_params)]
                recorder.add(body, b"".join(pieces), is_stream, keys)

        returned = _but(_NOT_RETURNED, answer.headers)
        after = BackgroundTask(log)  # the caller has its reply by then
        return StreamingResponse(relay(), answer.status_code, returned, background=after)

    return app


async def _flush_often(recorder: Recorder) -> None:
    while True:
        await asyncio.sleep(5)
        recorder.flush(time.monotonic())


def _but(names: set[str], headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name not in names}


def _keys_in(fields: Mapping[str, str]) -> list[str]:
    values = (value for name, value in fields.items() if _SECRET.search(name.lower()))
    return [word for value in values for word in value.split() if len(word) >= _SHORTEST_KEY]
