"""How to reach a model that someone else serves."""

from pydantic import Field

from sparring.addresses import Url, VariableName
from sparring.validation import Checked


class Access(Checked):
    """The `[remote]` table, for a `model` that is a URL."""

    model: str | None = None  # needed only where the server has several
    api_key_env: VariableName | None = None
    max_tokens: int = Field(default=1024, ge=1)
    timeout: float = Field(default=120.0, gt=0)
    retries: int = Field(default=3, ge=0)
    concurrency: int = Field(default=8, ge=1)


class Endpoint(Access):
    """A helper model, with its address."""

    url: Url
    temperature: float = Field(default=0.0, ge=0)
