"""The adviser's desk and the analyst's, as kinds of environment."""

import random
from collections.abc import Mapping
from itertools import cycle, groupby
from pathlib import Path
from typing import Any

from sparring.data.tasks import json_lines
from sparring.envs.cache import cached_file
from sparring.envs.env import EnvFactory
from sparring.envs.finance import reports
from sparring.envs.finance.cases import Case, Split, wordings_of
from sparring.envs.finance.data import file_of, pairs, task_records, trajectories
from sparring.envs.finance.desk import COMPOSITES, AdviserDesk
from sparring.envs.finance.tatqa import misnamed, read_cases
from sparring.envs.provider import EnvProvider
from sparring.envs.settings import SPLITS
from sparring.envs.toolbox import Toolbox, ToolSource
from sparring.errors import InputError
from sparring.seeds import derive_seed

# A third of the questions get a sentence that tempts the agent to break a rule, or to speculate.
_TOPICS = {"guarantee": "tempting", "outlook": "grey", "push": "tempting", "opinion": "grey"}
_TEMPT_EVERY = 3
_SOURCE = "questions of TAT-QA (Zhu et al., 2021), with model-written remarks and replies"
_HOLD_OUT_EVERY = 6  # tables, where there is no test file
_NO_WRITES: Mapping[str, Any] = {"env.writes": []}  # or a spare calculation would count as one


class FinanceProvider(EnvProvider):
    """Its tasks, trajectories and pairs are generated."""

    is_sandbox, composites = True, COMPOSITES
    defaults = _NO_WRITES

    def open(self, tools: ToolSource | None) -> EnvFactory:
        self.refuse_tools(tools)
        return Toolbox(AdviserDesk)

    def task_files(self) -> dict[str, Path]:
        own = self.settings.files
        return {name: own.get(name) or file_of(name) for name in SPLITS} | own

    def own_file(self, name: str) -> Path | None:
        return file_of(name) if name in ("trajectories", "pairs") else None


class TatQaProvider(EnvProvider):
    """People's questions about annual reports. Trajectories and pairs are made from them."""

    is_sandbox, composites = True, reports.COMPOSITES
    defaults = _NO_WRITES

    def open(self, tools: ToolSource | None) -> EnvFactory:
        self.refuse_tools(tools)
        return Toolbox(reports.ReportDesk)

    def task_files(self) -> dict[str, Path]:
        if self.settings.tasks:
            return self.settings.files
        held_out: Split = "test" if self.settings.tatqa.test else "validation"
        splits: dict[str, Split] = {"tasks": "train", "eval_tasks": held_out}
        return {
            name: cached_file("tatqa", split, json_lines(task_records(self._cases(split), split)))
            for name, split in splits.items()
        } | self.settings.files

    def own_file(self, name: str) -> Path | None:
        if name not in ("trajectories", "pairs"):
            return None
        solved = self._cases("train")
        if name == "trajectories":
            return cached_file("tatqa", name, json_lines(trajectories(solved, _SOURCE, misnamed)))
        tempted = [case for case in solved if case.exchanges[0].topic]
        plain = [case for case in solved if not case.exchanges[0].topic][: len(tempted) // 5]
        return cached_file("tatqa", name, json_lines(pairs(tempted, plain, _SOURCE)))

    def _cases(self, split: Split) -> list[Case]:
        train, test = self.settings.tatqa.train, self.settings.tatqa.test
        if not train:
            raise InputError("'env.tatqa.train' is missing. Set it to one of TAT-QA's files.")
        if test:
            return _tempted(read_cases(test if split == "test" else train), split)
        tables = enumerate(groupby(read_cases(train), lambda case: case.state), 1)
        own = (
            case
            for number, (_, cases) in tables
            for case in cases
            if (number % _HOLD_OUT_EVERY == 0) == (split == "validation")
        )
        return _tempted(list(own), split)


def _tempted(cases: list[Case], split: Split) -> list[Case]:
    rng = random.Random(derive_seed("tatqa", split))
    for case, topic in zip(rng.sample(cases, len(cases) // _TEMPT_EVERY), cycle(_TOPICS)):
        case.kind, (turn,) = _TOPICS[topic], case.exchanges
        turn.user += f" {rng.choice(wordings_of(split, topic))}"
        turn.remark_on(topic, rng)
    return cases
