"""The checks on a request's key, host, content type and size."""

import ipaddress
import secrets
from dataclasses import dataclass
from typing import Any

from fastapi import Request

from sparring.jsontext import parse_json
from sparring.openai_api.protocol import Refusal


def is_loopback(host: str) -> bool:
    """Whether a name or address is this machine's own."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@dataclass(frozen=True)
class Gate:
    """Admits or refuses requests. `local` says that the server listens on loopback only."""

    api_key: str | None
    max_request_bytes: int
    local: bool

    async def admit(self, request: Request) -> None:
        """Refuse a caller without the key, or a web page whose own name now points here."""
        if self.api_key:
            scheme, _, given = request.headers.get("authorization", "").partition(" ")
            right = secrets.compare_digest(given.encode("latin-1"), self.api_key.encode())
            if scheme.lower() != "bearer" or not right:
                raise Refusal(401, "send the API key as a bearer token.", "invalid_api_key")
        elif self.local and not is_loopback(request.url.hostname or ""):
            raise Refusal(403, "without an API key, this server answers only to loopback names.")

    async def read(self, request: Request) -> bytes:
        """The body, which is refused as soon as it is too long."""
        # Web pages may send other types to any address without asking it first.
        if (
            "origin" in request.headers
            and "json" not in request.headers.get("content-type", "").split(";")[0]
        ):
            raise Refusal(415, "send the body as application/json.")
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > self.max_request_bytes:
                raise Refusal(413, f"the request is over {self.max_request_bytes} bytes.")
        return bytes(body)

    async def read_json(self, request: Request) -> Any:
        try:
            return parse_json((await self.read(request)).decode("utf-8-sig"))
        except ValueError as error:
            raise Refusal(400, f"the body is not valid JSON ({error}).") from None
