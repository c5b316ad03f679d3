"""URLs and keys. A run stores its settings, so they name secrets and never hold them."""

import os
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator

from sparring.errors import InputError


def is_url(text: str) -> bool:
    """Whether the text is meant as a web address."""
    return text.lower().startswith(("http://", "https://"))


def plain_url(url: str) -> str:
    """Return the URL, or raise ValueError, without quoting it, if it could hold a secret."""
    parts = urlsplit(url)
    if not is_url(url) or not parts.hostname:
        raise ValueError("give a URL that starts with http:// or https://.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("give a URL without a password or query, and the key by 'api_key_env'.")
    return url


def _variable_name(name: str) -> str:
    if not (name.isidentifier() and name.isupper()):
        raise ValueError("give the name of an environment variable, in capitals, not its value.")
    return name


def secret(variable: str) -> str:
    """The value of an environment variable that a setting names."""
    if not (value := os.environ.get(variable, "").strip()):
        raise InputError(f"the settings name the environment variable {variable}. Set it.")
    return value


def without(key: str | None, text: str) -> str:
    """The text with a key blanked, since servers quote them in errors."""
    return text.replace(key, "[key]") if key else text


Url = Annotated[str, AfterValidator(plain_url)]
VariableName = Annotated[str, AfterValidator(_variable_name)]
