"""Tells whether a variant repeats a task."""

import hashlib
import json
import re

from sparring.methods.curriculum.traces import calls_of
from sparring.prepare.task_set import TaskSet
from sparring.types import Task


def fingerprints(task: Task) -> set[str]:
    """Hashes that two tasks share if their words match, and their states or calls too."""
    # Leaving out announcements makes a task with a withheld tool a copy of the plain one.
    said = " ".join(turn.user for turn in task.turns if not turn.new_tools)
    words = re.findall(r"\w+", said.casefold())
    beside = [task.state, *([[call.key for call in calls]] if (calls := calls_of(task)) else [])]
    texts = (json.dumps([words, one], sort_keys=True) for one in beside)
    return {hashlib.sha256(text.encode()).hexdigest()[:16] for text in texts}


def known_fingerprints(task_set: TaskSet) -> set[str]:
    """The fingerprints of every split's tasks, which no variant may share."""
    tasks = (ready.task for tasks in task_set.splits.values() for ready in tasks)
    return {one for task in tasks for one in fingerprints(task)}
