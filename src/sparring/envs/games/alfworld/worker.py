"""Runs TextWorld as a process of its own, since its planner keeps global state.

Each line of input is a game with the actions so far. Each line of output is what they lead to.
It is run as a script, and imports nothing of Sparring.
"""

import gc
import json
import os
import signal
import sys
from functools import lru_cache
from typing import Any

_TRANSLATIONS_KEPT = 64  # two for each game


class Engine:
    """Plays a game, continuing from the last position if it can and replaying otherwise."""

    def __init__(self) -> None:
        import fast_downward
        import textworld
        from alfworld.agents.environment.alfred_tw_env import AlfredDemangler
        from textworld.envs.pddl import PddlEnv, logic, textgen

        # Nearly all of a reset and a step goes into these functions of text, called over and over.
        fast_downward.pddl2sas = lru_cache(_TRANSLATIONS_KEPT)(fast_downward.pddl2sas)
        for parser in (logic._PARSER, textgen._PARSER, textworld.logic._PARSER):
            parser.parse = lru_cache(4096)(parser.parse)
        textgen.copy_context = _copy_context
        wanted = textworld.EnvInfos(won=True, admissible_commands=True)
        self._env = AlfredDemangler(PddlEnv(wanted))
        self._game = ""
        self._done: list[str] = []

    def answer(self, game: str, actions: list[str], plan: bool) -> dict[str, Any]:
        """The view after `actions`, and with `plan` the planner's solution from there."""
        if game != self._game:
            self._env.load(json.loads(game))
        if game != self._game or actions[: len(self._done)] != self._done:
            self._state, self._done = self._env.reset(), []
        self._game = ""  # until the position is known again
        for action in actions[len(self._done) :]:
            self._state = self._env.step(action)[0]
        self._game, self._done = game, actions
        state, inner = self._state, self._env.unwrapped
        return {
            "text": state.feedback,
            "actions": state.admissible_commands,
            "is_over": bool(state.won),
            "plan": inner._pddl_state.replan(inner._entity_infos) if plan else None,
        }


def _copy_context(context: dict[str, Any]) -> dict[str, Any]:
    """Replaces TextWorld's, which copies every entity though only these two dicts change."""
    return context | {name: dict(context[name]) for name in ("variables", "mapping")}


def main() -> None:
    """Answer until the input ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the trainer saves first, then closes the input
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # the planner prints
    gc.set_threshold(200_000, 50, 100)  # collecting as usual is a third of a translation's time
    engine = None
    for line in sys.stdin:
        try:
            engine = engine or Engine()
            reply = engine.answer(**json.loads(line))
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {error}"}
        replies.write(json.dumps(reply) + "\n")


if __name__ == "__main__":
    main()
