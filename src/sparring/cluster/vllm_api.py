"""Requests to a vLLM server, and what their failures mean. Routes and fields are vLLM 0.36's."""

from dataclasses import dataclass
from typing import Any

import httpx2

from sparring.addresses import secret, without
from sparring.cluster.faults import ServerLost
from sparring.errors import SparringError, describe

_START_FLAGS = {
    "/v1/load_lora_adapter": "VLLM_ALLOW_RUNTIME_LORA_UPDATING=1 and --enable-lora",
    "/collective_rpc": "VLLM_SERVER_DEV_MODE=1",
    "/reset_prefix_cache": "VLLM_SERVER_DEV_MODE=1",
    "/update_weight_version": "VLLM_SERVER_DEV_MODE=1",
}


class Refused(SparringError):
    """The server answered with an error."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Address:
    """A server's URL, and the variable with its key. Holding no key, it can be sent to a worker."""

    url: str
    api_key_env: str | None
    timeout: float

    def client_options(self) -> dict[str, Any]:
        """The arguments for a sync or an async httpx client."""
        key = self._key()
        return {
            "base_url": self.url.rstrip("/").removesuffix("/v1"),
            "headers": {"Authorization": f"Bearer {key}"} if key else {},
            "timeout": httpx2.Timeout(self.timeout, pool=None),
            # A connection that the server has just closed for being idle would look like a loss.
            "limits": httpx2.Limits(keepalive_expiry=2),
        }

    def unreachable(self, error: httpx2.HTTPError) -> ServerLost:
        """The error to raise for a request that got no answer."""
        return ServerLost(f"vLLM at {self.url} did not answer ({describe(error):.120})")

    def require_success(self, response: httpx2.Response) -> None:
        """Raise Refused, with the server's reason, for an error."""
        if response.is_success:
            return
        try:
            reason = str(response.json()["error"]["message"])
        except (ValueError, KeyError, TypeError):
            reason = response.text
        route, status = response.request.url.path, response.status_code
        said = " ".join(without(self._key(), reason).split())[:300].rstrip(".")
        message = f"vLLM at {self.url} refused {route} ({status}: {said})"
        flags = next((flags for end, flags in _START_FLAGS.items() if route.endswith(end)), None)
        if status == httpx2.codes.UNAUTHORIZED:
            message += ". Name its key in 'cluster.vllm.api_key_env'."
        elif flags and said == '{"detail":"Not Found"}':
            message += f". Start it with {flags}."
        raise Refused(message, status)

    def _key(self) -> str | None:
        return secret(self.api_key_env) if self.api_key_env else None


def completion(prompt: list[int], max_tokens: int, temperature: float) -> dict[str, Any]:
    """The body of a request for token ids, which leaves nothing to the model's own defaults."""
    return {
        "prompt": prompt,
        "max_tokens": max_tokens,
        "temperature": temperature,
        "top_p": 1.0,
        "top_k": 0,
        "min_p": 0.0,
        "repetition_penalty": 1.0,
        "presence_penalty": 0.0,
        "frequency_penalty": 0.0,
        "watermarking": False,
        "ignore_eos": True,
        "logprobs": 0,
        "return_token_ids": True,
        "return_weight_versions": True,
    }
