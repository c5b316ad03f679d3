"""What a run's stages train on, read and checked before a model is loaded."""

from collections.abc import Sequence

from sparring.prepare.setup import Setup
from sparring.training.method import Method
from sparring.training.preferences import Preferences
from sparring.training.warm_start import WarmStart


class Stages:
    """A run's methods, SFT examples (unless not `imitating`) and DPO pairs."""

    def __init__(self, setup: Setup, methods: Sequence[Method], *, imitating: bool = True) -> None:
        config, self.methods = setup.config, methods
        for method in methods:
            method.check()
        self.warm_start = (
            WarmStart(setup, config.sft, methods) if config.sft and imitating else None
        )
        self.preferences = Preferences(setup, config.dpo) if config.dpo else None
