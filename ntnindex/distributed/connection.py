"""A version-checked connection to a Dask scheduler, with Dask's errors translated."""

import pickle
import pkgutil
import time
import uuid
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from typing import Any

import ntnindex
from ntnindex._extras import import_extra
from ntnindex.distributed import tasks
from ntnindex.errors import ClusterError, Error, InputError

CONNECT_TIMEOUT = 5  # seconds
WORKER_TIMEOUT = 15  # seconds that a cluster may have no worker, as while its only one restarts


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except (Exception, CancelledError) as error:  # from Dask, its sockets, or a worker
        raise ClusterError(f"the cluster failed: {type(error).__name__}: {error}") from error


class Connection:
    def __init__(self, client: Any) -> None:
        self._client = client
        # A standard library call, which also runs where ntnindex is not installed.
        get_version = partial(pkgutil.resolve_name, "ntnindex:__version__")
        with _translate_errors():
            self.get_thread_counts()
            try:
                versions = {"the scheduler": client.run_on_scheduler(get_version)}
            except ImportError as error:
                versions = {"the scheduler": error}
        for worker, version in self.run_on_workers(get_version).items():
            versions[f"the worker {worker}"] = version
        for process, version in versions.items():
            tasks.check_version(process, version, ntnindex.__version__)

    def get_thread_counts(self) -> dict[str, int]:
        """Return each worker's number of threads, after waiting for at least one worker."""
        deadline = time.monotonic() + WORKER_TIMEOUT
        with _translate_errors():
            while not (thread_counts := self._client.nthreads()):
                if time.monotonic() > deadline:
                    address = self._client.scheduler.address
                    raise ClusterError(f"the cluster has no workers; run: dask worker {address}")
                time.sleep(0.1)
        return dict(sorted(thread_counts.items()))

    def run_on_workers(self, function: Callable[[], object]) -> dict[str, Any]:
        """Return each worker's result or exception. One that has just died is left out."""
        with _translate_errors():
            results = self._client.run(function, on_error="return")
        return {name: result for name, result in results.items() if not isinstance(result, OSError)}

    def submit(self, task: Callable[..., object], *arguments: Any, worker: str = "") -> Any:
        """If the worker dies, Dask runs the task on another."""
        # Dask would search the arguments for its own tasks, and leave their arrays unaligned.
        call = partial(tasks.run_task, ntnindex.__version__, pickle.dumps((task, arguments)))
        placement = {"workers": [worker], "allow_other_workers": True} if worker else {}
        with _translate_errors(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # a batch of queries
            return self._client.submit(call, key=f"{task.__name__}-{uuid.uuid4().hex}", **placement)

    def wait_for_result(self, future: Any) -> Any:
        with _translate_errors():
            while True:
                try:
                    return future.result(timeout=1)
                except TimeoutError:
                    if future.status == "error":
                        raise
                    self.get_thread_counts()  # raises if no worker is left


@contextmanager
def connect(scheduler: Any) -> Iterator[Connection]:
    """Connect to an address, or use a `Client`, which is left open."""
    distributed = import_extra("distributed", "dask")
    if isinstance(scheduler, distributed.Client):
        yield Connection(scheduler)
        return
    if not isinstance(scheduler, str) or not scheduler.strip():
        raise InputError(f"expected an address such as tcp://host:8786, got {scheduler!r:.60}")
    try:
        client = distributed.Client(
            scheduler.strip(), timeout=CONNECT_TIMEOUT, set_as_default=False
        )
    except Exception as error:  # each protocol has its own
        raise ClusterError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from error
    try:
        yield Connection(client)
    finally:
        client.close()
