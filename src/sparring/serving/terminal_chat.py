"""A conversation with the agent in the terminal, with its tools."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import TextIO

from sparring.envs.session import Session, open_session
from sparring.errors import SparringError, describe
from sparring.rollout.agents import Agent
from sparring.rollout.runner import RolloutRunner
from sparring.terminal import printable
from sparring.types import Message, PlayedTurn, Stop, Task

_HELP = "/new starts again, /state shows the state, /quit or Ctrl-D ends."
_LABELS = {"assistant": "agent", "tool": "tool"}


def chat(
    runner: RolloutRunner, task: Task, tips: Callable[[str], Sequence[str]], out: TextIO
) -> None:
    """Hold conversations, each from the task's starting state, until the input ends."""
    print(printable(f"The state is that of task {task.id}: {task.turns[0].user}"), file=sys.stderr)
    print(_HELP, file=sys.stderr)
    episode_runner, again = runner.episode_runner, True
    while again:
        stack = AsyncExitStack()
        opening = open_session(episode_runner.env_factory, task, episode_runner.timeout)
        try:
            session = runner.loop.submit(stack.enter_async_context(opening)).result()
            again = _converse(runner, session, task, tips, out)
        finally:
            runner.loop.submit(stack.aclose()).result()


def _converse(
    runner: RolloutRunner,
    session: Session,
    task: Task,
    tips: Callable[[str], Sequence[str]],
    out: TextIO,
) -> bool:
    """Hold one conversation. Returns whether the user wants another."""
    agent = runner.agent(0, 0.0, 0, session.tools)
    agent.constrained = True
    if task.system is not None:
        agent.add(Message("system", task.system))
    while True:
        if sys.stdin.isatty():
            print("you    ", end="", file=sys.stderr, flush=True)
        line = sys.stdin.readline()
        text = line.strip().encode(errors="replace").decode()
        if not line or text in ("/quit", "/new"):
            return text == "/new"
        if text == "/state":
            print(printable(str(runner.loop.submit(session.state()).result())), file=out)
        elif text.startswith("/") and " " not in text:
            print(_HELP, file=sys.stderr)
        elif text:
            if all(message.role != "user" for message in agent.messages):
                agent.advise(advice := tips(text))
                print(*(printable(f"tip    {tip}\n") for tip in advice), sep="", end="", file=out)
                text = f"{session.opening}\n\n{text}".lstrip()
            _answer(runner, session, agent, text, out)


def _answer(runner: RolloutRunner, session: Session, agent: Agent, text: str, out: TextIO) -> None:
    agent.add(Message("user", text))
    known = len(agent.messages)
    act = partial(runner.episode_runner.act, session, played := PlayedTurn(), None)
    answering = runner.loop.submit(runner.episode_runner.respond(agent, played, act))
    try:
        runner.serve(lambda: int(not answering.done()))
        stop = answering.result()
    except Exception as error:
        raise SparringError(f"the conversation broke off ({describe(error)})") from error
    finally:
        answering.cancel()
        for message in agent.messages[known:]:
            print(printable(f"{_LABELS[message.role]:5}  {message.content}"), file=out, flush=True)
    if stop != Stop.DONE:
        print(f"The agent was stopped ({stop.value}). /new starts again.", file=sys.stderr)
