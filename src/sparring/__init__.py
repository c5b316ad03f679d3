"""Train a small language model into a reliable tool-using agent.

The names below are the public API. Everything in the submodules is internal.
"""

from sparring.api.learning import check, compare, evaluate, harvest, synth, train
from sparring.api.using import export, init, record, report, serve
from sparring.envs.env import Env
from sparring.envs.provider import EnvProvider
from sparring.errors import InputError, SparringError
from sparring.objectives.sft import sft_terms
from sparring.reporting.panels import Chart, Table
from sparring.rewards.reward import Reward
from sparring.runs.episodes import read_episodes
from sparring.segments import LossTerm, Segment
from sparring.settings import Settings
from sparring.training.batch import Batch, Plan, Rollouts
from sparring.training.method import Method
from sparring.types import Call, Episode, Fault, Group, Origin, Result, Stop, Task, Tool

__all__ = [
    "Batch",
    "Call",
    "Chart",
    "Env",
    "EnvProvider",
    "Episode",
    "Fault",
    "Group",
    "InputError",
    "LossTerm",
    "Method",
    "Origin",
    "Plan",
    "Result",
    "Reward",
    "Rollouts",
    "Segment",
    "Settings",
    "SparringError",
    "Stop",
    "Table",
    "Task",
    "Tool",
    "check",
    "compare",
    "evaluate",
    "export",
    "harvest",
    "init",
    "read_episodes",
    "record",
    "report",
    "serve",
    "sft_terms",
    "synth",
    "train",
]
