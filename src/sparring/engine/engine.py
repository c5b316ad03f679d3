"""A model with the sampler and the learner that suit it and the hardware."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from sparring.engine import hardware, selftest, support, tuning
from sparring.engine.activations import CACHE_SHARE, ActivationBuffer
from sparring.engine.allocator import limit_kernel_caches, release_free_pages
from sparring.engine.decoding import half_layers
from sparring.engine.drafter import NgramDrafter, ServingDrafter
from sparring.engine.learner import Learner
from sparring.engine.native import library
from sparring.engine.plain_sampler import PlainSampler
from sparring.engine.plain_scorer import PlainScorer
from sparring.engine.policy import Policy
from sparring.engine.terms import Known
from sparring.engine.tree_sampler import TreeSampler
from sparring.engine.tree_scorer import TreeScorer
from sparring.engine.trunk import common_context
from sparring.errors import SparringError
from sparring.segments import LossTerm, Segment

if TYPE_CHECKING:  # benchmarks/gpu.py runs the engine without pydantic
    from sparring.engine.settings import EngineSettings

OPTIMIZER_FILE = "optimizer.safetensors"
_SMALLEST_BUDGET = 16 * 2**20
_NO_MEMORY = (
    "there is not enough memory for this model. Set 'engine.tuning' to 'lora', lower "
    "'rollout.max_context_tokens' or choose a smaller model."
)
T = TypeVar("T")


class Engine:
    """Samples and learns with one copy of the weights. `note` shows a message to the user."""

    def __init__(
        self, model: Any, settings: EngineSettings, note: Callable[[str], None] = lambda _: None
    ) -> None:
        limit_kernel_caches()
        device = hardware.choose_device(settings)
        self.tuning = tuning.tuning_of(model)
        self._model = model.to(device)
        self._settings, self._note = settings, note
        inner = model if self.tuning == "full" else model.get_base_model()
        self.policy = policy = Policy(inner, hardware.choose_dtype(settings, device))
        inner.get_input_embeddings().requires_grad_(settings.train_embeddings)
        if not hardware.is_accelerator(device) and isinstance(
            missing := library.load(policy.dtype), library.Unavailable
        ):
            note(f"Sparring's CPU kernels could not be built, so steps are slower: {missing}.")

        forced = "the settings ask for it" if settings.path == "plain" else None
        self.plain_reason = forced or support.why_not_tree(policy) or self._test_accelerator()
        self.sampler = PlainSampler(policy, 1) if self.plain_reason else TreeSampler(policy, 1)
        scorer = PlainScorer(policy, 1) if self.plain_reason else TreeScorer(policy, 1)
        self.learner = Learner(policy, scorer)
        # A GPU multiplies about as fast as it would store and fetch the product.
        recomputes = self.plain_reason or hardware.is_accelerator(device)
        self._cached_layers = [] if recomputes else support.layers_to_cache(policy)
        self._buffer: ActivationBuffer | None = None  # kept for the next step: fresh pages are slow
        self.tokens_replayed = 0  # trained on without a second forward multiply
        self._set_budget(hardware.choose_budget(settings, device, model))

    @property
    def tokens_computed(self) -> int:
        """How many tokens have gone through a forward pass, in sampling and training."""
        return self.sampler.tokens_computed + self.learner.scorer.tokens_computed

    def expect(self, typical: Iterable[Segment]) -> None:
        """Draft tokens from these typical replies. It changes the speed, not the samples."""
        if isinstance(self.sampler, TreeSampler):
            self.sampler.drafter = NgramDrafter(typical)

    def freeze(self) -> None:
        """Only sample from now on, which lets the cache have the optimiser's room too."""
        self._model.requires_grad_(False)
        self._cached_layers = []
        weights, dtype = list(self._model.parameters()), self.policy.dtype
        held = sum(weight.nbytes for weight in weights)
        if hardware.is_accelerator(self.policy.device):  # the policy keeps its casts
            held += sum(w.numel() * dtype.itemsize for w in weights if w.dtype != dtype)
        self._set_budget(hardware.budget_for(self._settings, self.policy.device, held, 0))

    def tune_for_serving(self) -> None:
        """Give up rounding that repeats from run to run, for speed. The weights must be frozen."""
        if isinstance(self.sampler, TreeSampler):
            self.sampler.drafter = ServingDrafter()
            if self._settings.precision == "auto":
                self.sampler.fixed_layers = half_layers(self.policy)

    def within_memory(self, work: Callable[[], T]) -> T:
        """Do work that changes no weight, again with half the budget if memory runs out."""
        while True:
            try:
                return work()
            except (MemoryError, RuntimeError) as error:
                if not hardware.is_out_of_memory(error):
                    raise
            # Only outside the handler does the traceback let go of its tensors.
            self._set_budget(self.budget // 2)
            self.policy.model.zero_grad()
            gc.collect()
            if self.budget < _SMALLEST_BUDGET:
                raise SparringError(_NO_MEMORY)
            self._note(f"Out of memory. Trying again with a budget of {self.budget >> 20} MB.")

    def sample_for_training(self, play: Callable[[], T]) -> T:
        """Run `play` within the memory budget, caching activations for the next `backward`."""

        def record_and_play() -> T:
            if isinstance(self.sampler, TreeSampler) and self.activation_capacity:
                self._buffer = self._buffer or ActivationBuffer(
                    self._cached_layers, self.activation_capacity, self.policy.dtype
                )
                self.sampler.record(self._buffer)
            return play()

        return self.within_memory(record_and_play)

    def backward(self, terms: Sequence[LossTerm]) -> float:
        """Compute the terms' gradient and return their loss."""

        def compute() -> float:
            # The activations take the KV cache's place in the budget.
            known = self.sampler.hand_over(common_context(terms))
            scorer = self.learner.scorer
            if not (
                known.activations
                and isinstance(scorer, TreeScorer)
                and scorer.has_room_for_cache(terms)
            ):
                known, self._buffer = Known(known.trunk), None
            loss = self.learner.backward(terms, known)
            self.tokens_replayed += known.activations.tokens_replayed if known.activations else 0
            return loss

        return self.within_memory(compute)

    def score(self, segments: Sequence[Segment], temperature: float = 1.0) -> list[Tensor]:
        """Each completion's log-probabilities, without gradients."""
        return self.within_memory(lambda: self.learner.score(segments, temperature))

    def step(self, learning_rate: float, max_grad_norm: float) -> float:
        """Update the weights and return the gradient's norm."""
        self.sampler.forget()
        try:
            return self.learner.step(learning_rate, max_grad_norm)
        except (MemoryError, RuntimeError) as error:
            if hardware.is_out_of_memory(error):  # Adam's state, which no budget shrinks
                raise SparringError(_NO_MEMORY) from error
            raise

    def frozen(self, folder: Path) -> Callable[[Sequence[Segment], float], list[Tensor]]:
        """A scorer that uses a checkpoint's weights. Only trained weights are held twice."""
        weights = [torch.empty_like(weight) for weight in self.learner.weights.values()]
        with self._using_weights(weights):
            tuning.load_trained_weights(self._model, folder)

        def score(segments: Sequence[Segment], temperature: float) -> list[Tensor]:
            with self._using_weights(weights):
                return self.score(segments, temperature)

        return score

    def save(self, folder: Path) -> None:
        """Write a standard transformers or peft folder, with the optimiser's state beside it."""
        tuning.save_model(self._model, folder)
        save_file(self.learner.optimizer_state(), folder / OPTIMIZER_FILE)

    def load_weights(self, folder: Path) -> None:
        """Go back to the weights in a folder that `save` wrote, with a fresh optimiser."""
        self.sampler.forget()
        self.learner.reset_optimizer()
        self._buffer = None
        release_free_pages()  # the file is mapped on top of the heap
        tuning.load_trained_weights(self._model, folder)

    def load_optimizer(self, folder: Path) -> None:
        self.learner.load_optimizer_state(load_file(folder / OPTIMIZER_FILE))

    def reset_optimizer(self) -> None:
        """Forget Adam's moments."""
        self.learner.reset_optimizer()

    def facts(self) -> dict[str, str]:
        """The device, precision, tuning and path that were chosen at start-up."""
        return {
            "device": self.policy.device.type,
            "precision": hardware.PRECISION_NAMES[self.policy.dtype],
            "tuning": self.tuning,
            "path": "plain" if self.plain_reason else "tree",
        }

    def _test_accelerator(self) -> str | None:
        """Settle on the fastest attention that is right here, or say why none is."""
        policy = self.policy
        if not hardware.is_accelerator(policy.device):
            return None
        if policy.device.type == "cuda":
            fault = selftest.disagreement_of_graphs(policy)
            if fault:
                self._note(f"CUDA graphs {fault}, so sampling is slower.")
            policy.flex, policy.graphs = True, not fault
            if (fault := selftest.disagreement(policy)) is None:
                return None
            self._note(f"FlexAttention {fault}, so the portable attention is used.")
            policy.flex = False
        fault = selftest.disagreement(policy)
        return fault and f"the token tree {fault} on {policy.device.type}"

    def _set_budget(self, budget: int) -> None:
        self.budget = budget
        policy, sampler, scorer = self.policy, self.sampler, self.learner.scorer
        cached = support.recorded_bytes_per_token(policy, self._cached_layers)
        self.activation_capacity = cached and int(budget * CACHE_SHARE) // cached
        self._buffer = None
        spare = budget - self.activation_capacity * cached
        activations = support.activation_bytes_per_token(policy)
        logits = 3 * 4 * policy.config.vocab_size  # logits, their softmax and its gradient
        sampler.capacity = max(1, spare // support.cache_bytes_per_token(policy))
        sampler.forget()
        if isinstance(scorer, TreeScorer):
            scorer.capacity = max(1, budget * 7 // 8 // activations)
            scorer.logit_rows = max(1, budget // 8 // logits)
        else:
            scorer.capacity = budget // (activations + logits)

    @contextmanager
    def _using_weights(self, replacements: list[Tensor]) -> Iterator[None]:
        weights = list(self.learner.weights.values())
        own = [weight.data for weight in weights]
        try:
            for weight, replacement in zip(weights, replacements, strict=True):
                weight.data = replacement
            yield
        finally:
            for weight, data in zip(weights, own, strict=True):
                weight.data = data
