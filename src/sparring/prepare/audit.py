"""Finds tasks and settings that would waste a run or flatter its score."""

from collections.abc import Iterator, Sequence

from sparring.envs.replay import PreparedTask
from sparring.errors import InputError
from sparring.prepare.splits import question_of
from sparring.prepare.task_set import TaskSet, prepare_tasks
from sparring.rewards.checks import checks_hold
from sparring.rewards.reward import REWARDS
from sparring.rewards.settings import RewardSettings
from sparring.settings import keys_for
from sparring.types import Episode, PlayedTurn, Turn

_IDLE = [Turn(user="-", calls=[])]


def audit(task_set: TaskSet) -> list[str]:
    """Warnings. Raises InputError where a task's own reference would not pass it."""
    of_tasks = (_partial_replays, _changing_results, _idle_passes, _overlap, _lost_evidence)
    of_settings = (_weak_rules, _idle_reward_keys)
    return [warning for check in (*of_tasks, *of_settings) for warning in check(task_set)]


def _partial_replays(task_set: TaskSet) -> Iterator[str]:
    if partial := [ready for ready in _replayed(task_set) if ready.is_partial]:
        yield (
            f"A call that may write outside the toolbox or server was not sent in {_count(partial)}"
            ", so the rest went unchecked. Training will send it, unless 'env.stub_writes' is on. "
            "If that can do no harm, set 'env.sandbox' to true."
        )


def _changing_results(task_set: TaskSet) -> Iterator[str]:
    tasks = [ready for ready in _replayed(task_set) if not ready.task.log]
    again = prepare_tasks(task_set.episode_runner, {r.place: r.task for r in tasks}, task_set.loop)
    changing = []
    for ready, second in zip(tasks, again, strict=True):
        if second.reference == ready.reference:
            continue
        changing.append(ready)
        episode = Episode(ready.task, turns=second.reference or [], reference=ready.reference)
        for index, turn in enumerate(ready.task.turns):
            if turn.calls and not checks_hold(episode, index):
                raise InputError(
                    f"{ready.place}: the tools are not deterministic, so the reference fails its "
                    f"own task: {_difference(ready, second)} differs between two replays. Fix "
                    "clocks and random ids, hide them behind '_', or set 'env.results' to 'record'."
                )
    if changing:
        yield (
            f"The tools are not deterministic in {_count(changing)}. Right calls will look stray: "
            "set 'env.results' to 'record', or 'train.cut_short' to false."
        )


def _difference(first: PreparedTask, second: PreparedTask) -> str:
    for one, other in zip(first.reference or [], second.reference or [], strict=True):
        for action, repeated in zip(one.actions, other.actions, strict=True):
            if action.call and action.result != repeated.result:
                return f"the result of '{action.call.name}'"
        for name in one.state | other.state:
            if one.state.get(name) != other.state.get(name):
                return f"the state '{name}'"
    return "something"


def _idle_passes(task_set: TaskSet) -> Iterator[str]:
    def is_meant(turn: Turn) -> bool:
        """Whether "Done." cannot pass it, or it is plainly one in which the agent only speaks."""
        return bool(turn.calls or turn.rubric or (turn.calls == [] and turn.reply))

    tasks = [ready for ready in _replayed(task_set) if not any(map(is_meant, ready.task.turns))]
    untouched = {r.place: r.task.model_copy(update={"turns": _IDLE}) for r in tasks}
    passed = []
    for ready, idle in zip(
        tasks, prepare_tasks(task_set.episode_runner, untouched, task_set.loop), strict=True
    ):
        turns = [PlayedTurn([], "Done.", turn.state) for turn in idle.reference or []]
        episode = Episode(ready.task, turns=turns * len(ready.task.turns))
        if all(checks_hold(episode, index) for index in range(len(episode.turns))):
            passed.append(ready)
    if passed:
        yield (
            f'An agent that only says "Done." passes {_count(passed)}. Unless that is right, '
            "add an 'answer', or an 'expect' that does not hold from the start."
        )


def _overlap(task_set: TaskSet) -> Iterator[str]:
    if task_set.twins:
        yield f"The training tasks include {_count(task_set.twins)}, so no score counts them."
    trained = {question_of(ready.task) for ready in task_set.splits["tasks"]}
    validation = task_set.splits.get("validation_tasks", [])
    if seen := [ready for ready in validation if question_of(ready.task) in trained]:
        yield f"The training tasks include {_count(seen)}, meant for validation. Remove them."


def _weak_rules(task_set: TaskSet) -> Iterator[str]:
    reward, rules = (
        task_set.config.reward,
        task_set.config.compliance and task_set.config.compliance.rules,
    )
    if rules and reward.kind == "decomposed" and reward.weights.compliance <= reward.weights.most:
        yield (
            "An episode that breaks a rule can rank as high as one that keeps them. To prevent "
            f"that, raise 'reward.weights.compliance' above {reward.weights.most:g}."
        )


def _lost_evidence(task_set: TaskSet) -> Iterator[str]:
    if not task_set.grader.checks_answers:
        return
    if lost := [ready for ready in _replayed(task_set) if ready.recall not in (None, 1)]:
        yield (
            f"The reference does not find all the evidence of {_count(lost)}. Check that those "
            "documents are there, under the names in 'evidence', and that enough searches are "
            "allowed."
        )
    bare = [ready for ready in task_set.splits["tasks"] if not ready.task.evidence]
    if (
        bare
        and task_set.config.reward.kind == "evidence"
        and task_set.config.reward.evidence_weight
    ):
        yield f"Only the answer is rewarded in {_count(bare)}, for lack of 'evidence'."


def _idle_reward_keys(task_set: TaskSet) -> Iterator[str]:
    reward, usual = task_set.config.reward, RewardSettings()
    for kind in sorted(REWARDS.keys() - {reward.kind}):
        for key in sorted(keys_for(RewardSettings, kind)):
            if getattr(reward, key) != getattr(usual, key):
                yield f"'reward.{key}' does nothing unless 'reward.kind' is '{kind}'."


def _replayed(task_set: TaskSet) -> list[PreparedTask]:
    return list(
        {r.place: r for tasks in task_set.splits.values() for r in tasks if r.reference}.values()
    )


def _count(tasks: Sequence[PreparedTask]) -> str:
    if len(tasks) == 1:
        return f"the task at {tasks[0].place}"
    return f"{len(tasks)} tasks (the first at {tasks[0].place})"
