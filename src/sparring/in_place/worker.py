"""A process that runs the user's agent on one task after another.

It reads a task as a line of JSON, and answers with what was `returned` or what was `raised`.
"""

import asyncio
import inspect
import json
import os
import re
import socket
import subprocess
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from sparring.addresses import without
from sparring.errors import InputError, SparringError, describe
from sparring.jsontext import json_or_text
from sparring.usercode import load_object

Run = Callable[[dict[str, Any], str], Any]
_SECRET = re.compile(r"KEY|TOKEN|SECRET|PASSWORD")
_SHORTEST_SECRET, _LONGEST_ERROR = 8, 400


def work(line: socket.socket, url: str, agent: str | list[str]) -> None:
    def send(**outcome: object) -> None:
        line.sendall(json.dumps(outcome).encode() + b"\n")

    os.environ["OPENAI_BASE_URL"] = os.environ["OPENAI_API_BASE"] = url
    try:
        run = _function(agent) if isinstance(agent, str) else partial(_command, agent)
    except BaseException as error:
        send(raised=_told(error))
        return
    send()
    with asyncio.Runner() as loop:  # one for all tasks, since async clients stay with their first
        for task in map(json.loads, line.makefile("rb")):
            try:
                value = run(task, url)
                value = loop.run(_awaited(value)) if inspect.isawaitable(value) else value
                send(returned=_reward(value))
            except BaseException as error:
                send(raised=_told(error))


def is_library(file: str) -> bool:
    """Whether a module's file is Python's, an installed package's or this one."""
    return file == __file__ or bool(re.search(r"/lib(64)?/python|/(site|dist)-packages/", file))


def _function(reference: str) -> Run:
    function: Run = load_object(reference, "env.agent")
    try:
        inspect.signature(function).bind({}, "")
    except TypeError:
        raise InputError("'env.agent' must name a function of (task, base_url).") from None
    return function


def _command(words: list[str], task: dict[str, Any], _: str) -> object:
    """A bare number could be the agent's answer, so only {"reward": ...} counts."""
    given = json.dumps(task) + "\n"
    ran = subprocess.run(words, input=given, capture_output=True, text=True, errors="replace")
    if ran.returncode:
        last = _without_secrets(" ".join(ran.stderr.split()))[-_LONGEST_ERROR // 2 :]
        raise SparringError(f"it exited with status {ran.returncode}: {last}")
    printed = map(json_or_text, reversed(ran.stdout.splitlines()))
    return next((one["reward"] for one in printed if type(one) is dict and "reward" in one), None)


async def _awaited(value: Any) -> Any:
    return await value


def _reward(value: Any) -> float | None:
    if value is None:
        return None
    if not hasattr(value, "__float__") or not 0 <= float(value) <= 1:
        raise InputError(f"it returned {value!r:.60}, not a reward from 0 to 1")
    return float(value)


def _told(error: BaseException) -> str:
    """The error, with the last line of the user's own code that it passed."""
    if isinstance(error, SparringError):
        return _without_secrets(str(error))[:_LONGEST_ERROR]
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not is_library(frame.filename)]
    place = "".join(f"{Path(one.filename).name}, line {one.lineno}: " for one in own[-1:])
    return place + _without_secrets(describe(error))[:_LONGEST_ERROR]


def _without_secrets(text: str) -> str:
    """Errors are stored in the run folder."""
    for name, value in os.environ.items():
        if _SECRET.search(name.upper()) and len(value) >= _SHORTEST_SECRET:
            text = without(value, text)
    return text
