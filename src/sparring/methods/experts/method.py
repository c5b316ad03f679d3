"""DAVID-GRPO's two kinds of help for a group: an expert's solution, and new endings."""

from collections.abc import Iterator
from dataclasses import replace

from sparring.envs.replay import PreparedTask
from sparring.errors import InputError
from sparring.methods.experts.continuation import best_prefix, blind_prefix
from sparring.methods.experts.files import read_experts
from sparring.methods.experts.played import play_experts
from sparring.methods.experts.settings import ContinuationSettings, ExpertSettings
from sparring.prepare.order import varied_examples
from sparring.prepare.setup import require_solutions
from sparring.reporting.panels import Chart, Panel, by_step
from sparring.rollout.episode import RolloutRequest
from sparring.rollout.reference import demonstrate, has_solution
from sparring.runs.folder import RunFolder
from sparring.seeds import derive_seed
from sparring.training.batch import Plan, Play, Requests, Rollouts
from sparring.training.method import Method
from sparring.types import Episode, Group, Origin


class Experts(Method):
    """Puts a task's solution into its group. With `steps`, only in a phase of its own."""

    options: ExpertSettings

    def check(self) -> None:
        setup, options, tasks = self.setup, self.options, self.setup.splits["tasks"]
        solved = list(filter(has_solution, tasks))
        self._faults: list[str] = []
        if options.file and setup.provider.in_place:
            solved, self._faults = play_experts(options.file, setup, dry=setup.is_dry)
            solved = solved[: options.tasks]
        elif options.file:
            solved = read_experts(options.file, setup)[: options.tasks]
        else:
            require_solutions(setup, "experts")
            if options.tasks:  # the same that the warm start would imitate
                solved = varied_examples(solved, options.tasks, setup.config.seed)
        is_fixed = options.file or options.tasks or options.steps
        self._experts = {ready.task.id: ready for ready in solved if is_fixed}

    def start(self) -> None:
        if self._faults:
            self.note(f"{len(self._faults)} experts were left out. The first is {self._faults[0]}")

    def plan(self, plan: Plan) -> Plan:
        if not plan.is_lead_in:
            return plan
        tasks = [ready for ready in self.setup.splits["tasks"] if ready.task.id in self._experts]
        count = min(plan.count, len(tasks))
        return replace(
            plan,
            pool=tasks,
            drawn=(plan.step - 1) * count,
            count=count,
            seed=derive_seed(self.setup.config.seed, "experts"),
            learning_rate=self.options.learning_rate or plan.learning_rate,
            grpo=plan.grpo.model_copy(update={"beta": 0.0}),
        )

    def rollout(self, plan: Plan, play: Play, requests: Requests) -> list[Rollouts]:
        if plan.unaided or (self.options.steps and not plan.is_lead_in):
            return play(requests)
        always = self.options.always  # then the expert has one of the group's places
        played = play([g[:-1] if always and self._expert_for(g[0].ready) else g for g in requests])
        experts = [self._demonstration(one.request) for one in played]
        self.model.runner.score([expert for expert in experts if expert])
        for one, expert in zip(played, experts, strict=True):
            if expert and always:
                one.group = Group([*one.group.episodes, expert])
            elif expert:
                one.group = with_better(one.group, expert)
            one.extras += [e for e in one.group.episodes if e.origin == Origin.EXPERT]
        return played

    @staticmethod
    def panels(run: RunFolder) -> Iterator[Panel]:
        note = "Groups that an expert joined."
        yield Chart.of_metric("Experts", note, run.metrics(), "expert_groups", share=True)

    def _expert_for(self, ready: PreparedTask) -> PreparedTask | None:
        if self._experts:
            expert = self._experts.get(ready.task.conversation)
            return ready if expert and ready.task.log else expert  # a decision holds its own
        return ready if has_solution(ready) else None  # tasks that are made in the run too

    def _demonstration(self, request: RolloutRequest) -> Episode | None:
        if not (solved := self._expert_for(ready := request.ready)):
            return None
        episode = demonstrate(
            self.setup.template, replace(solved, tips=ready.tips), request.tool_order
        )
        episode.task, episode.reference = ready.task, ready.reference
        episode.composites = self.setup.episode_runner.composites
        return episode


class Continuations(Method):
    """Samples new endings for the best rollout of each group that has no perfect one."""

    options: ContinuationSettings

    def check(self) -> None:
        if not self.setup.is_replayable:
            raise InputError(
                "[continuation] restores an episode by replaying its calls, and this environment "
                "cannot be replayed. Set continuation=false."
            )

    def rollout(self, plan: Plan, play: Play, requests: Requests) -> list[Rollouts]:
        played = play(requests)
        if plan.unaided or plan.is_lead_in:
            return played
        endings = self.model.runner.play_groups(list(map(self._requests, played)), forgiven=1)
        for one, more in zip(played, endings, strict=True):
            if self.options.blind:
                one.group = Group(one.group.episodes + more)
            elif scored := [episode for episode in more if episode.reward is not None]:
                one.group = with_better(one.group, max(scored, key=lambda e: e.reward or 0.0))
            one.extras += more
        return played

    @staticmethod
    def panels(run: RunFolder) -> Iterator[Panel]:
        lines = run.metrics()
        kept = by_step(lines, "kept", lambda m: m["continuations_kept"])
        others = by_step(lines, "no better", lambda m: m["continuations"] - m["continuations_kept"])
        if any([*kept.y, *others.y]):
            note = "New endings for a group's best rollout."
            yield Chart("Continuations", note, "stack", [kept, others])

    def _requests(self, rollouts: Rollouts) -> list[RolloutRequest]:
        first, group = rollouts.request, rollouts.sampled
        seeds = [derive_seed(first.seed, "continuation", n) for n in range(self.options.count)]
        if self.options.blind:
            return [replace(first, seed=seed, prefix=blind_prefix(group, seed)) for seed in seeds]
        is_scored = any(reward is not None for reward in group.rewards)
        if not is_scored or any(map(self.setup.grader.is_perfect, group.episodes)):
            return []
        prefix = best_prefix(group)
        return [replace(first, seed=seed, prefix=prefix) for seed in seeds]


def with_better(group: Group, newcomer: Episode) -> Group:
    """The group with a scored episode in its worst rollout's place, if it beats the best one."""
    scored = [(reward, index) for index, reward in enumerate(group.rewards) if reward is not None]
    if newcomer.reward is None or not scored or newcomer.reward <= max(scored)[0]:
        return group
    _, worst = min(scored)
    return Group([*group.episodes[:worst], newcomer, *group.episodes[worst + 1 :]])
