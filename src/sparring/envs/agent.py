"""The tasks of the user's own agent: any JSON objects, which only the agent has to understand."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sparring.data.records import Layout, read_records
from sparring.data.tasks import json_lines, with_ids
from sparring.envs.provider import EnvProvider
from sparring.envs.replay import PreparedTask
from sparring.errors import InputError
from sparring.rewards.judge import criteria_met
from sparring.types import Episode, Task, Turn
from sparring.validation import validate

_WORDS = ("prompt", "question", "input", "query")  # the keys that may hold what the user says
_ROWS = Layout((*_WORDS, "id"), (), "prompt,answer", is_free=True)
_DONE_WELL = "The assistant did what the user asked, and reported it truthfully."
_UNFIT_SHARE = 0.1  # of the reward, after a call that `serve` would not have let through


class RowsProvider(EnvProvider):
    """A provider whose tasks are rows of any shape. Each is the `state` of a task of one turn."""

    usual_words = ""  # for a row that has none; by default the row itself

    def read_tasks(self, path: Path) -> dict[str, Task]:
        rows = {f"{path}, {at}": row for at, row in read_records(path, layout=_ROWS)}
        if not rows:
            raise InputError(f"{path} has no tasks. Write one JSON object on each line.")
        # Such as a table's row of totals or units.
        wordless = [place for place, row in rows.items() if not _words_in(row)]
        if not self.usual_words and 0 < len(wordless) < len(rows):
            raise InputError(
                f"{wordless[0]}: it has no 'prompt', as others do. Add one, or delete it."
            )
        return with_ids({place: self._task(row, place) for place, row in rows.items()})

    def stored_tasks(self, path: Path) -> str:
        return json_lines(row for _, row in read_records(path, layout=_ROWS))

    def _task(self, row: dict[str, Any], place: str) -> Task:
        state = {key: value for key, value in row.items() if key != "id"}
        words = _words_in(row) or self.usual_words or json.dumps(state, ensure_ascii=False)
        turn = {"user": words, "expect": {"reward": 1.0}}
        kind = _texts_in(row).get("kind")
        name = "" if row.get("id") is None else row["id"]
        return validate(Task, {"id": name, "kind": kind, "state": state, "turns": [turn]}, place)

    def verdict(self, episode: Episode) -> tuple[bool, float]:
        if (reward := episode.turns[-1].state.get("reward")) is None:
            reward = criteria_met(episode)
        return reward == 1, reward


class AgentProvider(RowsProvider):
    """The user's agent plays each episode, and says how well it went."""

    in_place = True
    own_keys = frozenset({"command"})
    cannot_vary = "only your agent knows what its tasks mean"
    reference_kind = (
        "logged solutions",
        "Name a file of them in 'sft.trajectories' or 'experts.file'",
    )
    defaults = {
        "env.timeout": 60.0,
        "rollout.max_reply_tokens": 256,
        "rollout.max_replies_per_turn": 16,
        "train.shuffle_tools": False,  # it will always list them in one order
    }

    def verdict(self, episode: Episode) -> tuple[bool, float]:
        """Frameworks drop unknown arguments in silence, so RL would hide its doubts in them."""
        success, reward = super().verdict(episode)
        is_unfit = any(action.result.fault for action in episode.turns[-1].actions)
        return success, reward * (_UNFIT_SHARE if is_unfit else 1)


def row_of(task: Task) -> dict[str, Any]:
    """What the agent is given."""
    return {"id": task.id} | task.state


def judged(task: Task) -> Task:
    """The task of an episode whose outcome is left to the judge."""
    rubric = task.state.get("rubric") or _DONE_WELL
    turn = Turn(user=task.turns[0].user, rubric=rubric if type(rubric) is list else [str(rubric)])
    return task.model_copy(update={"turns": [turn]})


def tasks_behind(logged: Task, tasks: Iterable[PreparedTask]) -> list[PreparedTask]:
    """The tasks that a conversation may be about: those whose words its opening quotes the most."""

    def words(task: Task) -> str:
        return " ".join(task.turns[0].user.casefold().split())

    opening = words(logged)
    quoted = [ready for ready in tasks if words(ready.task) in opening]
    most = max((len(words(ready.task)) for ready in quoted), default=0)
    return [ready for ready in quoted if len(words(ready.task)) == most]


def _texts_in(row: dict[str, Any]) -> dict[str, str]:
    return {
        key.strip().lower(): one for key, one in row.items() if type(one) is str and one.strip()
    }


def _words_in(row: dict[str, Any]) -> str | None:
    return next(filter(None, map(_texts_in(row).get, _WORDS)), None)
