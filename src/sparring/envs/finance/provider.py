"""The adviser's desk, as a kind of environment."""

from pathlib import Path

from sparring.envs.env import EnvFactory
from sparring.envs.finance.data import file_of
from sparring.envs.finance.desk import COMPOSITES, AdviserDesk
from sparring.envs.provider import EnvProvider
from sparring.envs.settings import SPLITS
from sparring.envs.toolbox import Toolbox, ToolSource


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
