"""How to reach a model that someone else serves."""

from sparring.addresses import Url, VariableName
from sparring.settings import RESUMABLE, Settings, setting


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
