"""A model with the sampler and the learner that suit it and the hardware."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file

from sparring.engine import hardware, support
from sparring.engine.guesser import Guesser
from sparring.engine.learner import Learner
from sparring.engine.loading import load_model, without_progress_bars
from sparring.engine.plain_sampler import PlainSampler
from sparring.engine.plain_scorer import PlainScorer
from sparring.engine.policy import Policy
from sparring.engine.sampling import LocalSampler
from sparring.engine.settings import EngineSettings
from sparring.engine.terms import Term
from sparring.engine.tree_sampler import TreeSampler
from sparring.engine.tree_scorer import TreeScorer
from sparring.types import Segment

OPTIMIZER_FILE = "optimizer.safetensors"


class Engine:
    """Samples and learns with one copy of the weights. `typical` replies speed sampling up."""

    def __init__(
        self, model: Any, settings: EngineSettings, typical: Iterable[Segment] = ()
    ) -> None:
        device = hardware.choose_device(settings)
        self.policy = policy = Policy(model.to(device), hardware.choose_dtype(settings, device))
        model.get_input_embeddings().requires_grad_(settings.train_embeddings)
        budget = hardware.choose_budget(settings, device, sum(w.nbytes for w in model.parameters()))
        cached_tokens = max(1, budget // support.cache_bytes_per_token(policy))
        activations = support.activation_bytes_per_token(policy)
        logits = 3 * 4 * policy.config.vocab_size  # logits, their softmax and its gradient

        forced = "the settings ask for it" if settings.path == "plain" else None
        self.plain_reason = forced or support.why_not_tree(policy)
        self.sampler: LocalSampler
        if self.plain_reason is None:
            self.sampler = TreeSampler(policy, cached_tokens, Guesser(typical))
            logit_rows = max(1, budget // 8 // logits)
            scorer = TreeScorer(policy, budget * 7 // 8 // activations, logit_rows)
            self.learner = Learner(policy, scorer)
        else:
            self.sampler = PlainSampler(policy, cached_tokens)
            self.learner = Learner(policy, PlainScorer(policy, budget // (activations + logits)))

    @property
    def tokens_computed(self) -> int:
        """Forward passes of one token so far, in sampling and training together."""
        return self.sampler.tokens_computed + self.learner.scorer.tokens_computed

    def backward(self, terms: Sequence[Term]) -> float:
        """Compute the terms' gradient and return their loss."""
        self.sampler.forget()  # the activations take the cache's place in the budget
        return self.learner.backward(terms)

    def step(self, learning_rate: float, max_grad_norm: float) -> float:
        """Update the weights and return the gradient's norm."""
        self.sampler.forget()
        return self.learner.step(learning_rate, max_grad_norm)

    def save(self, folder: Path) -> None:
        """Write a standard transformers folder, with the optimiser's state beside it."""
        with without_progress_bars():
            self.policy.model.save_pretrained(folder)
        save_file(self.learner.optimizer_state(), folder / OPTIMIZER_FILE)

    def load_weights(self, folder: Path) -> None:
        """Go back to the weights in a folder that `save` wrote, with a fresh optimiser."""
        self.sampler.forget()
        self.learner.reset_optimizer()
        self.policy.model.load_state_dict(load_model(str(folder)).state_dict())

    def load_optimizer(self, folder: Path) -> None:
        """Restore the optimiser from a folder that `save` wrote."""
        self.learner.load_optimizer_state(load_file(folder / OPTIMIZER_FILE))
