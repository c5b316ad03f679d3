"""What a step passes to its methods: the plan, each task's rollouts, and the whole batch."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Any

from sparring.envs.replay import PreparedTask
from sparring.evaluation.scores import origin_scores, summarize
from sparring.objectives.advantages import is_informative
from sparring.objectives.grpo import Critic
from sparring.objectives.settings import GrpoSettings
from sparring.prepare.order import take_decisions
from sparring.rewards.ranking import agreement
from sparring.rollout.episode import RolloutRequest
from sparring.types import Episode, Group, Origin, Stop, Task


def in_usual_order(plan: "Plan", start: int, count: int) -> list[PreparedTask]:
    """The pool's tasks from position `start`, shuffled anew in each epoch."""
    return take_decisions(plan.pool, start, count, plan.seed)


@dataclass(frozen=True)
class Plan:
    """What a step will do: train on `count` tasks from the `pool`, which repeat if it is small.

    A log in the pool is drawn as its decisions, whose `task.conversation` is its `task.id`.
    """

    step: int
    pool: Sequence[PreparedTask]
    drawn: int  # from the pool, before this step
    count: int
    seed: int  # of the pool's order
    learning_rate: float
    grpo: GrpoSettings
    temperature: float = 1.0  # of every rollout, and of the loss
    # How the built-in methods make way for each other. Your own may ignore these.
    is_lead_in: bool = False  # the step is in one method's own phase, before the others begin
    unaided: bool = False  # nothing is added to the policy's own rollouts
    take: Callable[["Plan", int, int], list[PreparedTask]] = in_usual_order
    critic: Critic | None = None  # estimates advantages, in place of each group's baseline
    started: float = field(default_factory=time.monotonic)


@dataclass
class Rollouts:
    """One task's episodes in a step.

    To train on others, replace `group`, and add any new episode to `extras`. An episode that is
    changed in place changes the step's metrics too.
    """

    request: RolloutRequest  # the first rollout's, from which to ask for more
    sampled: Group  # the policy's own rollouts, which measure it
    group: Group  # what is trained on; at first the same episodes
    prompted: list[Episode] = field(default_factory=list)  # trained on, from another prompt
    shares_baseline: bool = False  # if those join `group`, the prompt's effect counts as theirs
    extras: list[Episode] = field(default_factory=list)  # stored with the rollouts
    notes: dict[str, Any] = field(default_factory=dict)  # for a method's later hooks

    @property
    def task(self) -> Task:
        """The task that they all play."""
        return self.request.ready.task

    @property
    def trained(self) -> list[Group]:
        """The groups to train on, each with a baseline of its own."""
        if self.prompted and not self.shares_baseline:
            return [self.group, Group(self.prompted)]
        return [Group(self.group.episodes + self.prompted)]

    @property
    def stored(self) -> list[Episode]:
        """Every episode, as the run folder lists them."""
        return self.sampled.episodes + self.prompted + self.extras


Requests = Sequence[Sequence[RolloutRequest]]  # a group for each task
Play = Callable[[Requests], list[Rollouts]]


@dataclass(frozen=True)
class Batch:
    """All that a step sampled, and the `groups` that it trains on."""

    plan: Plan
    rollouts: list[Rollouts]
    groups: list[Group]
    tokens_before: int = 0  # computed in the run until then

    @property
    def episodes(self) -> list[Episode]:
        """The policy's own rollouts, task by task."""
        return [episode for one in self.rollouts for episode in one.sampled.episodes]

    @property
    def played(self) -> list[Episode]:
        """Every episode that was sampled, with help or without."""
        return [e for one in self.rollouts for e in one.stored if e.origin != Origin.EXPERT]

    def metrics(self) -> dict[str, Any]:
        """What the rollouts say about the policy, and what they cost."""
        sampled, played = [one.sampled for one in self.rollouts], self.played
        share, pairs = agreement(self.groups)
        return summarize(self.episodes) | {
            **({"judge_agreement": share, "judge_pairs": pairs} if pairs else {}),
            "reward_error": _standard_error(sampled),
            "rollouts": len(played),
            "informative_groups": fmean(is_informative(group.rewards) for group in sampled),
            **origin_scores([one.stored for one in self.rollouts], self.groups),
            "tokens_generated": sum(episode.generated_tokens for episode in played),
            "tokens_flat": sum(map(_flat_tokens, played)),
        }

    def warnings(self) -> Iterator[str]:
        """Signs that the step taught less than it should have."""
        episodes = self.played
        if errors := [episode.error for episode in episodes if episode.error]:
            yield f"{len(errors)} episodes were left out. In the first, {errors[0]}."
        if 2 * sum(episode.stop == Stop.REPLY_LENGTH for episode in episodes) > len(episodes):
            yield "Most replies were cut off. Add [sft], or raise 'rollout.max_reply_tokens'."
        elif not any(episode.reward for one in self.rollouts for episode in one.stored):
            yield "No rollout earned any reward, so nothing was learned. [sft] gives RL a start."


def _standard_error(groups: Sequence[Group]) -> float | None:
    """The mean reward's standard error. Groups are the independent draws."""
    scored = [[reward for reward in group.rewards if reward is not None] for group in groups]
    means = [fmean(rewards) for rewards in scored if rewards]
    return stdev(means) / len(means) ** 0.5 if len(means) > 1 else None


def _flat_tokens(episode: Episode) -> int:
    """The tokens of an episode laid out alone, counting a context that extends the last once."""
    total = 0
    last: tuple[int, ...] = ()
    for segment in episode.segments:
        whole = segment.context + segment.completion
        total += len(whole) - (len(last) if whole[: len(last)] == last else 0)
        last = whole
    return total
