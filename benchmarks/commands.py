"""Runs commands as subprocesses, and Dask clusters on loopback. Tests use this too."""

import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from distributed import Client

NTNINDEX_COMMAND = [sys.executable, "-m", "ntnindex"]
PEER_COMMAND = [sys.executable, "-m", "benchmarks.peers.pipeline"]


class ResourceUsage(NamedTuple):
    seconds: float
    peak_megabytes: float  # of resident memory, excluding mapped files, sampled every 10 ms


def run_command(*arguments: object, program: list[str] = NTNINDEX_COMMAND) -> ResourceUsage:
    peak_bytes, start_time = 0, time.perf_counter()
    with tempfile.TemporaryFile() as stderr_file:
        command = [*program, *map(str, arguments)]
        process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=stderr_file)
        exit_event = threading.Event()

        def sample_memory() -> None:
            nonlocal peak_bytes
            with suppress(psutil.Error):
                while not exit_event.wait(0.01):
                    memory = process.memory_info()
                    peak_bytes = max(peak_bytes, memory.rss - memory.shared)

        threading.Thread(target=sample_memory).start()
        exit_code, seconds = process.wait(), time.perf_counter() - start_time
        exit_event.set()
        if exit_code:
            stderr_file.seek(0)
            raise RuntimeError(f"{command} exited with {exit_code}: {stderr_file.read().decode()}")
    return ResourceUsage(seconds, peak_bytes / 1e6)


class Cluster:
    """A `dask scheduler` on 127.0.0.1, with a client."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        scheduler_file = self._directory / "scheduler.json"
        self.scheduler = self._start_process(
            "scheduler", "--port", "0", "--scheduler-file", str(scheduler_file)
        )
        self.client = stack.enter_context(
            Client(scheduler_file=scheduler_file, set_as_default=False)
        )
        self.address = self.client.scheduler.address

    def _start_process(self, *arguments: str, **options: Any) -> subprocess.Popen:
        command = [sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1"]
        command += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        process = subprocess.Popen(command, stderr=subprocess.DEVNULL, **options)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        return process

    def add_worker(self, *arguments: str, **options: Any) -> subprocess.Popen:
        """Start a single-threaded `dask worker` and wait until it joins. `options` go to Popen."""
        worker_count = len(self.client.nthreads())
        defaults = ["--local-directory", str(self._directory), "--nthreads", "1"]
        defaults += ["--no-nanny", "--memory-limit", "0"]
        process = self._start_process("worker", self.address, *defaults, *arguments, **options)
        self.client.wait_for_workers(worker_count + 1, timeout=60)
        return process


@contextmanager
def start_loopback_cluster() -> Iterator[Cluster]:
    with ExitStack() as stack:
        yield Cluster(stack)
