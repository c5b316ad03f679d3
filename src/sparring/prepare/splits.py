"""Keeps the tasks that are scored apart from those that are trained on."""

import json
from collections import Counter
from collections.abc import Iterable
from itertools import chain

import regex

from sparring.envs.replay import PreparedTask
from sparring.envs.settings import EnvSettings
from sparring.errors import InputError
from sparring.prepare.order import take
from sparring.settings import with_unset
from sparring.types import Task

Splits = dict[str, list[PreparedTask]]
_FEWEST_TO_SPLIT, _FEW, _MOST_HELD_OUT = 8, 4, 400


def without_overlap(splits: Splits) -> tuple[Splits, list[PreparedTask]]:
    """The splits, and the held-out tasks that were taken out for having a twin in training."""
    trained = {question_of(ready.task) for ready in splits["tasks"]}
    kept = {name: tasks for name, tasks in splits.items() if name in ("tasks", "validation_tasks")}
    twins: list[PreparedTask] = []
    for name, tasks in splits.items():
        if name not in kept:
            twins += [ready for ready in tasks if question_of(ready.task) in trained]
            if new := [ready for ready in tasks if question_of(ready.task) not in trained]:
                kept[name] = new
    return kept, twins


def with_held_out(splits: Splits, env: EnvSettings) -> tuple[Splits, EnvSettings]:
    """Hold out some training tasks, unless there is a file of held-out ones."""
    count = len(splits["tasks"])
    if "eval_tasks" in splits:
        return splits, env
    usual = min(max(count // 10, min(_FEW, count // 8)), _MOST_HELD_OUT)
    wanted = with_unset(env, hold_out=usual if count >= _FEWEST_TO_SPLIT else 0).hold_out
    if wanted >= count:
        raise InputError(f"'env.hold_out' leaves none of the {count} tasks. Lower it.")
    splits = with_split(splits, "eval_tasks", wanted)
    return splits, with_unset(env, hold_out=count - len(splits["tasks"]))


def with_split(splits: Splits, name: str, count: int) -> Splits:
    """The splits with up to `count` training tasks moved to a new one."""
    aside = _set_aside(splits["tasks"], count) if count else []
    places = {ready.place for ready in aside}
    left = {"tasks": [ready for ready in splits["tasks"] if ready.place not in places]}
    return splits | left | ({name: aside} if aside else {})


def question_of(task: Task) -> str:
    """A key that ignores the letter case, spacing and punctuation of a task's words."""
    words = [_words(f"{turn.user} {turn.goal or ''}") for turn in task.turns]
    return json.dumps([words, task.state], sort_keys=True)


def opening_of(requests: Iterable[str]) -> tuple[str, ...]:
    """The same for what a user has said so far, where the state is not known."""
    return tuple(" ".join(_words(request)) for request in requests)


def scored_openings(splits: Splits) -> set[tuple[str, ...]]:
    """How validation or held-out tasks begin, and no training task does."""

    def openings(tasks: Iterable[PreparedTask]) -> set[tuple[str, ...]]:
        whole = (opening_of(turn.user for turn in ready.task.turns) for ready in tasks)
        return {one[: length + 1] for one in whole for length in range(len(one))}

    return openings(chain(*splits.values())) - openings(splits["tasks"])


def _words(text: str) -> list[str]:
    return regex.findall(r"(?<!\w)-?\d+|\w+", text.casefold())


def _set_aside(tasks: list[PreparedTask], count: int) -> list[PreparedTask]:
    """Pick tasks, whatever the seed, that have no twin and are not a tool's last use."""

    def tools(ready: PreparedTask) -> set[str]:
        return {call.name for turn in ready.task.turns for call in turn.calls or []}

    uses = Counter(name for ready in tasks for name in tools(ready))
    twins, aside = Counter(question_of(ready.task) for ready in tasks), list[PreparedTask]()
    for ready in take(tasks, 0, len(tasks), 0):
        is_spare = twins[question_of(ready.task)] == 1 and all(uses[t] > 1 for t in tools(ready))
        if is_spare and len(aside) < count:
            aside.append(ready)
            uses.subtract(tools(ready))
    return aside
