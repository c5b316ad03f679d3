"""The trainer's side of the processes that run the user's agent."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from sparring.errors import InputError, SparringError
from sparring.in_place.host import ORDER_BYTES, kill_tree
from sparring.usercode import Overdue, within

_IMPORT_SECONDS = 300
# Not through PYTHONPATH, which a command with a Python of its own would inherit.
_START = """
import json, sys
sys.path[:], *given = json.loads(sys.argv.pop())
from sparring.in_place.host import host
host(*given)
"""


class Died(SparringError):
    """A worker's process ended without a word."""


class AgentWorker:
    """One process, whose requests come to a base URL of its own."""

    def __init__(self, url: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter):
        self.url, self._reader, self._writer = url, reader, writer

    async def run(self, task: dict[str, Any]) -> dict[str, Any]:
        self._writer.write(json.dumps(task).encode() + b"\n")
        return await self.hear()

    async def hear(self) -> dict[str, Any]:
        with suppress(OSError, ValueError):
            return dict(json.loads(await self._reader.readline()))
        raise Died("its process died")

    def hang_up(self) -> None:
        self._writer.close()


class AgentHost:
    """Starts and kills workers, through the process in `host.py`."""

    def __init__(self, agent: str | list[str], directory: Path | None, nowhere: str) -> None:
        """`nowhere` is the base URL of any request that is made while the agent is imported."""
        if not hasattr(os, "fork"):
            raise InputError("training in place forks processes, which Windows cannot. Use WSL.")
        unproxied = ",".join(filter(None, [os.environ.get("no_proxy"), os.environ.get("NO_PROXY")]))
        # Clients insist on a key, and the Agents SDK would upload every rollout as a trace.
        variables = {"OPENAI_API_KEY": "none", "OPENAI_AGENTS_DISABLE_TRACING": "1", **os.environ}
        variables |= dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), nowhere)
        variables |= dict.fromkeys(("no_proxy", "NO_PROXY"), f"{unproxied},127.0.0.1".lstrip(","))
        self._orders, theirs = socket.socketpair()
        given = json.dumps([list(map(os.path.abspath, sys.path)), theirs.fileno(), agent])
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, given],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd=directory,
                env=variables,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # out of reach of whatever kills the trainer's group
            )

    async def start(self, url: str) -> AgentWorker:
        """A new worker, once it has imported the agent."""
        ours, theirs = socket.socketpair()
        with theirs, suppress(OSError):  # then it is heard to have died
            socket.send_fds(self._orders, [url.encode().ljust(ORDER_BYTES)], [theirs.fileno()])
        worker = AgentWorker(url, *await asyncio.open_unix_connection(sock=ours))
        try:
            if fault := (await within(_IMPORT_SECONDS, worker.hear())).get("raised"):
                raise InputError(fault)
        except BaseException as error:
            self.kill(worker)
            if isinstance(error, Died | Overdue):
                raise InputError(f"the agent cannot be imported: {error}.") from None
            raise
        return worker

    def kill(self, worker: AgentWorker) -> None:
        with suppress(OSError):
            self._orders.sendall(worker.url.encode().ljust(ORDER_BYTES))
        worker.hang_up()

    def close(self) -> None:
        """Return once no process is left."""
        self._orders.close()
        try:
            self._process.wait(5)
        except subprocess.TimeoutExpired:  # it is still importing
            kill_tree(self._process.pid)
            self._process.wait()
