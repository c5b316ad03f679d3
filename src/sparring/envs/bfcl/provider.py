"""BFCL's multi-turn tasks, as a kind of environment."""

from pathlib import Path

from sparring.envs.bfcl.env import BfclEnv
from sparring.envs.bfcl.tasks import split_files
from sparring.envs.env import Env
from sparring.envs.provider import EnvProvider
from sparring.envs.settings import SPLITS
from sparring.rewards.checks import passes_bfcl
from sparring.rewards.scoring import usual_verdict
from sparring.types import Episode, Task


class BfclProvider(EnvProvider):
    """Its tasks and simulators are downloaded when they are first needed."""

    official = is_sandbox = True

    def make(self, task: Task) -> Env:
        return BfclEnv(task)

    def task_files(self) -> dict[str, Path]:
        env = self.settings
        is_complete = env.files.keys() >= set(SPLITS)
        return ({} if is_complete else split_files(env.split, env.simulator)) | env.files

    def verdict(self, episode: Episode) -> tuple[bool, float]:
        return passes_bfcl(episode), usual_verdict(episode)[1]
