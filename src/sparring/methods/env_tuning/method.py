"""Environment Tuning's four stages, with its format reward and its hints."""

import difflib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from sparring.chat.signatures import list_tools
from sparring.methods.env_tuning.settings import EnvTuningSettings
from sparring.rollout.episode import RolloutRequest
from sparring.training.batch import Plan, Play, Requests, Rollouts
from sparring.training.method import Method
from sparring.types import Action, Episode, Fault, Tool

_HARDER_KINDS = ("miss_func", "miss_param", "long_context")


class EnvTuning(Method):
    """Stage 1 rewards only format, 2 gives hints on base tasks, 3 on all, and 4 is plain RL."""

    options: EnvTuningSettings

    def plan(self, plan: Plan) -> Plan:
        if (stage := self._stage(plan)) > 2:
            return plan
        base = [r for r in plan.pool if r.task.kind not in _HARDER_KINDS and not r.task.has_gap]
        return replace(plan, pool=base or plan.pool, unaided=stage == 1)

    def rollout(self, plan: Plan, play: Play, requests: Requests) -> list[Rollouts]:
        if (stage := self._stage(plan)) > 1:
            return play(requests if stage == 4 else [list(map(_hinted, g)) for g in requests])
        played = play([[replace(one, spare_calls=None) for one in group] for group in requests])
        for episode in (e for one in played for e in one.sampled.episodes if not e.error):
            episode.reward = format_reward(episode)
            episode.reward_parts = {"format": episode.reward}
        return played

    def _stage(self, plan: Plan) -> int:
        config = self.setup.config
        done, steps = (
            plan.step - 1 - config.lead_in_steps,
            config.train.steps - config.lead_in_steps,
        )
        ends = (round(end * steps, 9) for end in self.options.stage_ends)
        return 4 if plan.is_lead_in else 1 + sum(done >= end for end in ends)


def _hinted(request: RolloutRequest) -> RolloutRequest:
    """A hint needs another try to be of use."""
    spare_calls = None if request.spare_calls is None else max(request.spare_calls, 1)
    return replace(request, hint=partial(hint, request.ready.tools), spare_calls=spare_calls)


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
    clean = sum(not any(action.result.failed for action in reply) for reply in rounds)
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
