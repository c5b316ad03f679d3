"""Checks a vLLM server, and gives it the policy's weights."""

import re
import time
from contextlib import suppress
from typing import Any

import httpx2

from sparring.cluster.faults import ServerLost
from sparring.cluster.vllm_api import Address, Refused, completion
from sparring.cluster.weights import Version
from sparring.errors import InputError, SparringError, describe

_OLDEST = (0, 36)
_PAUSE_SECONDS = 0.25
_CLOSING_SECONDS = 5


class VllmServer:
    """The driver's client for one vLLM server, which no other run may use meanwhile."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self._client = httpx2.Client(**address.client_options())
        self._serving: str | None = None
        self._adapter: str | None = None

    def check(self, context_tokens: int) -> None:
        """Refuse a server that would fail later, or would spoil the training unnoticed."""
        url = self.address.url
        try:
            release = str(self._ask("GET", "/version").json()["version"])
            if tuple(map(int, re.findall(r"\d+", release)[:2])) < _OLDEST:
                raise InputError(f"{url} is vLLM {release:.40}. Upgrade it to 0.36 or later.")
            longest = self._ask("GET", "/v1/models").json()["data"][0]["max_model_len"]
            if longest < context_tokens:
                raise InputError(
                    f"vLLM at {url} takes {longest} tokens. Start it with --max-model-len "
                    f"{context_tokens}, or lower 'rollout.max_context_tokens'."
                )
            if abs(self._likeliest(1.0) - self._likeliest(2.0)) < 1e-3:
                raise InputError(
                    f"vLLM at {url} reports log-probabilities without the temperature. "
                    "Start it with --logprobs-mode processed_logprobs."
                )
            self._ask("POST", "/reset_prefix_cache")
        except ServerLost as lost:
            raise InputError(f"{lost}. Start it, or correct 'cluster.vllm.urls'.") from None
        except Refused as refusal:
            raise InputError(str(refusal)) from None
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(f"{url} is no vLLM server ({describe(error):.120}).") from None

    def serve(self, version: Version) -> None:
        """Return once the server samples from this version, with nothing cached from another."""
        if self._serving == version.name:
            return
        self._serving = None
        self._wait_until_up()
        try:
            if version.is_adapter:
                self._unload()
                loading = {"lora_name": version.name, "lora_path": str(version.folder)}
                self._adapter = version.name
                self._ask("POST", "/v1/load_lora_adapter", loading)
            else:
                path = {"weights_path": str(version.folder)}
                self._ask("POST", "/collective_rpc", {"method": "reload_weights", "kwargs": path})
            self._reset_cache()
            if not version.is_adapter:  # last, since the label vouches for all of the above
                self._ask("POST", "/update_weight_version", {"new_version": version.name})
        except Refused as refusal:
            raise SparringError(
                f"{str(refusal).rstrip('.')}. It must serve the run's model, read {version.folder} "
                "and allow the adapter's rank, if there is one. Then continue with --resume."
            ) from None
        self._serving = version.name

    def doubt(self) -> None:
        """Send the weights again next time, since the server may have restarted."""
        self._serving = None

    def close(self) -> None:
        """Leave no adapter behind, if the server can be reached."""
        self._client.timeout = httpx2.Timeout(_CLOSING_SECONDS)
        with suppress(SparringError):
            self._unload()
        self._client.close()

    def _likeliest(self, temperature: float) -> float:
        body = completion([1, 2, 3], 1, temperature) | {"logprobs": 1}
        choice = self._ask("POST", "/v1/completions", body).json()["choices"][0]
        return float(max(choice["logprobs"]["top_logprobs"][0].values()))

    def _unload(self) -> None:
        if self._adapter:
            with suppress(Refused):  # it has restarted
                self._ask("POST", "/v1/unload_lora_adapter", {"lora_name": self._adapter})
            self._adapter = None

    def _reset_cache(self) -> None:
        """Retry, since vLLM declines while a request holds a block, as a lost worker's may."""
        deadline = time.monotonic() + self.address.timeout
        while not self._ask("POST", "/reset_prefix_cache").json()["success"]:
            if time.monotonic() > deadline:
                raise ServerLost(f"vLLM at {self.address.url} is too busy to reset its cache")
            time.sleep(_PAUSE_SECONDS)

    def _wait_until_up(self) -> None:
        deadline = time.monotonic() + self.address.timeout
        while True:
            try:
                self._ask("GET", "/health")
                return
            except (ServerLost, Refused) as error:
                if time.monotonic() > deadline:
                    raise ServerLost(str(error)) from None
            time.sleep(_PAUSE_SECONDS)

    def _ask(self, method: str, route: str, body: dict[str, Any] | None = None) -> httpx2.Response:
        try:
            response = self._client.request(method, route, json=body)
        except httpx2.HTTPError as error:
            raise self.address.unreachable(error) from None
        self.address.require_success(response)
        return response
