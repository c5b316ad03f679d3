"""Scores an exported GGUF file on the run's held-out tasks, in the runtime that will serve it."""

from pathlib import Path
from typing import Any

from sparring.errors import SparringError
from sparring.evaluation.playing import play_tasks
from sparring.evaluation.scores import assess
from sparring.exporting.runtimes import SLOTS, installed_runtime
from sparring.launch.registry import read_result
from sparring.prepare.language_models import connect
from sparring.prepare.task_set import build_task_set
from sparring.remote.settings import Endpoint
from sparring.rollout.loop import BackgroundLoop
from sparring.rollout.runner import RemoteRunner
from sparring.runs.folder import RunFolder

_REPLY_SECONDS = 900


def check_export(run: RunFolder, folder: Path) -> dict[str, Any]:
    """The file's score beside the run's, or why there is none. It gets no tips, as in service."""
    try:
        return _scored(run, folder)
    except SparringError as error:
        return {"skipped": str(error)}


def _scored(run: RunFolder, folder: Path) -> dict[str, Any]:
    limits = read_result(run, {}, user_code=False).rollout
    if not (runtime := installed_runtime(folder, limits.max_context_tokens)):
        raise SparringError("neither llama-server nor ollama is on the PATH.")
    # Only the checks decide what is a success, so the reward need not be at hand.
    config = read_result(run, {"reward.kind": "progress"}).for_playing()
    name, start = runtime
    with BackgroundLoop() as loop:
        task_set = build_task_set(config, loop, None, None)
        with start(folder) as url:
            endpoint = Endpoint(
                url=url,
                max_tokens=limits.max_reply_tokens,
                temperature=config.eval.temperature,
                concurrency=SLOTS,
                timeout=_REPLY_SECONDS,
                retries=0,
            )
            model = connect(endpoint, loop)
            runner = RemoteRunner(
                task_set.episode_runner, task_set.grader, loop, model, config.chat
            )
            score = assess(play_tasks(runner, task_set.eval_tasks, config.eval, config.seed))
    summary = run.summary()
    return {"runtime": name, "file": score, "run": summary and summary["eval"]["final"]}
