"""Ready-made configurations, shipped with their data."""

from pathlib import Path


def recipe_files() -> dict[str, Path]:
    """Each recipe's file by name. Its first line is a comment that describes it."""
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}
