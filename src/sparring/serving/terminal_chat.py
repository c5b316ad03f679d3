"""A conversation with the agent in the terminal, with its tools."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from typing import TextIO

from sparring.envs.session import Session, open_session
from sparring.errors import SparringError, describe
from sparring.rollout.player import Player
from sparring.rollout.speakers import Speaker
from sparring.terminal import printable
from sparring.types import Message, PlayedTurn, Stop, Task

_HELP = "/new starts again, /state shows the state, /quit or Ctrl-D ends."
_SPEAKERS = {"assistant": "agent", "tool": "tool"}


def chat(player: Player, task: Task, tips: Callable[[str], Sequence[str]], out: TextIO) -> None:
    """Hold conversations, each from the task's starting state, until the input ends."""
    print(printable(f"The state is that of task {task.id}: {task.turns[0].user}"), file=sys.stderr)
    print(_HELP, file=sys.stderr)
    referee, again = player.referee, True
    while again:
        stack = AsyncExitStack()
        opening = open_session(referee.env_factory, task, referee.timeout)
        try:
            session = player.loop.submit(stack.enter_async_context(opening)).result()
            again = _converse(player, session, task, tips, out)
        finally:
            player.loop.submit(stack.aclose()).result()


def _converse(
    player: Player, session: Session, task: Task, tips: Callable[[str], Sequence[str]], out: TextIO
) -> bool:
    """Whether another conversation is wanted."""
    speaker = player.speaker(0, 0.0, 0, session.tools)
    if task.system is not None:
        speaker.add(Message("system", task.system))
    while True:
        if sys.stdin.isatty():
            print("you    ", end="", file=sys.stderr, flush=True)
        line = sys.stdin.readline()
        text = line.strip().encode(errors="replace").decode()
        if not line or text in ("/quit", "/new"):
            return text == "/new"
        if text == "/state":
            print(printable(str(player.loop.submit(session.state()).result())), file=out)
        elif text.startswith("/") and " " not in text:
            print(_HELP, file=sys.stderr)
        elif text:
            if all(message.role != "user" for message in speaker.messages):
                speaker.advise(advice := tips(text))
                print(*(printable(f"tip    {tip}\n") for tip in advice), sep="", end="", file=out)
                text = f"{session.opening}\n\n{text}".lstrip()
            _answer(player, session, speaker, text, out)


def _answer(player: Player, session: Session, speaker: Speaker, text: str, out: TextIO) -> None:
    speaker.add(Message("user", text))
    known = len(speaker.messages)
    answering = player.loop.submit(player.referee.respond(speaker, session, PlayedTurn()))
    try:
        player.serve(lambda: int(not answering.done()))
        stop = answering.result()
    except Exception as error:
        raise SparringError(f"the conversation broke off ({describe(error)})") from error
    finally:
        answering.cancel()
        for message in speaker.messages[known:]:
            print(
                printable(f"{_SPEAKERS[message.role]:5}  {message.content}"), file=out, flush=True
            )
    if stop != Stop.DONE:
        print(f"The agent was stopped ({stop.value}). /new starts again.", file=sys.stderr)
