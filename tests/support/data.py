"""Published data, which is kept beside the project and not in it."""

from pathlib import Path

import pytest


def published(name):
    if not (path := Path(__file__).parents[3] / "shared/data" / name).exists():
        pytest.skip(f"the published {name} is not beside this clone")
    return path
