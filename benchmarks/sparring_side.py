"""Sparring's side of the step benchmark, and the warm start that both sides share."""

import inspect
import sys
import time
from pathlib import Path

import trl
from transformers.utils import get_json_schema
from workloads import MODEL, Desk, one_turn_tasks, solved

import sparring
from sparring.chat.template import ChatTemplate
from sparring.engine.engine import Engine
from sparring.engine.loading import load_model, load_tokenizer
from sparring.envs.replay import prepare_task
from sparring.objectives.grpo import grpo_terms
from sparring.rewards.scoring import Grader
from sparring.rollout.episode import Arena
from sparring.rollout.loop import BackgroundLoop
from sparring.rollout.player import Player
from sparring.rollout.reference import demonstrate
from sparring.training.config import Config
from sparring.training.step import roll_out, warm_start_terms

WARM_ENOUGH = 0.4
MOST_WARM_STEPS = 40


class DeskEnv(sparring.Env):
    """`Desk` with the schemas that TRL derives, so that the prompts are the same tokens."""

    replayable = True

    async def start(self):
        self.desk = Desk()
        self.desk.reset(self.task.model_dump_json())
        methods = inspect.getmembers(self.desk, inspect.ismethod)
        tools = [method for name, method in methods if name[0] != "_" and name != "reset"]
        return [sparring.Tool(**get_json_schema(tool)["function"]) for tool in tools]

    async def call(self, call):
        try:
            return sparring.Result(getattr(self.desk, call.name)(**call.arguments))
        except TypeError as error:
            return sparring.Result.error(sparring.Fault.BAD_ARGUMENTS, str(error))

    async def state(self):
        return {number: dict(ticket) for number, ticket in self.desk._desk.tickets.items()}


def reward(episode):
    return solved(episode.task, episode.turns[0].state, episode.stop == sparring.Stop.DONE)


class Side:
    def __init__(self, workload, weights, tokenizer, loop):
        self.config = config = Config(
            env={"tasks": "unused"},
            engine={"device": "cpu", "precision": workload.precision},
            train={
                "tasks_per_step": workload.task_count,
                "group_size": workload.group_size,
                "temperature": 1.0,
                # TRL has none of these savings, so they are off.
                "shuffle_tools": False,
                "cut_short": False,
                "redraws": 0,
            },
        )
        self.template = template = ChatTemplate(tokenizer, config.chat)
        self.tasks, self.examples = (
            [loop.submit(prepare_task(DeskEnv, task, task.id, 30)).result() for task in tasks]
            for tasks in (workload.tasks, one_turn_tasks("train"))
        )
        self.prompts = [demonstrate(template, ready).segments[0].context for ready in self.tasks]
        limits = {
            "max_replies_per_turn": workload.replies,
            "max_reply_tokens": workload.completion_tokens,
            "max_context_tokens": max(map(len, self.prompts)) + workload.completion_tokens,
        }
        arena = Arena(template, DeskEnv, config.rollout.model_copy(update=limits), 30)
        typical = [s for ready in self.examples for s in demonstrate(template, ready).segments]
        self.engine = Engine(load_model(str(weights)), config.engine, typical)
        self.player = Player(arena, self.engine.sampler, Grader(config.reward, reward), loop)


def warm(workload):
    """Teach the model JSON calls until it succeeds about half the time, and save it."""
    tokenizer = load_tokenizer(MODEL)
    template_file = Path(trl.__file__).parent / "chat_templates" / "qwen2_5.jinja"
    tokenizer.chat_template = template_file.read_text(encoding="utf-8")
    with BackgroundLoop() as loop:
        side = Side(workload, MODEL, tokenizer, loop)
        for step in range(1, MOST_WARM_STEPS + 1):
            terms = warm_start_terms(side.template, side.examples, 4, side.config, step)
            loss = side.engine.backward(terms)
            side.engine.step(5e-5, 1.0)
            # Sampling is slow while the policy rambles, and a high loss already says that it does.
            success = 0.0
            if loss < 0.04:
                success = roll_out(side.player, side.tasks, side.config, -step, 0).metrics()[
                    "reward"
                ]
            print(f"warm start {step}: loss {loss:.3f}, success {success:.2f}", file=sys.stderr)
            if success >= WARM_ENOUGH:
                side.engine.policy.model.save_pretrained(workload.weights)
                tokenizer.save_pretrained(workload.weights)
                return {"steps": step, "success": success}
    raise RuntimeError(f"the warm start did not reach a success rate of {WARM_ENOUGH}")


def step(workload):
    with BackgroundLoop() as loop:
        side = Side(workload, workload.weights, load_tokenizer(str(workload.weights)), loop)
        config, engine = side.config, side.engine
        started = time.perf_counter()
        batch = roll_out(side.player, side.tasks, config, 1, 0)
        sampled = time.perf_counter()
        engine.backward(grpo_terms(batch.trained, config.grpo, config.train.temperature))
        engine.step(workload.learning_rate, 1.0)
        finished = time.perf_counter()
    metrics = batch.metrics()
    return {
        "seconds": finished - started,
        "sampling_seconds": sampled - started,
        "tokens": metrics["tokens_flat"],
        "tokens_computed": engine.tokens_computed,
        "informative_groups": metrics["informative_groups"],
        "rewards": [episode.reward for episode in batch.episodes],
        "prompts": sorted(set(side.prompts)),
    }
