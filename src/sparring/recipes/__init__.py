"""Ready-made configurations, shipped with their data."""

import os
from pathlib import Path

from sparring.errors import InputError, suggest
from sparring.runs.folder import RunFolder


def recipe_files() -> dict[str, Path]:
    """Each recipe's file by name, the demo first. Its first line is a comment that describes it."""
    paths = Path(__file__).parent.glob("*.toml")
    return {path.stem: path for path in sorted(paths, key=lambda path: (path.stem != "demo", path))}


def config_file(source: str | os.PathLike[str]) -> Path:
    """The file that a run, a path or a recipe's name stands for."""
    path, recipes = Path(source), recipe_files()
    if RunFolder(path).exists:
        return RunFolder(path).config_file
    if path.is_file() or path.suffix:
        return path
    if str(source) in recipes:
        return recipes[str(source)]
    raise InputError(
        f"'{source}' is not a recipe, a TOML file or a run. {suggest(str(source), recipes)}"
    )
