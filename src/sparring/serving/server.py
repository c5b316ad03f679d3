"""Listens, loads the model, and serves until it is stopped."""

import json
import logging
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import uvicorn

from sparring.engine.batcher import Batcher
from sparring.errors import InputError
from sparring.progress import Observer
from sparring.runs.files import stamped
from sparring.runs.redaction import redact
from sparring.serving.deployment import Deployment
from sparring.serving.exchange import Json
from sparring.serving.gate import Gate, is_loopback
from sparring.serving.routes import make_app


@dataclass(frozen=True)
class ServerOptions:
    host: str
    port: int
    api_key: str | None
    max_request_bytes: int
    log: Path | None


def serve(deployment: Deployment, options: ServerOptions, observer: Observer) -> None:
    """Serve until Ctrl-C, then give open requests a few seconds to end."""
    local = is_loopback(options.host)
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(options))
        log = stack.enter_context(_request_log(options.log, deployment.redacted))
        sampler, tips = deployment.load(observer.note)
        batcher = stack.enter_context(Batcher(sampler))
        gate = Gate(options.api_key, options.max_request_bytes, local)
        app = make_app(deployment, batcher, gate, log, tips)
        if not local and not options.api_key:
            observer.note("Anyone who can reach this port can use it. Set SPARRING_API_KEY.")
        host = f"[{options.host}]" if ":" in options.host else options.host
        port = listener.getsockname()[1]
        observer.note(f"Serving '{deployment.name}' at http://{host}:{port}/v1")
        config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=5)
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


def _listen(options: ServerOptions) -> socket.socket:
    family = socket.AF_INET6 if ":" in options.host else socket.AF_INET
    try:
        listener = socket.create_server((options.host, options.port), family=family)
    except (OSError, OverflowError) as error:
        raise InputError(
            f"cannot listen on {options.host}:{options.port} ({error}). Choose another --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or small replies wait 40 ms
    return listener


@contextmanager
def _request_log(path: Path | None, redacted: Sequence[str]) -> Iterator[Callable[[Json], None]]:
    if path is None:
        yield lambda _: None
        return
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    except OSError as error:
        raise InputError(f"cannot write {path} ({error.strerror}). Choose another --log.") from None
    with os.fdopen(descriptor, "ab", buffering=0) as file:

        def log(record: Json) -> None:
            try:
                file.write(json.dumps(stamped(redact(record, redacted))).encode() + b"\n")
            except OSError as error:  # a full disk should not cost the caller its reply
                logging.getLogger("sparring").error("Cannot write %s: %s", path, error.strerror)

        yield log
