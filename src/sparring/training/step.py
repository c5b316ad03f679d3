"""What a step of reinforcement learning trains on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean, stdev
from typing import Any

from sparring.envs.replay import ReadyTask
from sparring.evaluation.scores import summarize
from sparring.methods.curriculum.env_tuning import Stage, hint, reward_format, stage_at
from sparring.objectives.advantages import is_informative
from sparring.rollout.player import LocalPlayer
from sparring.rollout.referee import Attempt
from sparring.seeds import derive_seed
from sparring.training.coach import Coach, Trial, play_unsplit
from sparring.training.config import Config
from sparring.training.guide import Phase
from sparring.training.order import Draw, take_decisions
from sparring.training.schedule import tool_order_at
from sparring.types import Episode, Group, Origin, Stop


@dataclass(frozen=True)
class Batch:
    """The groups that a step sampled, and those of them that it trains on."""

    sampled: list[Group]
    trained: list[Group]
    extras: list[list[Episode]]  # for each sampled group: its augmented half, then its guides
    trials: list[Trial]

    @property
    def episodes(self) -> list[Episode]:
        """Every sampled episode, group by group."""
        return [episode for group in self.sampled for episode in group.episodes]

    @property
    def played(self) -> list[Episode]:
        """Every episode that the policy played, with help or without."""
        return self.episodes + self.extra(Origin.AUGMENTED) + self.extra(Origin.CONTINUATION)

    @property
    def stored(self) -> list[list[Episode]]:
        """Each group's rollouts, and after them its extras."""
        return [
            group.episodes + more for group, more in zip(self.sampled, self.extras, strict=True)
        ]

    def extra(self, origin: Origin) -> list[Episode]:
        """The extras of one origin."""
        return [episode for more in self.extras for episode in more if episode.origin == origin]

    def metrics(self) -> dict[str, Any]:
        """What the rollouts say about the policy."""
        informative = sum(is_informative(group.rewards) for group in self.sampled)
        continuations = self.extra(Origin.CONTINUATION)
        trained = (episode for group in self.trained for episode in group.episodes)
        played = self.played
        return summarize(self.episodes) | {
            "reward_error": _standard_error(self.sampled),
            "rollouts": len(played),
            "continuations": len(continuations),
            "continuations_kept": sum(one.origin == Origin.CONTINUATION for one in trained),
            "informative_groups": informative / len(self.sampled),
            "expert_groups": len(self.extra(Origin.EXPERT)) / len(self.sampled),
            "tokens_generated": sum(episode.generated_tokens for episode in played),
            "tokens_flat": sum(map(_flat_tokens, played)),
        }

    def warnings(self) -> Iterator[str]:
        """Signs that the step taught less than it should have."""
        episodes = self.played
        if failures := [trial.warning for trial in self.trials if trial.warning]:
            yield f"{len(failures)} units got no candidate skill: {failures[0]}."
        if errors := [episode.error for episode in episodes if episode.error]:
            yield f"{len(errors)} episodes were left out. In the first, {errors[0]}."
        if 2 * sum(episode.stop == Stop.REPLY_LENGTH for episode in episodes) > len(episodes):
            yield "Most replies were cut off. Add [sft], or raise 'rollout.max_reply_tokens'."
        elif not self.extra(Origin.EXPERT) and not any(episode.reward for episode in episodes):
            yield "No rollout earned any reward, so nothing was learned. [sft] gives RL a start."


def roll_out(
    player: LocalPlayer,
    source: Draw,
    config: Config,
    step: int,
    phase: Phase,
    coach: Coach | None = None,
) -> Batch:
    """Sample a group for each of the next tasks, replacing uninformative groups if asked to."""
    before, size = config.expert_steps, config.train.group_size
    stage = stage_at(config.env_tuning, step - before, config.train.steps - before)
    source = replace(source, tasks=stage.tasks(source.tasks))
    phase = phase.unaided() if stage.rewards_format else phase
    if coach and coach.rests(step):
        phase = replace(phase, tests_skills=False)
    batch = Batch([], [], [], [])
    taught: list[list[Group]] = []  # by task
    for _ in range(1 + config.train.redraws):
        informative = [own for own in taught if any(is_informative(g.rewards) for g in own)]
        if (count := phase.tasks_per_step - len(informative)) <= 0:
            break
        start = source.drawn + len(batch.sampled)
        if coach and phase.tests_skills:
            tasks = coach.take(source, start, count)
        else:
            tasks = take_decisions(source.tasks, start, count, source.seed)
        attempts = [
            _attempts(ready, config, stage, step, draw)[: size - phase.keeps_a_place(ready)]
            for draw, ready in enumerate(tasks, start)
        ]
        played = (
            coach.play(attempts, source, step, writing=phase.tests_skills)
            if coach
            else play_unsplit(player, attempts)
        )
        groups = list(map(Group, played.base))
        if stage.rewards_format:
            reward_format([episode for group in groups for episode in group.episodes])
        guided, guides = phase.aid(player, groups, played.firsts)
        taught = informative + list(map(partial(_baselines, config), guided, played.augmented))
        batch = Batch(
            batch.sampled + groups,
            [group for own in taught for group in own],
            batch.extras
            + [half + more for half, more in zip(played.augmented, guides, strict=True)],
            batch.trials + played.trials,
        )
    return batch


def _attempts(
    ready: ReadyTask, config: Config, stage: Stage, step: int, draw: int
) -> list[Attempt]:
    """A whole group's, for the run's `draw`th task."""
    tool_order, spare_calls = tool_order_at(config, "train", step), _spare_calls(config, stage)
    return [
        Attempt(
            ready,
            derive_seed(config.seed, step, draw, index),
            config.train.temperature,
            tool_order,
            spare_calls,
            partial(hint, ready.tools) if stage.hints else None,
        )
        for index in range(config.train.group_size)
    ]


def _baselines(config: Config, base: Group, augmented: list[Episode]) -> list[Group]:
    """Rollouts share a baseline only under one prompt, or a tip's effect would count as theirs."""
    if not augmented or (config.skills and config.skills.shared_baseline):
        return [Group(base.episodes + augmented)]
    return [base, Group(augmented)]


def _spare_calls(config: Config, stage: Stage) -> int | None:
    """None unless the reward can tell, before an episode ends, that it is lost."""
    settings = config.train
    if (
        not settings.cut_short
        or config.reward.kind not in ("progress", "binary")
        or stage.rewards_format
    ):
        return None
    return max(settings.spare_calls, int(stage.hints))  # a hint needs another try to be of use


def _standard_error(groups: Sequence[Group]) -> float | None:
    """Of the mean reward. Groups are the independent draws."""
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
