"""Generated files, kept in the user's cache."""

import hashlib
import tempfile
from pathlib import Path

from platformdirs import user_cache_path


def cache_path(folder: str, name: str) -> Path:
    return user_cache_path("sparring") / folder / name


def write_cached(path: Path, text: str) -> None:
    """Write the file atomically, since another process may be writing it too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as partial:
        partial.write(text.encode())
    Path(partial.name).replace(path)


def cached_file(folder: str, name: str, text: str) -> Path:
    """Cache JSON Lines text under a name with its digest, so that it is never stale."""
    path = cache_path(folder, f"{name}-{hashlib.sha256(text.encode()).hexdigest()[:12]}.jsonl")
    if not path.exists():
        write_cached(path, text)
    return path
