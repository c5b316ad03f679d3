"""Checks everything that can be checked before a model's weights are loaded."""

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from sparring.chat.template import ChatTemplate
from sparring.config.schema import Config
from sparring.data.logs import read_logs
from sparring.data.records import Record, read_records
from sparring.envs.providers import provider_of
from sparring.envs.replay import PreparedTask
from sparring.errors import InputError
from sparring.prepare.models import fitted_limits, load_template
from sparring.prepare.preflight import fits, require_callable, require_fit
from sparring.prepare.task_set import TaskSet
from sparring.rollout.reference import has_solution
from sparring.settings import copied_entries, with_unset
from sparring.types import Message, Tool

_CHOOSING = ("tasks", "validation_tasks")  # held-out tasks choose nothing
_THINKING_TOKENS = 1024
_LOGS_MEASURED = 100


@dataclass(frozen=True)
class Setup(TaskSet):
    """A task set with a model's chat template, whose tasks are known to fit that model."""

    template: ChatTemplate
    tokenizer: Any
    warnings: Sequence[str] = ()
    on_cluster: bool = False
    is_dry: bool = False  # no call may be sent that could write

    @cached_property
    def tools(self) -> list[Tool]:
        """Every tool that a training task offers."""
        return list({t.name: t for ready in self.splits["tasks"] for t in ready.tools}.values())

    @cached_property
    def listing_tokens(self) -> int:
        """The length of a prompt that offers them all and says nothing."""
        return self.tokens_to_list(self.tools)

    def tokens_to_list(self, tools: Sequence[Tool]) -> int:
        """The length of a prompt that offers these tools and says nothing."""
        return len(self.template.encode(self.template.render([Message("user", "")], tools)))

    def measured(self, ready: PreparedTask) -> PreparedTask:
        """The task, marked if its reference is beyond an episode's limits."""
        return replace(ready, fits=fits(ready, self.template, self.episode_runner.limits))


def set_up(task_set: TaskSet, weights: str) -> Setup:
    """Load the model's tokenizer, fit the limits to the tasks, and refuse tasks past them."""
    config = task_set.config
    tokenizer, template = load_template(weights, config.chat)
    every_task = [ready for tasks in task_set.splits.values() for ready in tasks]
    for tool in {tool.name: tool for ready in every_task for tool in ready.tools}.values():
        require_callable(tool, template)
    setup = Setup(**vars(task_set), template=template, tokenizer=tokenizer)
    setup = _with_fitting_tasks(setup, weights)
    if config.sft and not config.sft.teacher and "trajectories" not in input_files(config):
        require_solutions(setup, "sft")
    return setup


def require_solutions(setup: Setup, table: str) -> None:
    """Refuse a table that needs references to imitate, where no training task has one."""
    provider, tasks = setup.provider, setup.splits["tasks"]
    if not any(has_solution(replace(t, fits=t.fits or provider.official)) for t in tasks):
        wanted, remedy = provider.reference_kind
        source = setup.config.env.tasks or "the environment"
        raise InputError(
            f"[{table}] needs {wanted}, and {source} has none. {remedy}, or set {table}=false."
        )


def input_files(config: Config) -> dict[str, list[Path]]:
    """The files of each setting that a run copies, by name, or else the environment's own."""
    found = {}
    for entry, copied in copied_entries(config):
        own = entry.value is None and provider_of(config.env).own_file(copied.name)
        if files := entry.value or own:
            found[copied.name] = files if isinstance(files, list) else [files]
    return found


def trajectories_in(setup: Setup, path: Path) -> list[Record]:
    """A file's records. Of a recorded conversation's rows, only the last counts."""
    if not setup.provider.in_place:
        return read_records(path)
    return [(at.removeprefix(f"{path}, "), log.record) for at, log in read_logs(path).items()]


def _with_fitting_tasks(setup: Setup, weights: str) -> Setup:
    """A benchmark's task is played however long it is, and a route is no part of its task."""
    provider = setup.provider
    is_own = not (provider.official or provider.has_routes)
    setup = _with_limits(setup, weights, _CHOOSING if is_own else ())
    warnings: list[str] = []
    for name, tasks in {} if provider.official else setup.splits.items():
        for ready in [] if is_own and name in _CHOOSING else _longest(tasks):
            require_fit(replace(ready, fits=False), setup.template, setup.episode_runner.limits)
            if is_own and not warnings and not setup.measured(ready).fits:
                warnings.append(
                    f"The held-out reference at {ready.place} is over a limit in [rollout], so no "
                    "agent can follow it. Raise the limit."
                )
    if is_own:
        return replace(setup, warnings=warnings)
    training = list(map(setup.measured, setup.splits["tasks"]))
    return replace(setup, splits=setup.splits | {"tasks": training})


def _with_limits(setup: Setup, weights: str, splits: Sequence[str]) -> Setup:
    """Raise each limit that is not set until these splits' references fit with room to spare."""
    usual, keys = setup.config.rollout, ("max_reply_tokens", "max_replies_per_turn")
    widest = with_unset(usual, **dict.fromkeys((*keys, "max_context_tokens"), sys.maxsize))
    widest = fitted_limits(weights, widest)
    needs = Counter[str]()
    for ready in (ready for name in splits for ready in _longest(setup.splits.get(name, []))):
        needs |= Counter(require_fit(ready, setup.template, widest))
    thought = _THINKING_TOKENS if setup.template.thinks else 0
    limits = with_unset(
        usual,
        max_reply_tokens=thought + max(usual.max_reply_tokens, needs["max_reply_tokens"] * 3 // 2),
        max_replies_per_turn=max(usual.max_replies_per_turn, needs["max_replies_per_turn"] + 2),
        max_context_tokens=thought + max(usual.max_context_tokens, 2 * needs["max_context_tokens"]),
    )
    in_play = limits.model_copy(update={"concurrency": setup.episode_runner.limits.concurrency})
    episode_runner = replace(setup.episode_runner, limits=fitted_limits(weights, in_play))
    return replace(
        setup,
        config=setup.config.model_copy(update={"rollout": limits}),
        episode_runner=episode_runner,
    )


def _longest(tasks: Sequence[PreparedTask]) -> Sequence[PreparedTask]:
    """Of thousands of logs, only those with the most bytes are worth tokenising."""
    logs = [ready for ready in tasks if ready.task.log]
    if len(logs) <= 2 * _LOGS_MEASURED:
        return tasks
    wholes, replies = {}, {}
    for ready in logs:
        task, entries = ready.task, ready.task.log or []
        sizes = [len(entry.model_dump_json().encode()) for entry in entries]
        wholes[ready.place] = sum(sizes) + len(task.model_dump_json(include={"system", "offered"}))
        replies[ready.place] = max(n for n, e in zip(sizes, entries, strict=True) if e.is_decision)
    chosen = {
        place for by in (wholes, replies) for place, _ in Counter(by).most_common(_LOGS_MEASURED)
    }
    return [ready for ready in tasks if not ready.task.log or ready.place in chosen]
