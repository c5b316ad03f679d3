"""Runs an exported GGUF file in llama.cpp or Ollama, on loopback, for the length of a check."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import httpx2

from sparring.errors import SparringError

GGUF_FILE, MODELFILE = "model.gguf", "Modelfile"
SLOTS = 4  # the requests that llama-server answers at once
_START_SECONDS = 300
Runtime = Callable[[Path], AbstractContextManager[str]]


def installed_runtime(folder: Path, context_tokens: int) -> tuple[str, Runtime] | None:
    """The name of a server that can run this folder here, and how to start it."""
    if shutil.which("llama-server"):
        return "llama-server", lambda folder: llama_server(
            folder, "-c", str(SLOTS * context_tokens)
        )
    return ("ollama", ollama) if shutil.which("ollama") and (folder / MODELFILE).exists() else None


@contextmanager
def llama_server(folder: Path, *flags: str) -> Iterator[str]:
    """The URL of its OpenAI-compatible API."""
    port = _free_port()
    command = ["llama-server", "--jinja", "--model", str(folder.absolute() / GGUF_FILE)]
    command += ["--host", "127.0.0.1", "--port", str(port), *flags]
    with _running(command, {}, f"http://127.0.0.1:{port}/health"):
        yield f"http://127.0.0.1:{port}/v1"


@contextmanager
def ollama(folder: Path) -> Iterator[str]:
    """The URL of an Ollama of its own, so that the user's models are left alone."""
    host = f"127.0.0.1:{_free_port()}"
    with tempfile.TemporaryDirectory() as home:
        own = {"HOME": home, "OLLAMA_MODELS": home, "OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1"}
        with _running(["ollama", "serve"], own, f"http://{host}/"):
            command = ["ollama", "create", "agent", "--file", MODELFILE]
            made = subprocess.run(command, cwd=folder, env=os.environ | own, capture_output=True)
            if made.returncode:
                raise SparringError(f"ollama refuses the Modelfile: {_last_words(made.stderr)}")
            yield f"http://{host}/v1"


@contextmanager
def _running(command: Sequence[str], variables: Mapping[str, str], health: str) -> Iterator[None]:
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            command, stdout=log, stderr=log, env={**os.environ, **variables}
        ) as server,
    ):
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not _answers(health):
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise SparringError(f"{command[0]} did not start: {_last_words(log.read())}")
                time.sleep(0.05)
            yield
        finally:
            server.terminate()
            with suppress(subprocess.TimeoutExpired):
                server.wait(10)
            server.kill()


def _answers(url: str) -> bool:
    with suppress(httpx2.HTTPError):
        return httpx2.get(url, trust_env=False).is_success
    return False


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def _last_words(output: bytes) -> str:
    return " ".join(output.decode(errors="replace").split())[-600:]
