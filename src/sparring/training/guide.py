"""Experts and continuations in a run: which steps get them, and how they join the groups."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from sparring.envs.replay import ReadyTask
from sparring.methods.guidance.continuation import best_prefix, blind_prefix
from sparring.methods.guidance.groups import with_better
from sparring.methods.guidance.settings import ContinuationSettings
from sparring.objectives.settings import GrpoSettings
from sparring.rollout.player import LocalPlayer
from sparring.rollout.referee import Attempt
from sparring.rollout.reference import demonstrate, has_solution
from sparring.seeds import derive_seed
from sparring.training.expert_files import read_experts
from sparring.training.order import Draw, varied_examples
from sparring.training.setup import Setup
from sparring.types import Episode, Group, Origin


@dataclass(frozen=True)
class Phase:
    """What a step takes from its phase. The experts' own has a `draw`, and may have a rate."""

    tasks_per_step: int
    grpo: GrpoSettings
    expert_for: Callable[[ReadyTask], ReadyTask | None] = lambda _: None
    always: bool = False
    continuation: ContinuationSettings | None = None
    draw: Draw | None = None
    learning_rate: float | None = None
    tests_skills: bool = True

    def unaided(self) -> Self:
        """The same without experts, continuations and candidate skills."""
        return replace(self, expert_for=lambda _: None, continuation=None, tests_skills=False)

    def keeps_a_place(self, ready: ReadyTask) -> bool:
        """Whether one of the group's places is its expert's from the start."""
        return self.always and self.expert_for(ready) is not None

    def aid(
        self, player: LocalPlayer, groups: Sequence[Group], firsts: Sequence[Attempt]
    ) -> tuple[list[Group], list[list[Episode]]]:
        """The groups to train on and the extras of each, given how its first rollout was made."""
        planned = [self._continuing(player, *pair) for pair in zip(groups, firsts, strict=True)]
        extras = player.play_groups(planned, forgiven=1)
        experts = [self._demonstration(player, attempt) for attempt in firsts]
        player.score([expert for expert in experts if expert])
        guided = []
        for group, more, expert in zip(groups, extras, experts, strict=True):
            if self.continuation and self.continuation.blind:
                group = Group(group.episodes + more)
            elif scored := [episode for episode in more if episode.reward is not None]:
                group = with_better(group, max(scored, key=lambda episode: episode.reward or 0.0))
            if expert:
                group = (
                    Group([*group.episodes, expert]) if self.always else with_better(group, expert)
                )
            more += [episode for episode in group.episodes if episode.origin == Origin.EXPERT]
            guided.append(group)
        return guided, extras

    def _continuing(self, player: LocalPlayer, group: Group, first: Attempt) -> list[Attempt]:
        if not (settings := self.continuation):
            return []
        seeds = [derive_seed(first.seed, "continuation", n) for n in range(settings.count)]
        if settings.blind:
            return [replace(first, seed=seed, prefix=blind_prefix(group, seed)) for seed in seeds]
        is_scored = any(reward is not None for reward in group.rewards)
        if not is_scored or any(map(player.grader.is_perfect, group.episodes)):
            return []
        prefix = best_prefix(group)
        return [replace(first, seed=seed, prefix=prefix) for seed in seeds]

    def _demonstration(self, player: LocalPlayer, attempt: Attempt) -> Episode | None:
        if not (solved := self.expert_for(attempt.ready)):
            return None
        episode = demonstrate(
            player.template, replace(solved, tips=attempt.ready.tips), attempt.tool_order
        )
        episode.task, episode.reference = attempt.ready.task, attempt.ready.reference
        episode.composites = player.referee.composites
        return episode


class Guide:
    """Making one reads and checks the experts."""

    def __init__(self, setup: Setup) -> None:
        self._config = config = setup.config
        settings, tasks = config.experts, setup.splits["tasks"]
        solved = list(filter(has_solution, tasks)) if settings and settings.steps else []
        if settings and settings.file:
            solved = read_experts(settings.file, setup)[: settings.tasks]
        elif settings and settings.tasks:  # the same that the warm start would imitate
            solved = varied_examples(list(filter(has_solution, tasks)), settings.tasks, config.seed)
        self._experts = {ready.task.id: ready for ready in solved}
        self._tasks = [ready for ready in tasks if ready.task.id in self._experts]

    def phase_at(self, step: int) -> Phase:
        """With `experts.steps`, the first steps have experts, and the rest continuations."""
        config, settings = self._config, self._config.experts
        main = Phase(config.train.tasks_per_step, config.grpo, continuation=config.continuation)
        if not settings or 0 < config.expert_steps < step:
            return main
        aided = replace(main, expert_for=self._expert_for, always=settings.always)
        if not settings.steps:
            return aided
        size = min(main.tasks_per_step, len(self._tasks))
        return replace(
            aided,
            tasks_per_step=size,
            grpo=config.grpo.model_copy(update={"beta": 0.0}),
            continuation=None,
            draw=Draw(self._tasks, (step - 1) * size, derive_seed(config.seed, "experts")),
            learning_rate=settings.learning_rate,
            tests_skills=False,
        )

    def _expert_for(self, ready: ReadyTask) -> ReadyTask | None:
        if self._experts:
            expert = self._experts.get(ready.task.conversation)
            return ready if expert and ready.task.log else expert  # a decision holds its own
        return ready if has_solution(ready) else None  # the curriculum's variants too
