"""TRL's side of the step benchmark."""

import tempfile
import time

import torch
from datasets import Dataset
from desks import solved
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback
from trl import GRPOConfig, GRPOTrainer
from workloads import LEARNING_RATE, REPLIES

MICRO_BATCH = 4


class Stopwatch(TrainerCallback):
    """Times the step alone: TRL samples inside it."""

    def on_step_begin(self, *_, **__):
        self.started = time.perf_counter()

    def on_step_end(self, *_, **__):
        self.seconds = time.perf_counter() - self.started


class RecordingTrainer(GRPOTrainer):
    def _generate_and_score_completions(self, inputs):
        started = time.perf_counter()
        batch = super()._generate_and_score_completions(inputs)
        self.sampling_seconds = time.perf_counter() - started
        self.tokens = int(batch["prompt_mask"].sum() + batch["completion_mask"].sum())
        rows = zip(batch["prompt_ids"], batch["prompt_mask"].bool(), strict=True)
        self.prompts = sorted({tuple(ids[mask].tolist()) for ids, mask in rows})
        return batch


def step(job):
    rewards = []

    def reward(completions, environments, **_):
        for messages, desk in zip(completions, environments, strict=True):
            answered = messages[-1]["role"] == "assistant" and not messages[-1].get("tool_calls")
            rewards.append(solved(desk._task, desk._desk.tickets, answered))
        return rewards

    rows = [
        {
            "prompt": [{"role": "user", "content": task.turns[0].user}],
            "task": task.model_dump_json(),
        }
        for task in job.tasks
    ]
    model = AutoModelForCausalLM.from_pretrained(job.weights, dtype=torch.float32)
    model.get_input_embeddings().requires_grad_(False)  # as on our side
    stopwatch = Stopwatch()
    with tempfile.TemporaryDirectory() as folder:
        settings = GRPOConfig(
            output_dir=folder,
            use_cpu=job.device == "cpu",
            bf16=job.precision == "bf16",
            activation_checkpointing=False,
            max_steps=1,
            learning_rate=LEARNING_RATE,
            loss_type="grpo",
            beta=0.0,
            temperature=1.0,
            num_generations=job.group_size,
            per_device_train_batch_size=MICRO_BATCH,
            gradient_accumulation_steps=job.task_count * job.group_size // MICRO_BATCH,
            max_completion_length=job.workload.completion_tokens,
            max_tool_calling_iterations=REPLIES - 1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trainer = RecordingTrainer(
            model=model,
            args=settings,
            processing_class=AutoTokenizer.from_pretrained(job.weights),
            train_dataset=Dataset.from_list(rows),
            reward_funcs=reward,
            environment_factory=job.workload.tools.desk_class,
            callbacks=[stopwatch],
        )
        trainer.train()
    return {
        "seconds": stopwatch.seconds,
        "sampling_seconds": trainer.sampling_seconds,
        "tokens": trainer.tokens,
        "rewards": rewards,
        "prompts": trainer.prompts,
    }
