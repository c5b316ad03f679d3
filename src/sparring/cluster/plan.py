"""Brings up what `[cluster]` asks for. Only then is Ray imported."""

import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sparring.cluster.faults import RetryBudget
from sparring.cluster.shipping import pack
from sparring.cluster.worker_spec import WorkerSpec, code_folders
from sparring.config.cluster import ClusterSettings
from sparring.config.schema import Config
from sparring.envs.providers import provider_of
from sparring.envs.toolbox import ToolSource
from sparring.errors import InputError, LearnerLost, missing_extra
from sparring.prepare.setup import Setup
from sparring.rewards.reward import RewardFunction
from sparring.runs.files import append_json
from sparring.runs.folder import RunFolder

if TYPE_CHECKING:
    from sparring.cluster.engine import ClusterEngine

Note = Callable[[str], None]


@dataclass(frozen=True)
class Cluster:
    """A running cluster: its settings, its engine and its budget for lost learners."""

    settings: ClusterSettings
    engine: "ClusterEngine"
    retries: RetryBudget

    def recover(self, lost: LearnerLost, began_at: Path | None, last: Path | None) -> None:
        """Count a loss of the learners. Raise if there were too many since the last checkpoint."""
        if last != began_at:
            self.retries.reset()
        self.retries.spend(str(lost), f"Going back to {last.name if last else 'the start'}")


def cluster_settings(config: Config, note: Note) -> ClusterSettings | None:
    """The `[cluster]` table, or None if it is optional and cannot run. Raises if it is needed."""
    if (settings := config.cluster) is None:
        return None
    import torch

    has_ray, gpus = find_spec("ray") is not None, torch.cuda.device_count()
    on_gpus = config.engine.device == "cuda" or (config.engine.device == "auto" and gpus)
    lacks_gpus = not settings.address and (gpus if on_gpus else 0) < settings.gpus
    if settings.optional and (lacks_gpus or not has_ray):
        note(f"[cluster] needs the 'ray' extra and {settings.gpus} GPUs, so one process trains.")
        return None
    if not has_ray:
        raise missing_extra("[cluster]", "ray")
    if on_gpus and lacks_gpus:
        raise InputError(
            f"[cluster] needs {settings.gpus} GPUs, one for each learner and sampling worker, and "
            f"this machine has {gpus}. Lower their numbers, or set cluster=false."
        )
    if config.engine.device == "mps":
        raise InputError("[cluster] runs on CUDA or the CPU. Set 'engine.device' to 'cpu'.")
    if settings.shard and config.engine.tuning == "qlora":
        raise InputError("QLoRA's weights cannot be sharded. Set cluster.shard=false.")
    if settings.vllm and max(config.train.temperature, config.eval.temperature) > 2:
        raise InputError("vLLM takes no temperature above 2. Lower it.")
    return settings


class ClusterPlan:
    """A cluster that has not started. Making one checks all that can be checked without Ray."""

    def __init__(
        self,
        settings: ClusterSettings,
        setup: Setup,
        tools: ToolSource | None,
        reward: RewardFunction | None,
    ) -> None:
        from sparring.cluster.runtime import takes_bundle
        from sparring.cluster.vllm_api import Address
        from sparring.cluster.vllm_server import VllmServer

        self._settings, self._config = settings, setup.config
        ship = bool(settings.address) and takes_bundle()
        self._spec = WorkerSpec.of(setup, tools, reward, ship=ship)
        self._code = code_folders(setup.config, tools, reward)
        self._addresses: list[Address] = []
        if vllm := settings.vllm:
            self._addresses = [Address(u, vllm.api_key_env, settings.timeout) for u in vllm.urls]
        for address in self._addresses:
            with closing(VllmServer(address)) as server:
                server.check(setup.episode_runner.limits.max_context_tokens)

    @contextmanager
    def open(self, run: RunFolder, source: Callable[[], str], note: Note) -> Iterator[Cluster]:
        """Start the processes. `source` says where a new worker finds the model."""
        from sparring.cluster.engine import ClusterEngine
        from sparring.cluster.learners import Learners
        from sparring.cluster.runtime import Runtime, connected, is_connected
        from sparring.cluster.vllm_server import VllmServer
        from sparring.cluster.workers import Workers

        def report(fault: str) -> None:
            note(f"Fault: {fault}")
            append_json(run.faults_file, {"time": round(time.time()), "fault": fault})

        settings = self._settings
        with ExitStack() as stack:
            stack.callback(shutil.rmtree, run.sampler_folder, ignore_errors=True)
            if not is_connected():
                with tempfile.TemporaryDirectory() as bundle:
                    stack.enter_context(connected(settings, self._packed(Path(bundle), note)))
            servers = [stack.enter_context(closing(VllmServer(one))) for one in self._addresses]
            runtime = Runtime(settings, run.path, self._config.engine.device, note)
            learners = Learners(runtime)
            stack.callback(learners.kill)
            retries = RetryBudget(settings.retries, report)
            workers = Workers(runtime, self._spec, source, servers, retries)
            stack.callback(workers.close)
            engine = ClusterEngine(runtime, learners, workers, run.sampler_folder)
            yield Cluster(settings, engine, RetryBudget(settings.retries, report))

    def _packed(self, bundle: Path, note: Note) -> Path | None:
        if not self._spec.is_shipped:
            return None
        for path in pack(self._code, provider_of(self._config.env).data_paths(), bundle):
            note(f"{path} is too large to send. Every node must have it at that path.")
        return bundle


def plan_cluster(
    setup: Setup, tools: ToolSource | None, reward: RewardFunction | None
) -> ClusterPlan | None:
    """The checked plan, if the run is to use a cluster."""
    settings = setup.config.cluster
    return ClusterPlan(settings, setup, tools, reward) if settings and setup.on_cluster else None


def estimate_cluster(weights: str, config: Config, settings: ClusterSettings) -> dict[str, Any]:
    """The least GPU memory of each process, worked out without any hardware."""
    from sparring.engine.estimate import least_gpu_memory

    tokens = config.rollout.max_context_tokens
    holds_reference = bool(config.grpo.beta or config.dpo)
    least = least_gpu_memory(weights, config.engine, settings.shards, tokens, holds_reference)
    counts = {"learners": settings.learners, "workers": settings.workers, "gpus": settings.gpus}
    return counts | least | ({"worker_mb": 0} if settings.vllm else {})
