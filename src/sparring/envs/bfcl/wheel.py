"""Reads the `bfcl-eval` wheel in place: installing it would pin numpy and many clients."""

import builtins
import hashlib
import json
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from functools import cache
from io import BytesIO
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from platformdirs import user_cache_path

from sparring.errors import SparringError

VERSION = "2026.3.23"
_NAME = f"bfcl_eval-{VERSION}-py3-none-any.whl"
_SHA256 = "3bb6dfa5f0c68ad403c9ec50b00db2bb3b4cc9b38ab1ff33f48fe30d853d3a0a"
_DOWNLOAD_SECONDS = 300


def wheel_path() -> Path:
    """The cached wheel, downloaded if need be."""
    path = user_cache_path("sparring") / f"bfcl-{VERSION}" / _NAME
    if not path.exists():
        _download(path)
    return path


def read(name: str) -> bytes:
    return _opened(wheel_path()).read(f"bfcl_eval/{name}")


def read_lines(name: str) -> list[dict[str, Any]]:
    """Read a data file, which is JSON Lines despite its `.json` name."""
    return [json.loads(line) for line in read(f"data/{name}.json").splitlines() if line.strip()]


def run_module(path: str, load: Callable[[str], ModuleType]) -> ModuleType:
    """Execute one of the wheel's modules afresh. `load` supplies its `bfcl_eval` imports."""

    def import_(wanted: str, *details: Any) -> ModuleType:
        if wanted.startswith("bfcl_eval."):
            return load(wanted.removeprefix("bfcl_eval.").replace(".", "/"))
        return __import__(wanted, *details)

    module = ModuleType(path.rpartition("/")[2])
    vars(module)["__builtins__"] = vars(builtins) | {"__import__": import_}
    exec(_compiled(path), vars(module))
    return module


@cache
def _compiled(path: str) -> CodeType:
    return compile(read(f"{path}.py"), f"bfcl_eval/{path}.py", "exec")


@cache
def _opened(path: Path) -> zipfile.ZipFile:
    data = path.read_bytes()
    if hashlib.sha256(data).hexdigest() != _SHA256:  # its code is about to run
        raise SparringError(f"{path} is not the published wheel. Delete it, and try again.")
    return zipfile.ZipFile(BytesIO(data))


def _download(path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            wanted = Path(folder, "wanted.txt")
            wanted.write_text(f"bfcl-eval=={VERSION} --hash=sha256:{_SHA256}\n", encoding="utf-8")
            pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:"]
            subprocess.run(
                [*pip, "--requirement", wanted, "--dest", folder],
                check=True,
                capture_output=True,  # an index's address may hold a password
                timeout=_DOWNLOAD_SECONDS,
            )
            Path(folder, _NAME).replace(path)
    except (OSError, subprocess.SubprocessError):
        raise SparringError(
            "pip could not download BFCL's tasks. To see why, or to fetch them elsewhere, run: "
            f'pip download --no-deps bfcl-eval=={VERSION} --dest "{path.parent}"'
        ) from None
