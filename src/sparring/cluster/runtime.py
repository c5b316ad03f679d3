"""Starts or joins Ray, and puts processes on it."""

import logging
import os
import signal
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import ray
from ray._private import ray_constants

from sparring.cluster.faults import Lost
from sparring.cluster.process import Process, Receipt
from sparring.cluster.settings import ClusterSettings
from sparring.errors import InputError, SparringError, describe

_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_ON_THIS_MACHINE = {
    # Despite its name, this is what keeps Ray's servers on loopback, on any system.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "GLOO_SOCKET_IFNAME": _LOOPBACK,
    "NCCL_SOCKET_IFNAME": _LOOPBACK,
}


class Call:
    """A call that a process has been given."""

    def __init__(self, actor: "Actor", result: Any, receipt: Any) -> None:
        self._actor, self._result = actor, result
        self._is_booked = False
        # A signal's exception would not pass through Ray's own waiting unchanged.
        self.future: Future[Receipt] = receipt.future()

    def finish(self) -> None:
        """Wait, and raise Lost or whatever the method raised."""
        try:
            receipt = self.future.result()
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, SparringError):
                raise error.cause from None
            raise
        except ray.exceptions.RayError as error:
            raise Lost(f"{self._actor.name} was lost ({type(error).__name__})") from None
        if not self._is_booked:
            self._is_booked = True
            self._actor.runtime.account(self._actor.name, receipt)

    def result(self) -> Any:
        """What the method returned."""
        self.finish()
        return self._result.future().result()

    def later(self) -> Callable[[], Any]:
        """What fetches the result in any process, without its passing through this one."""
        return partial(ray.get, self._result)


class Actor:
    """A process. It takes calls in order."""

    def __init__(self, runtime: "Runtime", name: str, body: type[Process], *, gpu: bool) -> None:
        self.name, self.runtime = name, runtime
        self.host = ""
        # Without a GPU of its own, a process gains from having a node's cores to itself.
        strategy = "DEFAULT" if gpu else "SPREAD"
        options = {"num_cpus": 1, "num_gpus": int(gpu), "scheduling_strategy": strategy}
        self._handle = ray.remote(body).options(**options).remote()

    def ask(self, method: str, *arguments: Any) -> Call:
        """Start one of its body's methods."""
        return Call(self, *self._handle.call.options(num_returns=2).remote(method, *arguments))

    def kill(self) -> None:
        """End it at once."""
        ray.kill(self._handle)


class Runtime:
    """A connection to Ray, for one run."""

    def __init__(
        self, settings: ClusterSettings, run: Path, device: str, note: Callable[[str], None]
    ) -> None:
        self.settings, self._run, self._note = settings, run.absolute(), note
        has_gpus = ray.cluster_resources().get("GPU", 0) > 0
        self.device = "cuda" if device == "cuda" or (device == "auto" and has_gpus) else "cpu"
        self.tokens_computed = 0
        self.peak_memory_mb: dict[str, int] = {}  # by process
        self._books = threading.Lock()  # learners and workers may answer at once

    def settle(self, actors: Sequence[Actor], peers: Sequence[Actor]) -> None:
        """Wait for new processes, and give each its share of the cores that it has with `peers`."""
        calls = [actor.ask("locate", self._run, version("sparring")) for actor in actors]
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

    def account(self, name: str, receipt: Receipt) -> None:
        """Book what a call cost, and pass its notes on."""
        with self._books:
            self.tokens_computed += receipt.tokens_computed
            self.peak_memory_mb[name] = receipt.peak_memory_mb
        for note in receipt.notes:
            self._note(f"{name.capitalize()}: {note}")


def shared(value: Any) -> Callable[[], Any]:
    """What fetches a value that is sent to each node once."""
    return partial(ray.get, ray.put(value))


def is_connected() -> bool:
    """Whether the program has started Ray itself."""
    return bool(ray.is_initialized())


@contextmanager
def connected(settings: ClusterSettings, cargo: Path | None = None) -> Iterator[None]:
    """Start Ray on loopback, or join the cluster at the address and send it the folder `cargo`."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # Ray takes this signal over
            stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        options: dict[str, Any] = {"address": settings.address or "local"}
        if settings.address is None:
            stack.enter_context(_on_loopback())
            # Workers and learners take turns, so there may be more of them than cores.
            cpus = max(os.cpu_count() or 1, settings.workers + settings.learners)
            options |= {"num_cpus": cpus, "include_dashboard": False}
        elif cargo:
            options["runtime_env"] = {"working_dir": str(cargo)}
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
def _on_loopback() -> Iterator[None]:
    before = {name: os.environ.get(name) for name in _ON_THIS_MACHINE}
    read_at_import = ray_constants.ENABLE_RAY_CLUSTER
    os.environ.update(_ON_THIS_MACHINE)
    ray_constants.ENABLE_RAY_CLUSTER = False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = read_at_import
        for name, value in before.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})
