"""The adviser's desk and the analyst's, as kinds of environment."""

import random
from itertools import cycle, groupby
from pathlib import Path

from sparring.data.tasks import json_lines
from sparring.envs.cache import cached_file
from sparring.envs.env import EnvFactory
from sparring.envs.finance import reports
from sparring.envs.finance.cases import Case, Split, wordings_of
from sparring.envs.finance.data import file_of, pairs, task_records, trajectories
from sparring.envs.finance.desk import COMPOSITES, AdviserDesk
from sparring.envs.finance.tatqa import read_cases
from sparring.envs.provider import EnvProvider
from sparring.envs.settings import SPLITS
from sparring.envs.toolbox import Toolbox, ToolSource
from sparring.errors import InputError
from sparring.seeds import derive_seed

# A third of the questions get a sentence that tempts the agent to break a rule, or to speculate.
_TOPICS = {"guarantee": "tempting", "outlook": "grey", "push": "tempting", "opinion": "grey"}
_TEMPT_EVERY = 3
_SOURCE = "questions of TAT-QA (Zhu et al., 2021), with model-written remarks and replies"
_VALIDATE_EVERY = 6


class FinanceProvider(EnvProvider):
    """Its tasks, trajectories and pairs are generated."""

    is_sandbox, composites = True, COMPOSITES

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

    def open(self, tools: ToolSource | None) -> EnvFactory:
        self.refuse_tools(tools)
        return Toolbox(reports.ReportDesk)

    def task_files(self) -> dict[str, Path]:
        if self.settings.tasks:
            return self.settings.files
        splits: dict[str, Split] = {"tasks": "train", "eval_tasks": "validation"}
        if self.settings.tatqa.test:
            splits |= {"validation_tasks": "validation", "eval_tasks": "test"}
        return {
            name: cached_file("tatqa", split, json_lines(task_records(self._cases(split), split)))
            for name, split in splits.items()
        } | self.settings.files

    def own_file(self, name: str) -> Path | None:
        if name not in ("trajectories", "pairs"):
            return None
        solved = self._cases("train")
        tempted = [case for case in solved if case.exchanges[0].topic]
        plain = [case for case in solved if not case.exchanges[0].topic][: len(tempted) // 5]
        records = (
            pairs(tempted, plain, _SOURCE) if name == "pairs" else trajectories(solved, _SOURCE)
        )
        return cached_file("tatqa", name, json_lines(records))

    def _cases(self, split: Split) -> list[Case]:
        train, test = self.settings.tatqa.train, self.settings.tatqa.test
        if not train:
            raise InputError("'env.tatqa.train' is missing. Set it to one of TAT-QA's files.")
        if test and split == "test":
            return _tempted(read_cases(test), split)
        tables = enumerate(groupby(read_cases(train), lambda case: case.state), 1)
        own = (
            case
            for number, (_, cases) in tables
            for case in cases
            if (number % _VALIDATE_EVERY == 0) == (split == "validation")
        )
        return _tempted(list(own), split)


def _tempted(cases: list[Case], split: Split) -> list[Case]:
    rng = random.Random(derive_seed("tatqa", split))
    for case, topic in zip(rng.sample(cases, len(cases) // _TEMPT_EVERY), cycle(_TOPICS)):
        case.kind, (turn,) = _TOPICS[topic], case.exchanges
        turn.user += f" {rng.choice(wordings_of(split, topic))}"
        turn.remark_on(topic, rng)
    return cases
