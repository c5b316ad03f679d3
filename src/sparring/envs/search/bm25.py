"""bm25s, imported so that it leaves the GPU alone."""

import importlib
import sys
from typing import Any


def import_bm25s() -> Any:
    """On import it starts JAX, if installed, which then takes three quarters of a GPU's memory."""
    modules: dict[str, Any] = sys.modules
    own, modules["jax.lax"] = modules.get("jax.lax"), None  # None makes the import fail
    try:
        return importlib.import_module("bm25s")
    finally:
        del modules["jax.lax"]
        if own:
            modules["jax.lax"] = own
