"""The `openapi` environment: each operation of a REST API is a tool."""

import asyncio
from collections.abc import Sequence
from http.cookiejar import CookieJar, DefaultCookiePolicy
from pathlib import Path
from urllib.parse import quote

import httpx2

from sparring.addresses import secret, without
from sparring.envs.declared import argument_fault
from sparring.envs.env import Env, SharedFactory
from sparring.envs.openapi_request import credential, request_for
from sparring.envs.openapi_spec import read_spec
from sparring.envs.settings import EnvSettings
from sparring.errors import InputError, SparringError
from sparring.remote.rate_limits import RATE_LIMIT_SECONDS, RateLimitedClient
from sparring.types import Call, Fault, Result, Task, Tool

MAX_RESULT_BYTES = 2**20
_NOT_THE_AGENTS_FAULT = (401, 407, 429, 502, 503, 504)


class RestApi(SharedFactory):
    """A factory whose episodes share the API's operations and one HTTP client."""

    def __init__(self, settings: EnvSettings) -> None:
        if settings.tools is None or (settings.url is None and settings.results != "replay"):
            raise InputError("'env.kind' is 'openapi'. Set 'env.tools' to the file, and 'env.url'.")
        self.operations = read_spec(Path(settings.tools)).operations
        self._url = (settings.url or "").rstrip("/")
        self._key = secret(settings.api_key_env) if settings.api_key_env else None
        self._timeout = settings.timeout
        self.least_timeout = 2 * settings.timeout + RATE_LIMIT_SECONDS
        no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=[]))  # each episode has its own
        self._http = RateLimitedClient(
            RATE_LIMIT_SECONDS, timeout=settings.timeout, cookies=no_cookies
        )

    def __call__(self, task: Task) -> Env:
        return _RestEnv(task, self)

    async def send(self, call: Call, cookies: dict[str, str]) -> Result:
        """Send a call. A server's failure raises, which leaves the episode out of training."""
        operation = self.operations[call.name]
        if fault := argument_fault(operation.tool, call):
            return fault
        try:
            path, options = request_for(operation, call, self._key, cookies)
        except ValueError as error:
            return Result.error(Fault.BAD_ARGUMENTS, str(error))
        body = bytearray()
        try:
            async with (
                self._http.stream(operation.method, self._url + path, **options) as response,
                asyncio.timeout(self._timeout),
            ):
                async for chunk in response.aiter_bytes():
                    body += chunk
                    if len(body) > MAX_RESULT_BYTES:
                        return Result.error(Fault.TOOL_ERROR, "the result is over 1 MB.")
        except (httpx2.ReadTimeout, TimeoutError):
            return Result.error(Fault.TIMEOUT, f"no result within {self._timeout:g} seconds.")
        cookies |= {cookie.name: cookie.value or "" for cookie in response.cookies.jar}
        text = body.decode(response.encoding or "utf-8", "replace")
        if key := self._key:
            for spelling in (key, quote(key, safe=""), credential(operation.key, key).split()[-1]):
                text = without(spelling, text)
        if response.status_code in _NOT_THE_AGENTS_FAULT:
            raise SparringError(f"the API answered {response.status_code} {text:.200}")
        if response.is_success:
            return Result(text or "ok")
        fault_kind = Fault.BAD_ARGUMENTS if response.status_code in (400, 422) else Fault.TOOL_ERROR
        return Result.error(fault_kind, f"{response.status_code} {text}".strip())

    async def close(self) -> None:
        await self._http.aclose()


class _RestEnv(Env):
    replayable = True

    def __init__(self, task: Task, api: RestApi) -> None:
        super().__init__(task)
        self._api = api
        self._cookies: dict[str, str] = {}

    async def start(self) -> Sequence[Tool]:
        operations = self._api.operations.values()
        self.writes = frozenset(o.tool.name for o in operations if o.writes)
        return [operation.tool for operation in operations]

    async def call(self, call: Call) -> Result:
        return await self._api.send(call, self._cookies)
