"""Gives the step a critic, and fits that to the step's rollouts afterwards."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from sparring.errors import InputError
from sparring.methods.ppo.settings import PpoSettings
from sparring.training.batch import Batch, Plan
from sparring.training.method import Method
from sparring.types import Episode

if TYPE_CHECKING:  # the command starts without torch
    from torch import Tensor

    from sparring.engine.engine import Engine

_FILE = "critic.safetensors"


class Ppo(Method):
    """The loss is GRPO's clipped one. Only the advantages differ."""

    options: PpoSettings

    def check(self) -> None:
        if self.setup.config.cluster:
            raise InputError("[ppo] runs in one process. Set cluster=false.")

    def start(self) -> None:
        from sparring.methods.ppo.critic import LinearCritic

        self._critic = LinearCritic()
        self._seen: tuple[list[Tensor], list[float]] = [], []

    def plan(self, plan: Plan) -> Plan:
        return replace(plan, critic=self._advantages)

    def commit(self, batch: Batch) -> dict[str, Any]:
        states, rewards = self._seen
        if not states:
            return {}
        values = zip(self._critic.values(states), rewards, strict=True)
        error = sum(float((value_T - reward).square().mean()) for value_T, reward in values)
        self._critic.fit(states, rewards, self.options.memory)
        return {"value_loss": error / len(rewards)}

    def save(self, folder: Path) -> None:
        from safetensors.torch import save_file

        save_file(self._critic.sums, folder / _FILE)

    def load(self, folder: Path) -> None:
        from safetensors.torch import load_file

        if (folder / _FILE).exists():
            self._critic.sums = load_file(folder / _FILE)

    def _advantages(self, episodes: Sequence[Episode]) -> list[list[Tensor]]:
        import torch

        engine = cast("Engine", self.model.backend)
        segments = [segment for episode in episodes for segment in episode.segments]
        found = iter(engine.within_memory(lambda: engine.learner.states(segments)))
        spoken = [episode for episode in episodes if episode.segments]
        states = [torch.cat([next(found) for _ in episode.segments]) for episode in spoken]
        self._seen = states, [episode.reward or 0.0 for episode in spoken]
        gaps = iter(self._critic.advantages(*self._seen) if spoken else [])
        return [
            list(next(gaps).to(states[0].device).split(lengths)) if lengths else []
            for lengths in ([len(one.completion) for one in e.segments] for e in episodes)
        ]
