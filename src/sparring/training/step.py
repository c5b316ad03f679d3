"""One step of GRPO. Methods join it only through the hooks of `Method`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from sparring.envs.replay import PreparedTask
from sparring.errors import SparringError
from sparring.jsontext import require_plain
from sparring.objectives.advantages import is_informative
from sparring.objectives.grpo import grpo_terms
from sparring.rollout.episode import RolloutRequest
from sparring.runs.checkpoints import RunState
from sparring.seeds import derive_seed
from sparring.segments import LossTerm
from sparring.training.backend import FrozenScorer
from sparring.training.batch import Batch, Plan, Play, Requests, Rollouts
from sparring.training.interrupts import Interrupts
from sparring.training.method import Method, fault, returned
from sparring.training.model import LoadedModel
from sparring.training.schedule import learning_rate, tool_order_at
from sparring.types import Group, Metrics


@dataclass
class GRPOStep:
    """Takes the steps of RL, for training and for the probe."""

    model: LoadedModel
    methods: Sequence[Method]
    state: RunState
    log: Callable[[Batch, Sequence[Metrics]], None]
    interrupts: Interrupts
    reference: Callable[[], FrozenScorer]  # loads the policy that the KL penalty holds to
    importance_cap: float | None = None  # for a sampler that differs from the learner

    def run(self, number: int) -> None:
        """Take the step with this number, counted from 1."""
        plan = self.plan(number)
        batch = self.sample(plan)
        grpo, added = self.grpo_losses(batch), self.method_losses(batch)
        loss = self.model.backend.backward(grpo + added)
        with self.interrupts.deferred():  # so that weights, state and files stay in step
            metrics = self.update(plan, grpo, added, loss)
            self.log(batch, [metrics, *self.commit(batch)])

    def plan(self, number: int) -> Plan:
        """Choose the step's tasks and settings."""
        config = self.model.config
        plan = Plan(
            step=number,
            pool=self.model.setup.splits["tasks"],
            drawn=self.state.tasks_drawn,
            count=config.train.tasks_per_step,
            seed=config.seed,
            learning_rate=learning_rate(config.train, number),
            grpo=config.grpo,
            temperature=config.train.temperature,
            is_lead_in=number <= config.lead_in_steps,
        )
        for method in self.methods:
            plan = returned(method, "plan", method.plan(plan), Plan)
            if not plan.pool or plan.count < 1:
                raise fault(method, "plan", "left no task to train on")
            if plan.grpo.beta and not config.grpo.beta:
                raise fault(method, "plan", "needs 'grpo.beta' above 0 in the configuration too")
        return plan

    def sample(self, plan: Plan) -> Batch:
        """Play and score a group of rollouts for each task. Later methods wrap earlier ones."""
        play: Play = partial(self._play, plan)
        for method in self.methods:
            play = partial(_through, method, plan, play)
        before = self.model.backend.tokens_computed
        batch = self.model.backend.sample_for_training(lambda: self._fill(plan, play))
        return replace(batch, tokens_before=before)

    def grpo_losses(self, batch: Batch) -> list[LossTerm]:
        """A loss term for each reply that has an advantage."""
        settings, temperature = batch.plan.grpo, batch.plan.temperature
        reference = lambda segments: self.reference()(segments, temperature)  # noqa: E731
        cap, critic = self.importance_cap, batch.plan.critic
        return grpo_terms(batch.groups, settings, temperature, reference, cap, critic)

    def method_losses(self, batch: Batch) -> list[LossTerm]:
        """The terms that the methods add."""
        return [term for method in self.methods for term in method.losses(batch) or []]

    def update(
        self, plan: Plan, grpo: list[LossTerm], added: list[LossTerm], loss: float
    ) -> Metrics:
        """Apply the gradient. Any further updates use only GRPO's terms, which are clipped."""
        settings, backend, norm = self.model.config.train, self.model.backend, 0.0
        if grpo or added:  # or the step would only coast on Adam's momentum
            norm = backend.step(plan.learning_rate, settings.max_grad_norm)
        for _ in range(settings.updates_per_step - 1 if grpo else 0):
            loss = backend.backward(grpo)
            norm = backend.step(plan.learning_rate, settings.max_grad_norm)
        return {"loss": loss, "gradient_norm": norm, "learning_rate": plan.learning_rate}

    def commit(self, batch: Batch) -> list[Metrics]:
        """Advance the state that the next step starts from, and return the methods' metrics."""
        metrics = [_committed(method, batch) for method in self.methods]
        self.state.tasks_drawn += 0 if batch.plan.is_lead_in else len(batch.rollouts)
        self.model.draft_from(batch.episodes)
        return metrics

    def catch_up(self) -> None:
        """Wait for updates that are still under way. Only a cluster has any."""

    def close(self) -> None:
        """Start no more updates."""

    def _fill(self, plan: Plan, play: Play) -> Batch:
        """With `train.redraws`, new tasks replace those whose rewards were all equal."""
        sampled, kept = list[Rollouts](), list[Rollouts]()
        for _ in range(1 + self.model.config.train.redraws):
            useful = [one for one in kept if any(is_informative(g.rewards) for g in one.trained)]
            if len(useful) >= plan.count:
                break
            start = plan.drawn + len(sampled)
            tasks = enumerate(plan.take(plan, start, plan.count - len(useful)), start)
            new = play([self._requests(plan, place, ready) for place, ready in tasks])
            seed = derive_seed(plan.seed, "ranking", plan.step, start)
            self.model.runner.rank([group for one in new for group in one.trained], seed)
            sampled, kept = sampled + new, useful + new
        return Batch(plan, sampled, [group for one in kept for group in one.trained])

    def _requests(self, plan: Plan, place: int, ready: PreparedTask) -> list[RolloutRequest]:
        """Build one rollout request for each member of a task's group."""
        config, settings, step = self.model.config, self.model.config.train, plan.step
        stops_early = settings.cut_short and self.model.runner.grader.reward.can_stop_early
        spare_calls = settings.spare_calls if stops_early else None
        seeds = (derive_seed(config.seed, step, place, n) for n in range(settings.group_size))
        order = tool_order_at(config, "train", step)
        return [RolloutRequest(ready, s, plan.temperature, order, spare_calls) for s in seeds]

    def _play(self, plan: Plan, requests: Requests) -> list[Rollouts]:
        if any(one.temperature != plan.temperature for group in requests for one in group):
            raise SparringError("the loss has one temperature. Change it in `plan`, not a request.")
        played = zip(requests, self.model.runner.play_groups(requests), strict=True)
        return [Rollouts(own[0], Group(group), Group(list(group))) for own, group in played]


def _through(method: Method, plan: Plan, play: Play, requests: Requests) -> list[Rollouts]:
    if not (played := returned(method, "rollout", method.rollout(plan, play, requests), list)):
        raise fault(method, "rollout", "returned no rollouts")
    return played


def _committed(method: Method, batch: Batch) -> Metrics:
    metrics = method.commit(batch) or {}
    try:
        require_plain([method.state, metrics])  # or a resumed run would differ
    except ValueError as error:
        raise fault(method, "commit", f"must keep its state and metrics to JSON: {error}") from None
    return metrics
