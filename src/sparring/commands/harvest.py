"""The data flywheel: hard cases from runs and deployment logs, as tasks to review."""

import difflib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from sparring.data.logs import Logged, conversations_in
from sparring.data.pairing import reports_error
from sparring.data.records import stream_records
from sparring.data.tasks import format_tasks
from sparring.errors import InputError
from sparring.runs.episodes import read_episodes
from sparring.runs.files import write_whole
from sparring.runs.folder import RunFolder
from sparring.runs.redaction import MARK
from sparring.types import Call, Episode, Origin, Task, Turn

REASONS = ("failed", "long", "re-asked")
_ALIKE = 0.6  # difflib's ratio over the words of two requests
_MOST_WORDS = 200


@dataclass(frozen=True)
class _Case:
    task: Task
    reasons: list[str]

    @property
    def is_redacted(self) -> bool:
        return MARK in self.task.model_dump_json()

    @property
    def label(self) -> str:
        return ", ".join([*self.reasons, "redacted"] if self.is_redacted else self.reasons)


def harvest(sources: Sequence[Path], out: Path, most_calls: int) -> dict[str, Any]:
    """Write the cases that failed, took over `most_calls` in a turn, or were asked again."""
    cases: list[_Case] = []
    skipped: list[str] = []
    for source in sources:
        if source.is_dir():
            cases += _from_run(RunFolder(source), most_calls)
        else:
            cases += _from_log(source, most_calls, skipped)
    distinct = {
        case.task.model_dump_json(include={"turns", "state", "system"}): case
        for case in cases
        if case.reasons
    }
    tasks = [
        case.task.model_copy(update={"id": f"{out.stem}-{n}", "harvested": case.label})
        for n, case in enumerate(distinct.values(), 1)
    ]
    if tasks:
        write_whole(out, format_tasks(tasks).encode())
    counts = Counter(reason for case in distinct.values() for reason in case.reasons)
    return {
        "file": str(out) if tasks else None,
        "read": len(cases),
        "tasks": len(tasks),
        "reasons": {reason: counts[reason] for reason in REASONS},
        "redacted": sum(case.is_redacted for case in distinct.values()),
        "skipped": skipped,
    }


def _from_run(run: RunFolder, most_calls: int) -> Iterator[_Case]:
    """A case for each task, from its latest group. Evaluations are skipped, to stay held out."""
    run.require_exists()
    latest: dict[str, list[Episode]] = {}
    for path in run.episode_files("step-*"):
        groups: dict[str, list[Episode]] = {}
        for episode in read_episodes(path):
            if episode.origin == Origin.BASE and not episode.error:
                groups.setdefault(episode.task.id, []).append(episode)
        latest |= groups
    if not latest:
        raise InputError(f"{run.path} has no training episodes. Name a run that has taken steps.")
    for episodes in latest.values():
        # Sampling always loses a few rollouts, so a task is hard only if most go wrong.
        shares = {
            "failed": sum(not episode.success for episode in episodes),
            "long": sum(any(len(t.actions) > most_calls for t in e.turns) for e in episodes),
        }
        yield _Case(episodes[0].task, [r for r, n in shares.items() if 2 * n >= len(episodes)])


def _from_log(path: Path, most_calls: int, skipped: list[str]) -> Iterator[_Case]:
    own: list[str] = []  # one odd line must not cost a whole day's log
    if not (logs := conversations_in(stream_records(path), path, own)):
        raise InputError(f"{path} is no log of conversations. {own[-1]}")
    skipped += own
    for logged in logs.values():
        yield _drafted(logged, most_calls)


def _drafted(logged: Logged, most_calls: int) -> _Case:
    """A case from a logged conversation, with repeated requests and failed calls tidied away."""
    results = [(one.call.key, reports_error(one.result.text)) for one in logged.actions if one.call]
    errors = {key for key, failed in results if failed}
    worked = {key for key, failed in results if not failed}
    turns = logged.task.turns
    repeats = [_is_repeat(first, second) for first, second in pairwise(turns)]
    found = {
        "failed": bool(errors) or not all(turn.reply for turn in turns),
        "long": any(len(turn.calls or []) > most_calls for turn in turns),
        "re-asked": any(repeats),
    }
    drafts: list[Turn] = []
    for turn, repeated in zip(turns, [False, *repeats], strict=True):
        # The first wording should have got the response that the last one did.
        user = drafts.pop().user if repeated else turn.user
        calls = _without_detours(turn.calls or [], errors - worked, worked)
        drafts.append(turn.model_copy(update={"user": user, "calls": calls}))
    task = logged.task.model_copy(update={"turns": drafts})
    return _Case(task, [reason for reason in REASONS if found[reason]])


def _without_detours(calls: list[Call], failed: set[str], worked: set[str]) -> list[Call]:
    """Drop failed calls, but not the last ones, so that `check` refuses the task until fixed."""
    last = max((index for index, call in enumerate(calls) if call.key in worked), default=-1)
    return [call for index, call in enumerate(calls) if index > last or call.key not in failed]


def _is_repeat(first: Turn, second: Turn) -> bool:
    """Whether the user asked again: nearly the same words, and calls about the same thing."""
    before, after = _words(first.user), _words(second.user)
    if difflib.SequenceMatcher(None, before, after, autojunk=False).ratio() < _ALIKE:
        return False
    calls = [*(first.calls or []), *(second.calls or [])]
    values = {word for call in calls for word in _words(str(list(call.arguments.values())))}
    dropped, added = set(before) - set(after), set(after) - set(before)
    if not values.isdisjoint(dropped | added):
        return False
    earlier, later = ({call.name for call in turn.calls or []} for turn in (first, second))
    if not earlier or not later or earlier == later:
        return True
    # "Lock it" and then "unlock it" are two requests. Only insisting is asking again.
    return not dropped and added.isdisjoint(_words(" ".join(earlier | later).replace("_", " ")))


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())[:_MOST_WORDS]
