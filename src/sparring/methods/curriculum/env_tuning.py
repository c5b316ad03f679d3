"""EnvTuning, the baseline that keeps the tasks fixed and stages the environment instead."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass

from sparring.chat.signatures import list_tools
from sparring.envs.replay import ReadyTask
from sparring.methods.curriculum.gaps import has_gap
from sparring.methods.curriculum.settings import EnvTuningSettings
from sparring.methods.curriculum.traces import failed
from sparring.types import Action, Episode, Fault, Tool

_HARDER_KINDS = ("miss_func", "miss_param", "long_context")


@dataclass(frozen=True)
class Stage:
    """What a stage changes. The last changes nothing."""

    number: int = 4

    @property
    def rewards_format(self) -> bool:
        """Whether only the form of the replies counts."""
        return self.number == 1

    @property
    def hints(self) -> bool:
        """Whether errors say how to do better."""
        return self.number in (2, 3)

    def tasks(self, tasks: Sequence[ReadyTask]) -> Sequence[ReadyTask]:
        """The first two stages keep to base tasks, if there are any."""
        if self.number > 2:
            return tasks
        return [
            r for r in tasks if r.task.kind not in _HARDER_KINDS and not has_gap(r.task)
        ] or tasks


def stage_at(settings: EnvTuningSettings | None, step: int, steps: int) -> Stage:
    """The stage of a step, counted from 1. A step before those has none."""
    if settings is None or step < 1:
        return Stage()
    return Stage(1 + sum(step - 1 >= round(end * steps, 9) for end in settings.stage_ends))


def reward_format(episodes: Sequence[Episode]) -> None:
    """Put the format reward in the place of the usual one."""
    for episode in episodes:
        if not episode.error:
            episode.reward = format_reward(episode)
            episode.reward_parts = {"format": episode.reward}


def format_reward(episode: Episode) -> float:
    """The share of replies that can be read, plus the share of call rounds that ran cleanly."""
    actions = (action for turn in episode.turns for action in turn.actions)
    replies: list[list[Action]] = []
    for message in episode.messages:
        if message.role == "assistant":
            replies.append([])
        elif message.role == "tool":
            replies[-1].append(next(actions))
    readable = [reply for reply in replies if all(action.call for action in reply)]
    if not (rounds := [reply for reply in readable if reply]):
        return 0.0
    clean = sum(not any(failed(action.result) for action in reply) for reply in rounds)
    return len(readable) / len(replies) + clean / len(rounds)


def hint(tools: Sequence[Tool], episode: Episode, action: Action) -> str:
    """Advice after a failed call: a step that the reference takes first, or the tool's usage."""
    if action.call is None:
        return " Hint: name one tool, and give each argument by name, as a plain value."
    names, name = [tool.name for tool in tools], action.call.name
    if action.result.fault == Fault.UNKNOWN_TOOL:
        if name in names:
            return " Hint: that tool is not available yet, so say that you cannot do this."
        return "".join(f" Hint: try {one}." for one in difflib.get_close_matches(name, names, 1, 0))
    wanted = [call.name for call in episode.task.turns[len(episode.turns) - 1].calls or []]
    made = {a.call.name for a in episode.turns[-1].actions if a.call and not a.result.fault}
    if action.result.fault == Fault.TOOL_ERROR and name in wanted:
        for earlier in wanted[: wanted.index(name)]:
            if earlier not in made:
                return f" Hint: call {earlier} first."
    usage = list_tools([tools[names.index(name)]]).partition("\n")[2]
    return f" Hint: its usage is {usage}"
