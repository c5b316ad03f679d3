"""Starts or joins Ray, and puts processes on it."""

import logging
import os
import signal
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import ray
import torch
from ray._private import ray_constants

from sparring.cluster.process import Process, Usage
from sparring.config.cluster import ClusterSettings
from sparring.errors import InputError, LearnerLost, Lost, SparringError, describe

_JOB_SETTINGS = "RAY_JOB_CONFIG_JSON_ENV_VAR"
_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_ON_THIS_MACHINE = {
    # Despite its name, this is what keeps Ray's servers on loopback, on any system.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "GLOO_SOCKET_IFNAME": _LOOPBACK,
    "NCCL_SOCKET_IFNAME": _LOOPBACK,
}


class Call:
    """A method call that is running on an actor."""

    def __init__(self, actor: "Actor", result: Any, usage: Any) -> None:
        self._actor, self._result = actor, result
        self._is_counted = False
        # A signal's exception would not pass through Ray's own waiting unchanged.
        self.future: Future[Usage] = usage.future()

    def finish(self) -> None:
        """Wait, and raise Lost or whatever the method raised."""
        try:
            usage = self.future.result()
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, SparringError):
                raise error.cause from error
            if isinstance(error.cause, ray.exceptions.ObjectLostError):
                raise LearnerLost("the node with the latest weights was lost") from None
            cause = f"{describe(error.cause):.500}"
            raise SparringError(f"{self._actor.name} failed ({cause}).") from error
        except ray.exceptions.RayError as error:
            raise self._lost(error) from None
        if not self._is_counted:
            self._is_counted = True
            self._actor.runtime.account(self._actor.name, usage)

    def result(self) -> Any:
        self.finish()
        try:
            return self._result.future().result()
        except ray.exceptions.RayError as error:  # a large result stays on its node until now
            raise self._lost(error) from None

    def later(self) -> Callable[[], Any]:
        """A function that fetches the result in any process, without its passing through here."""
        return partial(ray.get, self._result)

    def _lost(self, error: Exception) -> Lost:
        # Ray says why it died, around indented lines of ids.
        lines = [line for line in str(error).split("\n") if not line.startswith("\t")]
        cause = f"{type(error).__name__}: {' '.join(lines):.500}"
        return self._actor.lost_error(f"{self._actor.name} was lost ({cause})")


class Actor:
    """A Ray actor that runs a `Process`. It takes calls in order."""

    def __init__(self, runtime: "Runtime", name: str, body: type[Process], *, gpu: bool) -> None:
        self.name, self.runtime, self.lost_error = name, runtime, body.lost_error
        self.host = ""
        # Without a GPU of its own, a process gains from having a node's cores to itself.
        strategy = "DEFAULT" if gpu else "SPREAD"
        options = {"num_cpus": 1, "num_gpus": int(gpu), "scheduling_strategy": strategy}
        self._handle = ray.remote(body).options(**options).remote()

    def ask(self, method: str, *arguments: Any) -> Call:
        """Start one of the process's methods."""
        return Call(self, *self._handle.call.options(num_returns=2).remote(method, *arguments))

    def kill(self) -> None:
        ray.kill(self._handle)


class Runtime:
    """A connection to Ray, for one run."""

    def __init__(
        self, settings: ClusterSettings, run: Path, device: str, note: Callable[[str], None]
    ) -> None:
        self.settings, self.run, self._note = settings, run.absolute(), note
        has_gpus = ray.cluster_resources().get("GPU", 0) > 0
        has_gpus &= bool(settings.address) or torch.cuda.is_available()
        if device == "auto" and settings.address and not has_gpus:
            note("Ray has no GPU, so the CPUs train. To wait for GPUs, set engine.device=cuda.")
        self.device = "cuda" if device == "cuda" or (device == "auto" and has_gpus) else "cpu"
        self.tokens_computed = 0
        self.peak_memory_mb: dict[str, int] = {}  # by process
        self._lock = threading.Lock()  # learners and workers may answer at once

    def settle(self, actors: Sequence[Actor], peers: Sequence[Actor]) -> None:
        """Wait for new processes, and give each its share of the cores that it has with `peers`."""
        calls = [actor.ask("locate", self.run, version("sparring")) for actor in actors]
        if wait([call.future for call in calls], self.settings.timeout).not_done:
            gpus = f" and {self.settings.gpus} GPUs" if self.device == "cuda" else ""
            raise SparringError(
                f"Ray found no room within {self.settings.timeout:g} seconds. The run needs "
                f"{self.settings.workers + self.settings.learners} CPUs{gpus}. Add nodes, lower "
                "'cluster.workers' or 'cluster.learners', or raise 'cluster.timeout'."
            )
        cores = {}
        for actor, call in zip(actors, calls, strict=True):
            actor.host, cores[actor] = call.result()
        sharing = Counter(peer.host for peer in peers)
        for actor in actors:
            turns = 2 if self.settings.staleness else 1  # otherwise the two kinds take turns
            actor.ask("use_threads", max(1, cores[actor] // sharing[actor.host] // turns))

    def account(self, name: str, usage: Usage) -> None:
        """Add up what a call cost, and pass its notes on."""
        with self._lock:
            self.tokens_computed += usage.tokens_computed
            self.peak_memory_mb[name] = usage.peak_memory_mb
        for note in usage.notes:
            self._note(f"{name.capitalize()}: {note}")


def shared(value: Any) -> Callable[[], Any]:
    """Put a value in Ray's object store, and return a function that fetches it."""
    return partial(ray.get, ray.put(value))


def is_connected() -> bool:
    """Whether the program has started Ray itself."""
    return bool(ray.is_initialized())


def takes_bundle() -> bool:
    """Whether files can still be sent: not once the program or its Ray job has sent its own."""
    return not is_connected() and '"working_dir"' not in os.environ.get(_JOB_SETTINGS, "")


@contextmanager
def connected(settings: ClusterSettings, bundle: Path | None = None) -> Iterator[None]:
    """Start Ray on loopback, or join the cluster at the address and send it the folder `bundle`."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # Ray takes this signal over
            stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        options: dict[str, Any] = {"address": settings.address or "local"}
        # Under `uv run`, Ray would send the whole working directory, with its runs.
        stack.enter_context(_set(vars(ray_constants), {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": False}))
        if settings.address is None:
            stack.enter_context(_set(os.environ, _ON_THIS_MACHINE))
            # Ray read that variable when it was imported.
            stack.enter_context(_set(vars(ray_constants), {"ENABLE_RAY_CLUSTER": False}))
            # Workers and learners take turns, so there may be more of them than cores.
            cpus = max(os.cpu_count() or 1, settings.workers + settings.learners)
            options |= {"num_cpus": cpus, "include_dashboard": False}
        elif bundle:
            options["runtime_env"] = {"working_dir": str(bundle)}
        stack.callback(ray.shutdown)
        try:
            ray.init(logging_level=logging.ERROR, log_to_driver=False, **options)
        except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
            raise InputError(
                f"cannot use Ray at '{options['address']}' ({describe(error):.200}). Check "
                "'cluster.address', and that this machine is one of that cluster's nodes."
            ) from None
        yield


@contextmanager
def _set(table: MutableMapping[str, Any], changes: Mapping[str, Any]) -> Iterator[None]:
    before = {name: table[name] for name in changes if name in table}
    table.update(changes)
    try:
        yield
    finally:
        for name in changes:
            del table[name]
        table.update(before)
