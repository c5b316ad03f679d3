"""The `openapi` environment: each operation of a REST API is a tool."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx2

from sparring.addresses import secret, without
from sparring.envs.declared import argument_fault
from sparring.envs.env import Env, SharedFactory
from sparring.envs.openapi_spec import WHOLE_BODY, Operation, read_spec
from sparring.envs.settings import EnvSettings
from sparring.errors import InputError, SparringError
from sparring.types import Call, Fault, Result, Task, Tool

MAX_RESULT_BYTES = 2**20
_NOT_THE_AGENTS_FAULT = (401, 407, 429, 502, 503, 504)


class RestApi(SharedFactory):
    """The operations, and one pool of connections for all episodes."""

    def __init__(self, settings: EnvSettings) -> None:
        if settings.tools is None or (settings.url is None and settings.results != "replay"):
            raise InputError("'env.kind' is 'openapi'. Set 'env.tools' to the file, and 'env.url'.")
        self.operations = read_spec(Path(settings.tools)).operations
        self._url = (settings.url or "").rstrip("/")
        self._key = secret(settings.api_key_env) if settings.api_key_env else None
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        self._http = httpx2.AsyncClient(headers=headers, timeout=None)  # the session sets the limit

    def __call__(self, task: Task) -> Env:
        return _RestEnv(task, self)

    async def send(self, call: Call) -> Result:
        """Raises where the server is at fault, so that the episode is left out of training."""
        operation = self.operations[call.name]
        if fault := argument_fault(operation.tool, call):
            return fault
        try:
            path, options = _request(operation, call)
        except ValueError as error:
            return Result.error(Fault.BAD_ARGUMENTS, str(error))
        body = bytearray()
        async with self._http.stream(operation.method, self._url + path, **options) as response:
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > MAX_RESULT_BYTES:
                    return Result.error(Fault.TOOL_ERROR, "the result is over 1 MB.")
        text = without(self._key, body.decode(response.encoding or "utf-8", "replace"))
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

    async def start(self) -> Sequence[Tool]:
        operations = self._api.operations.values()
        self.writes = frozenset(o.tool.name for o in operations if o.writes)
        return [operation.tool for operation in operations]

    async def call(self, call: Call) -> Result:
        return await self._api.send(call)


def _request(operation: Operation, call: Call) -> tuple[str, dict[str, Any]]:
    parts: dict[str, dict[str, Any]] = defaultdict(dict)
    for argument, value in call.arguments.items():
        if argument not in operation.places:
            raise ValueError(f"{argument}: no such argument.")
        part, name = operation.places[argument]
        parts[part][name] = value
    path = operation.path
    for name, value in parts["path"].items():
        if (text := _text(value)) in ("", ".", ".."):  # these would reach another route
            raise ValueError(f"{name}: not a valid id.")
        path = path.replace(f"{{{name}}}", quote(text, safe=""))
    headers = {name: _text(value) for name, value in parts["header"].items()}
    if not all(value.isascii() and value.isprintable() for value in headers.values()):
        raise ValueError("a header takes only printable ASCII.")
    query = {name: value for name, value in parts["query"].items() if value is not None}
    options = {"params": query, "headers": {name: value.strip() for name, value in headers.items()}}
    if operation.body:
        body = parts[WHOLE_BODY].get("body", parts["body"])
        options["json" if operation.body == "json" else "data"] = body
    return path, options


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)
