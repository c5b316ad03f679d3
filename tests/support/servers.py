"""Real HTTP servers on loopback, for the length of a test."""

import asyncio
import json
import socket
import threading
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI, Request, Response


@contextmanager
def serving(app, ws="none"):
    """The app's URL."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        config = uvicorn.Config(app, log_level="critical", ws=ws, timeout_graceful_shutdown=1)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join(10)


@contextmanager
def scripted_model(answer, models=("only",)):
    """An OpenAI-style URL, and the requests that it got.

    `answer` maps a request to a text, a list of (name, arguments) calls, or a whole Response.
    """
    app, requests = FastAPI(), []

    @app.get("/v1/models")
    def list_models():
        return {"data": [{"id": name} for name in models]}

    @app.post("/v1/chat/completions")
    async def complete(request: Request):
        requests.append(body := await request.json() | {"key": request.headers["authorization"]})
        if isinstance(said := await asyncio.to_thread(answer, body), Response):
            return said
        message = {"role": "assistant", "content": said if isinstance(said, str) else None}
        for name, arguments in [] if isinstance(said, str) else said:
            text = arguments if isinstance(arguments, str) else json.dumps(arguments)
            entry = {"id": name, "type": "function", "function": {"name": name, "arguments": text}}
            message.setdefault("tool_calls", []).append(entry)
        return {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}

    with serving(app) as url:
        yield f"{url}/v1", requests


def refunder(request):
    """Solves the shop's tasks, whose prompts end with the customer's name."""
    last = request["messages"][-1]
    if last["role"] == "user":
        return [("find_order", {"customer": last["content"].split()[-1].rstrip(".")})]
    if last["content"].isdigit():
        return [("refund_order", {"order_id": int(last["content"])})]
    return "Refunded."
