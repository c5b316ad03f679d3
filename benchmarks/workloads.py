"""The work that is timed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from desks import ArchiveEnv, CrowdedEnv, DeskEnv, solved

import sparring
from sparring.data.tasks import read_tasks
from sparring.recipes import recipe_files
from sparring.recipes.helpdesk import HelpDesk

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LEARNING_RATE = 1e-5
REPLIES = 3
# TRL has none of these savings, so they are off.
AS_TRL = {"temperature": 1.0, "shuffle_tools": False, "cut_short": False}


def demo_tasks(split):
    return list(read_tasks(recipe_files()["demo"].parent / "demo" / f"{split}.jsonl").values())


def one_turn_tasks(split):
    """TRL plays one user turn only."""
    return [task for task in demo_tasks(split) if task.kind == "act"]


def four_turn_tasks(split):
    """A request, and then the three other actions on the same ticket."""
    requests = {
        "close_ticket": ("Close it.", {}),
        "refund_ticket": ("Refund it.", {}),
        "assign_ticket": ("Assign it to Max.", {"agent": "Max"}),
        "set_priority": ("Make it high priority.", {"priority": "high"}),
    }
    tasks = []
    for task in one_turn_tasks(split):
        done = task.turns[0].calls[-1]
        ticket = {"ticket_id": done.arguments["ticket_id"]}
        later = [
            {"user": user, "calls": [{"name": name, "arguments": ticket | arguments}]}
            for name, (user, arguments) in requests.items()
            if name != done.name
        ]
        tasks.append(sparring.Task(id=task.id, state=task.state, turns=[*task.turns, *later]))
    return tasks


def outcome(episode):
    return solved(episode.task, episode.turns[0].state, episode.stop == sparring.Stop.DONE)


@dataclass(frozen=True)
class Workload:
    """What the episodes of a step are like. Without a reward, it is the Progress Reward."""

    tools: type
    tasks: Callable
    baselines: tuple[str, ...]
    reward: Callable | None = None
    train: dict = field(default_factory=dict)
    json_calls: bool = True
    completion_tokens: int | None = None  # TRL's limit, on replies and tool results together
    warmed_from: str | None = None


WORKLOADS = {
    "tools": Workload(DeskEnv, one_turn_tasks, ("trl", "plain"), outcome, AS_TRL, True, 192),
    "retrieval": Workload(
        ArchiveEnv, one_turn_tasks, ("trl", "plain"), outcome, AS_TRL, True, 576, "tools"
    ),
    "compact": Workload(HelpDesk, demo_tasks, ("plain",), json_calls=False),
    "long": Workload(CrowdedEnv, four_turn_tasks, ("plain",), train=AS_TRL, warmed_from="tools"),
}


@dataclass(frozen=True)
class Job:
    """One optimiser step of a workload."""

    name: str
    folder: Path  # holds the warmed weights of each workload
    task_count: int
    group_size: int
    device: str
    precision: str
    model: str = MODEL
    once: bool = False  # whether to leave out Sparring's later steps

    @property
    def workload(self):
        return WORKLOADS[self.name]

    @property
    def weights(self):
        return self.folder / Path(self.model).name / self.name

    @property
    def tasks(self):
        """Tasks that the warm start has not seen."""
        tasks = self.workload.tasks("validation") + self.workload.tasks("test")
        return tasks[: self.task_count]
