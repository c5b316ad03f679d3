"""A retriever behind Search-R1's `/retrieve` protocol."""

import asyncio

import httpx2

from sparring.envs.search.corpus import Document, document_in
from sparring.envs.search.index import Retriever
from sparring.errors import InputError, SparringError, describe
from sparring.jsontext import parse_json

_PAUSES = (0.25, 1.0)  # seconds before each further try
_MAX_REPLY_BYTES = 2**24


class RemoteRetriever(Retriever):
    """Raises where the server fails, so that the episode is left out of training."""

    def __init__(self, url: str) -> None:
        url = url.rstrip("/")
        self._url = url if url.endswith("/retrieve") else f"{url}/retrieve"
        self._http = httpx2.AsyncClient(timeout=None)  # the session sets the limit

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
        pauses = iter(_PAUSES)
        while True:
            try:
                async with self._http.stream("POST", self._url, json=request) as response:
                    body = bytearray()
                    async for chunk in response.raise_for_status().aiter_bytes():
                        body += chunk
                        if len(body) > _MAX_REPLY_BYTES:
                            raise SparringError(f"{self._url} answered with over 16 MB")
                    return bytes(body)
            except httpx2.HTTPError as error:
                if (pause := next(pauses, None)) is None:
                    raise SparringError(f"{self._url} failed: {describe(error):.120}") from None
            await asyncio.sleep(pause)
