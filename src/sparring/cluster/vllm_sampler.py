"""Samples on a vLLM server: token ids in, token ids and log-probabilities out."""

import asyncio
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import httpx2

from sparring.cluster.faults import ServerLost
from sparring.cluster.vllm_api import Address, Refused, completion
from sparring.cluster.weights import NAME_PREFIX, Version
from sparring.engine.requests import Request
from sparring.errors import SparringError, describe
from sparring.segments import Segment

_LOOK_SECONDS = 0.005
T = TypeVar("T")
Choice = dict[str, Any]


class VllmSampler:
    """A `Sampler` on vLLM. `serve` raises its failures, or the environment would be blamed."""

    def __init__(self, address: Address) -> None:
        self.tokens_computed = 0  # sampled ones only; the server does not say what prompts cost
        self._address = address
        self._client = httpx2.AsyncClient(**address.client_options())
        self._failed = threading.Event()

    def use(self, version: Version) -> None:
        """Accept only completions that these weights have sampled."""
        self._version = version
        self._failed.clear()

    async def sample(self, request: Request) -> Segment:
        body = completion([*request.context], request.max_tokens, request.temperature)
        body |= {"seed": request.seed, "top_p": request.top_p}
        body["stop_token_ids"] = sorted(request.stop_ids)
        if request.constraint and request.constraint.schema is not None:
            body["structured_outputs"] = {"json": request.constraint.schema}

        def read(choice: Choice) -> Segment:
            tokens = tuple(map(int, choice["token_ids"]))
            logprobs = tuple(map(float, choice["logprobs"]["token_logprobs"]))
            if len(tokens) != len(logprobs):
                raise ValueError(f"{len(tokens)} tokens have {len(logprobs)} log-probabilities")
            if len(tokens) < request.max_tokens and not request.stop_ids & set(tokens[-1:]):
                raise ServerLost(f"vLLM at {self._address.url} broke off a reply")
            self.tokens_computed += len(tokens)
            return Segment(request.context, tokens, logprobs)

        return await self._complete(body, read)

    async def score(self, segment: Segment) -> list[float]:
        """The log-probability of each token of the completion."""

        def read(choice: Choice) -> list[float]:
            tables = choice["prompt_logprobs"][len(segment.context) :]
            pairs = zip(tables, segment.completion, strict=True)
            return [float(table[str(token)]["logprob"]) for table, token in pairs]

        body = completion([*segment.context, *segment.completion], 1, 1.0)
        return await self._complete(body | {"prompt_logprobs": 0}, read)

    def serve(self, callers: Callable[[], int]) -> None:
        while callers():
            if self._failed.wait(_LOOK_SECONDS):
                raise self._failure

    def forget(self) -> None:
        """The server's cache is reset with each update."""

    async def close(self) -> None:
        await self._client.aclose()

    async def _complete(self, body: dict[str, Any], read: Callable[[Choice], T]) -> T:
        try:
            return read(await self._choice(body))
        except SparringError as error:
            failure = error
        except (ValueError, LookupError, TypeError) as error:
            failure = SparringError(
                f"{self._address.url} did not answer as vLLM does ({describe(error):.120})."
            )
        if not self._failed.is_set():
            self._failure = failure
            self._failed.set()
        never: asyncio.Future[T] = asyncio.Future()
        return await never  # whoever serves will cancel this

    async def _choice(self, body: dict[str, Any]) -> Choice:
        address, version = self._address, self._version
        forgot = ServerLost(f"vLLM at {address.url} no longer has the policy's weights")
        named = {"model": version.name} if version.is_adapter else {}
        try:
            response = await self._client.post("/v1/completions", json=body | named)
            address.require_success(response)
        except httpx2.HTTPError as error:
            raise address.unreachable(error) from None
        except Refused as refusal:
            if refusal.status == httpx2.codes.NOT_FOUND and version.is_adapter:
                raise forgot from None
            if refusal.status >= 500 or refusal.status == httpx2.codes.TOO_MANY_REQUESTS:
                raise ServerLost(str(refusal)) from None
            raise
        choice: Choice = response.json()["choices"][0]
        # A server that has restarted would sample from the weights that it was started with.
        labels = {span["version"] for span in choice["weight_versions"] or []}
        if not version.is_adapter and labels != {version.name}:
            raise forgot
        if version.is_adapter and any(label.startswith(NAME_PREFIX) for label in labels):
            raise SparringError(
                f"vLLM at {address.url} has another run's weights in place of the adapter's base. "
                "Restart it, then continue with --resume."
            )
        return choice
