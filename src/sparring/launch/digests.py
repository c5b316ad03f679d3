"""Holds a resumed run to the tools and the documents that it began with."""

import ast
import hashlib
import inspect
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from sparring.envs.settings import EnvSettings
from sparring.envs.toolbox import ToolSource
from sparring.errors import InputError
from sparring.prepare.setup import Setup
from sparring.runs.files import read_json, write_json
from sparring.runs.folder import RunFolder
from sparring.usercode import split_reference

_SCRIPTS = (".py", ".js", ".mjs", ".ts", ".sh")


def record_digests(run: RunFolder, setup: Setup, tools: ToolSource | None) -> None:
    """Store them, unless they differ from those that the run's checkpoints were trained on."""
    env = setup.config.env
    code = _sources_of(tools) if tools else map(_meaning, _with_neighbours(_code_files(env)))
    now = {
        "tools' code": _digest(code),
        "tools' descriptions": _digest(json.dumps(t.model_dump()) for t in setup.tools),
        "corpus": _digest(map(_hash, setup.provider.corpus_files())),
    }
    if run.checkpoints.last() and run.digest_file.exists():
        before = read_json(run.digest_file)
        if changed := [name for name in now if before[name] != now[name]]:
            raise InputError(
                f"the run in {run.path} began before a change in its {changed[0]}. To train on "
                "from it, set 'model' to it and choose another --out. If the change only mends a "
                f"fault, delete {run.digest_file} and resume."
            )
    write_json(run.digest_file, now)


def _code_files(env: EnvSettings) -> Iterator[Path]:
    for source, _ in map(split_reference, filter(None, [env.tools, env.agent, env.kind])):
        module = sys.modules.get(source) if source != env.kind else None
        if (path := Path(getattr(module, "__file__", None) or source)).suffix and path.is_file():
            yield path
    for word in env.command or []:
        if word.endswith(_SCRIPTS) and (path := Path(env.directory or ".", word)).is_file():
            yield path


def _with_neighbours(files: Iterable[Path]) -> list[Path]:
    """And the files beside them that they import."""
    found = list(files)
    for path in found:
        for node in ast.walk(ast.parse(path.read_bytes() if path.suffix == ".py" else b"")):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            names += [node.module or ""] if isinstance(node, ast.ImportFrom) else []
            beside = (path.parent / f"{name.replace('.', '/')}.py" for name in names)
            found += [one for one in beside if one.is_file() and one not in found]
    return found


def _sources_of(tools: ToolSource) -> Iterator[str]:
    for part in tools if isinstance(tools, Sequence) else [tools]:
        with suppress(OSError, TypeError):  # as for code typed at a prompt
            yield inspect.getsource(part)


def _meaning(path: Path) -> str:
    """Comments and layout change nothing."""
    return ast.unparse(ast.parse(path.read_bytes())) if path.suffix == ".py" else _hash(path)


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _digest(texts: Iterable[str]) -> str:
    return hashlib.sha256(json.dumps(sorted(texts)).encode()).hexdigest()
