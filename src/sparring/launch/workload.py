"""The work that a run's stages take, estimated from a sample of its tasks."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Self

from sparring.config.schema import Config
from sparring.config.stages import SftSettings
from sparring.data.logs import read_conversation
from sparring.engine.pace import Machine, Shape, Work, measure_machine, shape_of
from sparring.engine.terms import tree_size
from sparring.engine.tree import shared_length
from sparring.envs.decisions import count_decisions
from sparring.envs.replay import PreparedTask
from sparring.errors import InputError
from sparring.growth.grower import Grower
from sparring.prepare.setup import Setup, input_files, trajectories_in
from sparring.reporting.sample import spread
from sparring.rollout.reference import demonstrate, has_solution
from sparring.segments import LossTerm
from sparring.training.model import VALIDATION_ORDERS
from sparring.training.schedule import validated_steps

_SAMPLE = 24
_USUAL_TOKENS = 96  # that an agent writes in an episode
_DISTINCT = 0.5  # the share of a group's tokens that its rollouts do not share
_TRAINED = 0.4  # the share of groups with something to learn from
_RAMBLING = 2  # an untrained model writes this much more than the references
_START_SECONDS = 20
_SAVE_UPDATES = 10  # a checkpoint takes as long as so many updates


@dataclass(frozen=True)
class Workload:
    """The tokens of a typical task, with the model that computes them."""

    shape: Shape
    listing: float  # of the prompt that all tasks share
    own: float  # after that
    written: float  # of those, the agent's
    decisions: float  # 1, unless it is a log

    @classmethod
    def of(cls, setup: Setup, weights: str) -> Self:
        """Measure a sample of the examples. Without any, assume short replies."""
        shape = shape_of(weights, setup.config.engine)
        if not (solved := spread(sample_examples(setup), _SAMPLE)):
            written = min(setup.episode_runner.limits.max_reply_tokens, _USUAL_TOKENS)
            return cls(shape, setup.listing_tokens, 2 * written, written, 1)
        episodes = [demonstrate(setup.template, ready).segments for ready in solved]
        sizes = [tree_size([LossTerm(tuple(segments), sum)]) for segments in episodes]
        prompts = [segments[0].context for segments in episodes]
        listing = min(setup.listing_tokens, shared_length(min(prompts), max(prompts)))
        return cls(
            shape,
            listing,
            max(1.0, fmean(sizes) - listing),
            fmean(sum(len(one.completion) for one in segments) for segments in episodes),
            count_decisions(tasks := setup.splits["tasks"]) / len(tasks),
        )

    def grown(self, setup: Setup) -> Self:
        """The same where each example of the warm start comes with its variants."""
        solved = sample_examples(setup)
        grower, own, written = Grower(solved, setup.config.chat.system), [], []
        for seed, ready in enumerate(spread(solved, _SAMPLE)):
            family = grower.grow([ready], seed)
            segments = [s for one in family for s in demonstrate(setup.template, one).segments]
            listing = setup.tokens_to_list(family[0].tools)
            own.append(max(1, tree_size([LossTerm(tuple(segments), sum)]) - listing))
            written.append(sum(len(segment.completion) for segment in segments))
        return replace(self, own=fmean(own), written=fmean(written))

    def imitation_step(self, settings: SftSettings, machine: Machine) -> float:
        """The seconds of a step of the warm start."""
        tokens, written = settings.batch_size * self.own, settings.batch_size * self.written
        own = Work(self._context, trained=tokens, with_loss=written, updates=1)
        read, trained = (self.listing, 0.0) if settings.constant_prefix else (0.0, self.listing)
        return self._seconds(machine, own, Work(self.listing / 2, read=read, trained=trained))

    def reinforcement_step(self, config: Config, machine: Machine) -> float:
        """The seconds of a step of RL."""
        tasks = config.train.tasks_per_step / self.decisions
        drawn = tasks * self.written * (1 + _DISTINCT * (config.train.group_size - 1))
        read = tasks * (self.own - self.written) + drawn + (self.decisions > 1) * self.own / 2
        own = Work(self._context, read, drawn, self._passes, _TRAINED * read, _TRAINED * drawn, 1)
        listing = Work(self.listing / 2, read=self.listing, trained=self.listing)
        return self._seconds(machine, own, listing)

    def evaluation(self, tasks: int, orders: int, machine: Machine, length: float = 1) -> float:
        """The seconds of playing so many tasks, with replies `length` times the references'."""
        drawn = tasks * self.written * length
        read = drawn + tasks * (self.own - (self.decisions == 1) * self.written)
        passes = self._passes * length * -(-tasks * self.decisions // 128)
        listing = Work(self.listing / 2, read=orders * self.listing if tasks else 0)
        return self._seconds(machine, Work(self._context, read, drawn, passes), listing)

    def checkpoint(self, machine: Machine) -> float:
        """The seconds of saving one."""
        return self._seconds(machine, Work(0, updates=_SAVE_UPDATES))

    @property
    def _context(self) -> float:
        return self.listing + self.own / 2

    @property
    def _passes(self) -> float:
        """The longest episode sets the number, and is about twice the usual one."""
        return 2 * self.written / self.decisions

    def _seconds(self, machine: Machine, *parts: Work) -> float:
        return sum(self.shape.seconds(work, machine) for work in parts)


def sample_examples(setup: Setup) -> list[PreparedTask]:
    """The solved tasks, or else the trajectories, which are not verified yet."""
    tasks = setup.splits["tasks"]
    if solved := list(filter(has_solution, tasks)):
        return solved
    for path in input_files(setup.config).get("trajectories", []):
        for place, record in spread(trajectories_in(setup, path), _SAMPLE):
            with suppress(InputError):  # the warm start reports it
                task = read_conversation(record, place).task_with_log
                alike = next((one for one in tasks if one.task.state == task.state), tasks[0])
                solved.append(PreparedTask(task, place, alike.tools, []))
    return solved


def count_examples(setup: Setup, settings: SftSettings) -> int:
    """How many conversations the warm start may get, before any is verified."""
    solved = sum(map(has_solution, setup.splits["tasks"]))
    files = input_files(setup.config).get("trajectories", [])
    played = sum(not ready.task.log for ready in setup.splits["tasks"])
    taught = min(settings.teacher.tasks, played) if settings.teacher else 0
    references = solved if settings.examples is None else min(solved, settings.examples)
    return references + taught + sum(len(trajectories_in(setup, path)) for path in files)


def predict_seconds(setup: Setup, weights: str) -> int:
    """The time of a run on this machine, if no stage stops early. Tools and helpers take none."""
    config, load = setup.config, Workload.of(setup, weights)
    machine, train = measure_machine(config.engine), config.train

    def playing(tasks: Sequence[PreparedTask], orders: int = 1, length: float = 1) -> float:
        return load.evaluation(len(tasks) * config.eval.samples, orders, machine, length)

    stages = sum(map(bool, (config.sft, train.steps, config.dpo)))
    seconds = playing(setup.eval_tasks, length=_RAMBLING) + stages * playing(setup.eval_tasks)
    seconds += sum(map(playing, setup.extra_splits.values()))
    seconds += train.steps * load.reinforcement_step(config, machine)
    if config.sft:
        imitated = load.grown(setup) if config.sft.grow else load
        seconds += config.sft.steps * imitated.imitation_step(config.sft, machine)
    if config.dpo:
        both_sides = SftSettings(batch_size=2 * config.dpo.batch_size)
        seconds += config.dpo.steps * load.imitation_step(both_sides, machine)
    validation = playing(setup.splits.get("validation_tasks", []), VALIDATION_ORDERS)
    seconds += count_checkpoints(setup) * (validation + load.checkpoint(machine))
    return round(_START_SECONDS + seconds)


def count_checkpoints(setup: Setup) -> int:
    """How often a run that never stops early is validated and saved."""
    sft, train = setup.config.sft, setup.config.train
    in_warm_start = len(validated_steps(sft, count_examples(setup, sft))) if sft else 0
    return max(1, in_warm_start) + -(-train.steps // train.checkpoint_every)
