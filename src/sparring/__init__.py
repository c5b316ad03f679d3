"""Train a small language model into a reliable tool-using agent.

The names below are the public API. Everything in the submodules is internal.
"""

from sparring.api.learning import check, compare, evaluate, harvest, synth, train
from sparring.api.using import export, init, report, serve
from sparring.envs.env import Env
from sparring.errors import InputError, SparringError
from sparring.runs.episodes import read_episodes
from sparring.types import Call, Episode, Fault, Result, Stop, Task, Tool

__all__ = [
    "Call",
    "Env",
    "Episode",
    "Fault",
    "InputError",
    "Result",
    "SparringError",
    "Stop",
    "Task",
    "Tool",
    "check",
    "compare",
    "evaluate",
    "export",
    "harvest",
    "init",
    "read_episodes",
    "report",
    "serve",
    "synth",
    "train",
]
