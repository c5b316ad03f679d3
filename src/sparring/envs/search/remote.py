"""A retriever behind Search-R1's `/retrieve` protocol."""

import asyncio

import httpx2

from sparring.envs.search.corpus import Document, document_in
from sparring.envs.search.index import Retriever
from sparring.errors import InputError, SparringError, describe
from sparring.jsontext import parse_json
from sparring.usercode import Overdue, within

# Shares of a call's time limit. All tries must end within it, or the agent would get the blame.
_TRY = 0.25
_PAUSES = (0.0, 0.01, 0.03)  # before each try
_MAX_REPLY_BYTES = 2**24


class RemoteRetriever(Retriever):
    """Asks a server. Its failure raises, which leaves the episode out of training."""

    def __init__(self, url: str, timeout: float) -> None:
        url = url.rstrip("/")
        self._url = url if url.endswith("/retrieve") else f"{url}/retrieve"
        self._timeout = timeout
        self._http = httpx2.AsyncClient(timeout=None)  # httpx would time each read, not the whole

    async def search(self, query: str, hits: int) -> list[Document]:
        request = {"queries": [query], "topk": hits, "return_scores": True}
        body = await self._post(request)
        try:
            [found] = parse_json(body.decode())["result"]
            return [document_in(hit["document"], "") for hit in found[:hits]]
        except (ValueError, LookupError, TypeError, AttributeError, InputError):
            raise SparringError(f"{self._url} does not answer as Search-R1's server does") from None

    async def close(self) -> None:
        await self._http.aclose()

    async def _post(self, request: object) -> bytes:
        for pause in _PAUSES:
            await asyncio.sleep(pause * self._timeout)
            try:
                return await within(_TRY * self._timeout, self._post_once(request))
            except Overdue:
                cause = f"no answer in {_TRY * self._timeout:g} s, a quarter of 'env.timeout'"
            except httpx2.HTTPError as error:
                cause = f"{describe(error):.120}"
        raise SparringError(f"{self._url} failed: {cause}")

    async def _post_once(self, request: object) -> bytes:
        async with self._http.stream("POST", self._url, json=request) as response:
            body = bytearray()
            async for chunk in response.raise_for_status().aiter_bytes():
                body += chunk
                if len(body) > _MAX_REPLY_BYTES:
                    raise SparringError(f"{self._url} answered with over 16 MB")
            return bytes(body)
