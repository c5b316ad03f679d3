"""The process that owns every process of the user's agent.

It imports the agent's libraries once, and forks a worker whenever the trainer asks. It outlives the
trainer, however that ends, for just long enough to kill them all.
"""

import gc
import importlib
import os
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from sparring.in_place.worker import is_library, work
from sparring.usercode import load_object, split_reference

ORDER_BYTES = 128  # a base URL: with a socket it starts that worker, and without one it kills it


def host(descriptor: int, agent: str | list[str]) -> None:
    orders = socket.socket(fileno=descriptor)
    orders.set_inheritable(False)
    if isinstance(agent, str):
        _preload(agent)
    gc.freeze()  # or a worker's first collection would copy every page
    workers: dict[str, int] = {}
    try:
        while (received := socket.recv_fds(orders, ORDER_BYTES, 1))[0]:
            url, descriptors = received[0].decode().strip(), received[1]
            if descriptors:
                with socket.socket(fileno=descriptors[0]) as line:
                    workers[url] = _fork(orders, line, url, agent)
            elif pid := workers.pop(url, None):
                kill_tree(pid)
                os.waitpid(pid, 0)  # only now may another process get its id
    finally:
        for pid in [*workers.values(), os.getpid()]:
            kill_tree(pid)


def kill_tree(pid: int) -> None:
    """Kill a process and its group, and the descendants that have left the group."""
    with suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
    for kill in (os.killpg, os.kill):
        with suppress(OSError):
            kill(pid, signal.SIGKILL)


def _fork(orders: socket.socket, line: socket.socket, url: str, agent: str | list[str]) -> int:
    if pid := os.fork():
        return pid
    try:
        orders.close()
        os.setsid()
        line.set_inheritable(False)
        work(line, url, agent)
    finally:
        os._exit(0)


def _preload(reference: str) -> None:
    """Keep the libraries, but not the user's own modules, whose clients hold a base URL."""
    before = set(sys.modules)
    with suppress(BaseException):  # each worker reports it
        load_object(reference, "env.agent")
    source = split_reference(reference)[0]
    folders = (str(Path.cwd()), str(Path(source).absolute().parent))
    for name in sys.modules.keys() - before:
        file = getattr(sys.modules[name], "__dict__", {}).get("__file__") or ""
        is_near = file.startswith(folders) and not is_library(file)
        if is_near or name.partition(".")[0] == source.partition(".")[0]:
            del sys.modules[name]
    if "openai" in sys.modules:  # it would import these at each worker's first request
        importlib.import_module("openai.resources")
