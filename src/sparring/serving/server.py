"""Listens, loads the model, and serves until it is stopped."""

import socket
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import uvicorn
from fastapi import FastAPI

from sparring.engine.batcher import Batcher
from sparring.openai_api.gate import Gate, is_loopback
from sparring.openai_api.listening import address_of, listen
from sparring.progress import Observer
from sparring.serving.deployment import Deployment
from sparring.serving.log_file import log_file
from sparring.serving.routes import make_app


@dataclass(frozen=True)
class ServerOptions:
    host: str
    port: int
    api_key: str | None
    max_request_bytes: int
    log: Path | None


def serve(deployment: Deployment, options: ServerOptions, observer: Observer) -> None:
    """Serve until Ctrl-C."""
    local = is_loopback(options.host)
    with ExitStack() as stack:
        listener = stack.enter_context(listen(options.host, options.port))
        log = stack.enter_context(log_file(options.log, deployment.redacted))
        sampler, tips = deployment.load(observer.note)
        batcher = stack.enter_context(Batcher(sampler))
        gate = Gate(options.api_key, options.max_request_bytes, local)
        app = make_app(deployment, batcher, gate, log, tips)
        if not local and not options.api_key:
            observer.note("Anyone who can reach this port can use it. Set SPARRING_API_KEY.")
        observer.note(f"Serving '{deployment.name}' at {address_of(options.host, listener)}/v1")
        run_until_stopped(app, listener)


def run_until_stopped(app: FastAPI, listener: socket.socket) -> None:
    """After Ctrl-C, open requests get a few seconds to end."""
    config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=5)
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
