"""The layout of a run folder, and the lock that keeps it to one writer."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from sparring.errors import InputError
from sparring.runs.checkpoints import Checkpoints
from sparring.runs.files import (
    PARTIAL,
    append_json,
    parse_stamped,
    read_json,
    write_json,
    write_whole,
    writing,
)

_LOCK_FILE = ".sparring-lock"
_CLAIM_FILE = ".sparring-run"
_PRIVATE_FILE = ".sparring-private"  # holds the name of the private folder


class RunFolder:
    """The paths and the state of one run's folder."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config_file = path / "config.toml"
        self.metrics_file = path / "metrics.jsonl"
        self.benchmark_folder = path / "benchmarks"
        self.faults_file = path / "faults.jsonl"
        self.sampler_folder = path / "sampler"  # weights on their way to vLLM
        self.summary_file = path / "summary.json"
        self.tools_file = path / "tools.json"
        self.episode_folder = path / "episodes"
        self.digest_file = path / "digests.json"
        self.report_file = path / "report.html"
        self.panels_file = path / "panels.json"  # those of the user's own methods
        self.checkpoints = Checkpoints(path / "checkpoints")

    @property
    def exists(self) -> bool:
        """Whether a run has started here."""
        return self.config_file.is_file() and self.is_claimed

    @property
    def is_claimed(self) -> bool:
        """Whether a run has taken the folder, even if it has not started yet."""
        return (self.path / _CLAIM_FILE).is_file()

    @property
    def private(self) -> Path:
        """The folder for what cannot be redacted. Each method may have its own folder in it."""
        if not self.has_private:
            return self.path
        return self.path.resolve().with_name(read_json(self.path / _PRIVATE_FILE)["name"])

    @property
    def has_private(self) -> bool:
        """Whether the private folder is apart from the run."""
        return (self.path / _PRIVATE_FILE).exists()

    @property
    def rejected_file(self) -> Path:
        """The file that says why trajectories were rejected. It is private, as it quotes them."""
        return self.private / "rejected.json"

    def keep_private(self) -> None:
        """Put the private folder beside the run, where only its owner can read it."""
        if not self.has_private:
            own = self.path.resolve()
            with writing(own.parent):
                folder = tempfile.mkdtemp(prefix=f"{own.stem}-private-", dir=own.parent)
            write_json(self.path / _PRIVATE_FILE, {"name": Path(folder).name})

    def task_file(self, split: str) -> Path:
        """The run's own copy of a task file."""
        return self.private / "tasks" / f"{split}.jsonl"

    def episode_file(self, name: str) -> Path:
        """Where the episodes of one step or one evaluation go."""
        return self.episode_folder / f"{name}.jsonl.gz"

    def episode_files(self, pattern: str = "*") -> list[Path]:
        return sorted(self.episode_folder.glob(self.episode_file(pattern).name))

    def metrics(self) -> list[dict[str, Any]]:
        """Each step's metrics. A line that is still being written is left out."""
        written = self.metrics_file.read_bytes() if self.metrics_file.exists() else b""
        return [parse_stamped(line, self.metrics_file) for line in written.split(b"\n")[:-1]]

    def summary(self) -> dict[str, Any] | None:
        """The result, unless the run is unfinished or has been taken up again since."""
        summary = read_json(self.summary_file) if self.summary_file.exists() else None
        return summary if summary and summary["steps"] == len(self.metrics()) else None

    def require_exists(self) -> None:
        if not self.exists:
            raise InputError(f"{self.path} is not a run. Name a folder that `sparring train` made.")

    def require_usable(self, *, resume: bool) -> None:
        """Refuse a folder in which training would overwrite something."""
        if self.exists and not resume:
            raise InputError(
                f"{self.path} already holds a run. "
                "Continue it with --resume, or choose another --out."
            )
        foreign = self.path.is_file() or any(p.name != _LOCK_FILE for p in self.path.glob("*"))
        if foreign and not self.is_claimed:
            raise InputError(f"{self.path} is not an empty folder. Choose another --out.")

    @contextmanager
    def locked(self, *, resume: bool) -> Iterator[None]:
        """Hold the lock that makes this the only writer. It is dropped if the process dies."""
        lock = FileLock(self.path / _LOCK_FILE)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=0)
        except Timeout:
            raise InputError(
                f"another process is training in {self.path}. Stop it, or choose another --out."
            ) from None
        except OSError as error:
            raise InputError(f"cannot use {self.path} ({error}). Choose another --out.") from None
        try:
            self.require_usable(resume=resume)
            (self.path / _CLAIM_FILE).touch()
            yield
        finally:
            lock.release()

    def append_metrics(self, metrics: dict[str, Any]) -> None:
        append_json(self.metrics_file, metrics)

    def rewind(self, step: int) -> None:
        """Drop what was recorded after the checkpoint of `step`; it is about to be redone."""
        written = self.metrics_file.read_bytes() if self.metrics_file.exists() else b""
        lines = written.splitlines(keepends=True)[:step]
        for line in lines:
            parse_stamped(line, self.metrics_file)
        write_whole(self.metrics_file, b"".join(lines))
        for path in self.episode_folder.glob("*"):
            _, found, number = path.name.partition(".")[0].rpartition("step-")
            if path.suffix == PARTIAL or (found and number.isdigit() and int(number) > step):
                path.unlink()
