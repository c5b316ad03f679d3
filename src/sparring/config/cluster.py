"""The `[cluster]` table."""

from typing import Self

from pydantic import Field, model_validator

from sparring.addresses import Url, VariableName
from sparring.settings import Settings


class VllmSettings(Settings):
    """Servers that sample in the workers' place."""

    urls: list[Url] = Field(min_length=1)
    """Their addresses. Restart them between full and LoRA runs."""
    api_key_env: VariableName | None = None
    """The variable that holds their key."""


class ClusterSettings(Settings):
    """How many processes play and learn [on Ray](scaling.md), and where."""

    workers: int = Field(default=1, ge=1, le=1024)
    """Processes that play episodes."""
    learners: int = Field(default=1, ge=1, le=1024)
    """Processes that compute the gradient."""
    shard: bool = False
    """Divide the weights and the optimiser among the learners."""
    address: str | None = None
    """`"host:port"` or `"auto"` joins a running Ray. By default one is started on loopback."""
    optional: bool = False
    """Train in one process if Ray or the GPUs are missing."""
    vllm: VllmSettings | None = None
    staleness: int = Field(default=0, ge=0, le=8)
    """Let sampling run up to this many updates ahead of training."""
    importance_cap: float = Field(default=2.0, ge=1)
    """The largest importance weight, with vLLM or staleness."""
    retries: int = Field(default=3, ge=0)
    """How many lost processes or servers in a row are replaced."""
    timeout: float = Field(default=600.0, gt=0)
    """Seconds to wait for resources, vLLM or a silent worker."""

    @property
    def gpus(self) -> int:
        """How many it takes, apart from vLLM's."""
        return self.learners + (0 if self.vllm else self.workers)

    @property
    def shards(self) -> int:
        """Among how many learners each weight is divided."""
        return self.learners if self.shard else 1

    @property
    def is_off_policy(self) -> bool:
        """Whether the sampler's probabilities may differ from the learner's beyond rounding."""
        return bool(self.vllm or self.staleness)

    @model_validator(mode="after")
    def _require_a_plan(self) -> Self:
        if self.vllm and len(self.vllm.urls) > self.workers:
            raise ValueError("each vLLM server needs a worker. Raise 'cluster.workers'.")
        host, _, port = (self.address or "").rpartition(":")
        is_plain = host and port.isdigit() and not set("/@") & set(host)
        if self.address not in (None, "auto") and not is_plain:
            raise ValueError("give 'cluster.address' as 'auto' or as host:port of Ray's head.")
        return self
