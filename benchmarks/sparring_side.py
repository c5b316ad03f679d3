"""Sparring's side of the step benchmark, and the warm start that all sides share."""

import sys
from dataclasses import replace
from pathlib import Path

from limit import Meter, linear_flops, necessary_flops
from workloads import REPLIES

from sparring.chat.settings import ChatSettings
from sparring.chat.template import ChatTemplate
from sparring.config.schema import Config
from sparring.config.stages import SftSettings
from sparring.engine.allocator import reused_memory
from sparring.engine.engine import Engine
from sparring.engine.loading import load_model, load_tokenizer
from sparring.envs.providers import env_factory, provider_of
from sparring.envs.replay import prepare_task
from sparring.model_errors import without_progress_bars
from sparring.prepare.setup import Setup
from sparring.rewards.reward import make_reward
from sparring.rewards.scoring import Grader
from sparring.rollout.episode import EpisodeRunner
from sparring.rollout.loop import BackgroundLoop
from sparring.rollout.reference import demonstrate
from sparring.rollout.runner import LocalRunner
from sparring.runs import machine
from sparring.runs.checkpoints import RunState
from sparring.training.advisor import Advisor
from sparring.training.model import LoadedModel
from sparring.training.step import GRPOStep
from sparring.training.warm_start import WarmStart

WARM_ENOUGH = 0.5
WORTH_SAMPLING = 0.035  # above this loss the policy still rambles, which is slow to sample
MOST_WARM_STEPS = 40


class Side:
    """A job's model, tasks and step."""

    def __init__(self, job, weights, tokenizer, loop, path="auto"):
        workload = job.workload
        self.config = config = Config(
            chat=ChatSettings(fallback="compact"),
            env={"tasks": "unused"},
            engine={"device": job.device, "precision": job.precision, "path": path},
            train={"tasks_per_step": job.task_count, "group_size": job.group_size} | workload.train,
        )
        self.template = template = ChatTemplate(tokenizer, config.chat)
        factory = env_factory(provider_of(config.env), workload.tools)
        self.tasks, self.examples = (
            [loop.submit(prepare_task(factory, task, task.id, 30)).result() for task in tasks]
            for tasks in (job.tasks, workload.tasks("train"))
        )
        self.prompts = [demonstrate(template, ready).segments[0].context for ready in self.tasks]
        limits = {"max_context_tokens": 8192}
        if workload.json_calls:
            limits["max_replies_per_turn"] = REPLIES
        if tokens := workload.completion_tokens:
            limits["max_reply_tokens"] = tokens
            limits["max_context_tokens"] = max(map(len, self.prompts)) + tokens
        episode_runner = EpisodeRunner(factory, config.rollout.model_copy(update=limits), 30)
        self.engine = Engine(load_model(str(weights)), config.engine, print)
        grader = Grader(make_reward(config.reward, workload.reward))
        runner = LocalRunner(episode_runner, grader, loop, template, self.engine.sampler)
        splits = {"tasks": self.tasks}
        self.setup = Setup(config, splits, episode_runner, grader, loop, template, tokenizer)
        model = LoadedModel(self.setup, self.engine, runner, Advisor())
        self.step = GRPOStep(model, [], RunState(), log=None, interrupts=None, reference=None)

    def sample(self):
        return self.step.sample(self.step.plan(1))


def warm(job):
    """Teach the model until it earns about half the reward, and save it."""
    earlier = job.workload.warmed_from
    start = str(job.weights.with_name(earlier)) if earlier else job.model
    tokenizer = load_tokenizer(start)
    if job.workload.json_calls:
        import trl

        template_file = Path(trl.__file__).parent / "chat_templates" / "qwen2_5.jinja"
        tokenizer.chat_template = template_file.read_text(encoding="utf-8")
    with BackgroundLoop() as loop, reused_memory(), without_progress_bars():
        side = Side(job, start, tokenizer, loop)
        examples = replace(side.setup, splits={"tasks": side.examples})
        warm_start = WarmStart(examples, SftSettings(batch_size=4), [])
        for step in range(1, MOST_WARM_STEPS + 1):
            loss = side.engine.backward(warm_start.terms(step, Advisor()))
            side.engine.step(2e-5 if earlier else 5e-5, 1.0)
            reward = side.sample().metrics()["reward"] if loss < WORTH_SAMPLING else 0
            print(f"warm start {step}: loss {loss:.3f}, reward {reward:.2f}", file=sys.stderr)
            if reward >= WARM_ENOUGH:
                side.engine.policy.model.save_pretrained(job.weights)
                tokenizer.save_pretrained(job.weights)
                return {}
    raise RuntimeError(f"the warm start did not reach a reward of {WARM_ENOUGH}")


def step(job, path="auto"):
    """A process's first step, which the baselines are compared with, and its third."""
    with BackgroundLoop() as loop, reused_memory():
        side = Side(job, job.weights, load_tokenizer(str(job.weights)), loop, path)
        meter = Meter(side.engine.policy)
        first = timed_step(side.step, meter)
        first |= {
            "prompts": sorted(set(side.prompts)),
            "prompt_tokens": max(map(len, side.prompts)),
        }
        if path == "plain" or job.once:
            return first
        timed_step(side.step, meter)  # the heap still grows, by the room that Adam took
        later = timed_step(side.step, meter)
    return first | {"later_step": {key: later[key] for key in later if key != "rewards"}}


def timed_step(grpo, meter):
    engine, policy = grpo.model.backend, grpo.model.backend.policy
    computed, replayed = engine.tokens_computed, engine.tokens_replayed
    meter.lap()
    batch = grpo.sample(grpo.plan(2))  # the warming stopped when step 1's draws were lucky
    sampling_seconds, sampling_rate, best_sampling_rate = meter.lap()
    terms = grpo.grpo_losses(batch)
    engine.backward(terms)
    training_seconds, training_rate, best_training_rate = meter.lap()
    engine.step(0.0, 1.0)  # all of Adam's work, but the next step gets the same weights
    optimizer_seconds, *_ = meter.lap()
    seconds = sampling_seconds + training_seconds + optimizer_seconds
    replayed = engine.tokens_replayed - replayed
    flops = necessary_flops(
        policy,
        [segment for episode in batch.episodes for segment in episode.segments],
        [segment for term in terms for segment in term.segments],
    )
    training_limit = flops[1] / training_rate
    limit = flops[0] / sampling_rate + training_limit
    strict_limit = flops[0] / best_sampling_rate + flops[1] / best_training_rate
    metrics = batch.metrics()
    return {
        "seconds": seconds,
        "sampling_seconds": sampling_seconds,
        "training_seconds": training_seconds,
        "optimizer_seconds": optimizer_seconds,
        "gflops_per_second": sum(flops) / limit / 1e9,
        "share_of_limit": limit / seconds,
        "share_of_strict_limit": strict_limit / seconds,
        "training_share_of_limit": training_limit / training_seconds,
        "seconds_spared_by_replay": replayed * linear_flops(policy) / training_rate,
        "tokens": metrics["tokens_flat"],
        "tokens_computed": engine.tokens_computed - computed,
        "tokens_replayed": replayed,
        "informative_groups": metrics["informative_groups"],
        "peak_memory_mb": machine.peak_memory_mb(),
        "rewards": [episode.reward for episode in batch.episodes],
    }


def plain_step(job):
    return step(job, "plain")
