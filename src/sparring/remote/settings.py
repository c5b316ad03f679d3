"""How to reach a model that someone else serves."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import model_validator

from sparring.addresses import Url, VariableName, is_url
from sparring.settings import RESUMABLE, Resolved, Settings, resolve_model, setting


class Access(Settings):
    """How a `model` that is a URL is reached."""

    model: str | None = None
    """The model's name, where a server has several."""
    api_key_env: VariableName | None = setting(None, RESUMABLE)
    """The environment variable that holds the key."""
    max_tokens: int | None = setting(None, RESUMABLE, ge=1)
    """The longest reply; by default the server's limit."""
    temperature: float | None = setting(None, RESUMABLE, ge=0)
    """By default the server's own, which reasoning models require."""
    timeout: float = setting(120.0, RESUMABLE, gt=0)
    """Seconds for each request."""
    retries: int = setting(3, RESUMABLE, ge=0)
    """Retries after a failure. Unless 0, rate limits get five minutes."""
    concurrency: int = setting(8, RESUMABLE, ge=1)
    """Requests at once."""


class Endpoint(Access):
    """A helper model, with its address."""

    url: Url = setting(..., RESUMABLE)
    """An OpenAI-compatible server."""


def _resolve_local(name: str, folder: Path, table: dict[str, Any]) -> str:
    return name if "url" in table else resolve_model(name, folder)


class Helper(Access):
    """A helper model on a server, or a local one."""

    model: Annotated[str | None, Resolved(_resolve_local)] = None
    url: Url | None = setting(None, RESUMABLE)
    """An OpenAI-compatible server. Without one, `model` is a hub id or a folder."""

    @property
    def endpoint(self) -> Endpoint:
        """How to reach its server."""
        return Endpoint(**self.model_dump(include={*Endpoint.model_fields}))

    @model_validator(mode="after")
    def _require_a_model(self) -> Self:
        if not self.url and not self.model:
            raise ValueError("give a 'url', or a local 'model'.")
        if is_url(self.model or ""):
            raise ValueError("give a server's address as 'url', not as 'model'.")
        return self
