"""Generated files, kept in the user's cache."""

import hashlib
import tempfile
from pathlib import Path

from platformdirs import user_cache_path


def cached_file(folder: str, name: str, text: str) -> Path:
    """A JSON Lines file with this text. Its name holds the text's digest, so it is never stale."""
    data = text.encode()
    digest = hashlib.sha256(data).hexdigest()[:12]
    path = user_cache_path("sparring") / folder / f"{name}-{digest}.jsonl"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as partial:
            partial.write(data)
        Path(partial.name).replace(path)
    return path
