"""How to reach a model that someone else serves."""

from pydantic import Field

from sparring.addresses import Url, VariableName
from sparring.validation import Checked


class Access(Checked):
    """How a `model` that is a URL is reached."""

    model: str | None = None
    """The name, where a server has several models."""
    api_key_env: VariableName | None = None
    """The variable that holds the key. Without it, no key is sent."""
    max_tokens: int = Field(default=1024, ge=1)
    """For each reply."""
    timeout: float = Field(default=120.0, gt=0)
    """Seconds for each request."""
    retries: int = Field(default=3, ge=0)
    """With backoff, after rate limits and server errors."""
    concurrency: int = Field(default=8, ge=1)
    """Requests at once."""


class Endpoint(Access):
    """A helper model, with its address."""

    url: Url
    """An OpenAI-compatible server."""
    temperature: float = Field(default=0.0, ge=0)
