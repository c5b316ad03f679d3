"""What a run's stages train on, read and checked before a model is loaded."""

from typing import Self

from sparring.runs.folder import RunFolder
from sparring.training.guide import Guide
from sparring.training.preferences import Preferences
from sparring.training.setup import Setup
from sparring.training.warm_start import WarmStart


class Stages:
    """Replaying many trajectories takes a while, so the warm start's can be left out."""

    def __init__(self, setup: Setup, *, imitating: bool = True) -> None:
        config = setup.config
        self.warm_start = WarmStart(setup, config.sft) if config.sft and imitating else None
        self.preferences = Preferences(setup, config.dpo) if config.dpo else None
        self.guide = Guide(setup)

    @classmethod
    def ahead_of(cls, run: RunFolder, setup: Setup) -> Self:
        """Those that the run has yet to go through."""
        return cls(setup, imitating=run.checkpoints.state().step is None)
