"""Executors that run on Dask workers. The client process stays the collection's only writer."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from ntnindex._files.atomic import open_atomic
from ntnindex._parallel import set_context, start_progress
from ntnindex.distributed import tasks
from ntnindex.distributed.connection import Connection, connect
from ntnindex.errors import ClusterError, Error
from ntnindex.ingest.encode import EncodedBatch, Job, encode_jobs
from ntnindex.ingest.executor import IngestExecutor, ingest_executor
from ntnindex.search.executor import SearchExecutor, search_executor
from ntnindex.sources.fingerprints import read_fingerprint
from ntnindex.sources.image_source import Decoder
from ntnindex.storage.records import Record, Segment
from ntnindex.storage.snapshot import Snapshot
from ntnindex.storage.writer import Writer

T = TypeVar("T")
_MIN_TASK_IMAGES, _MAX_TASK_IMAGES = 8, 256
_TASKS_PER_THREAD = 3  # in flight, so that no worker waits for the writer
_SAME_PATHS = "every worker needs the photos and the index at the same paths as the client"


@contextmanager
def cluster(scheduler: Any) -> Iterator[None]:
    """Run the encoding of files and the scans of the calls in a `with` block on Dask workers.

    The cluster must be trusted: its results are unpickled in this process.

    Parameters
    ----------
    scheduler : str, dask.distributed.Client or None
        A scheduler's address, or a client, which is left open. None changes nothing.

    Raises
    ------
    ClusterError
        If the cluster is unreachable, has no workers, or runs another version of ntnindex.
    MissingExtraError
        If the `dask` extra is not installed.
    """
    if scheduler is None:
        yield
        return
    with connect(scheduler) as connection:
        executor = _DaskExecutor(connection)
        with set_context(ingest_executor, executor), set_context(search_executor, executor):
            yield


class _DaskExecutor(IngestExecutor, SearchExecutor):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    @property
    def thread_count(self) -> int:
        return sum(self._connection.get_thread_counts().values())

    def check_shared_filesystem(self, paths: list[Path]) -> None:
        task = partial(tasks.find_missing_path, list(filter(os.path.exists, paths)))
        for worker, path in self._connection.run_on_workers(task).items():
            if path:
                raise ClusterError(f"the worker {worker} cannot see {path}; {_SAME_PATHS}")

    def write_segments(
        self, writer: Writer, jobs: list[Job], decode: Decoder | None
    ) -> Generator[EncodedBatch, None, None]:
        """A task's ids are fixed beforehand, and its result is used once, however often it ran."""
        futures: deque[Any] = deque()
        report, submitted_count, done_count = start_progress("Indexing", len(jobs)), 0, 0
        while done_count < len(jobs):
            max_futures = _TASKS_PER_THREAD * self.thread_count
            while submitted_count < len(jobs) and len(futures) < max_futures:
                # Tasks shrink towards the end, so that all workers finish together.
                size = (len(jobs) - submitted_count) // max_futures
                size = min(max(size, _MIN_TASK_IMAGES), _MAX_TASK_IMAGES)
                task_jobs = jobs[submitted_count : (submitted_count := submitted_count + size)]
                arguments = (writer.store.path, writer.state.model, task_jobs)
                futures.append(self._connection.submit(tasks.encode_segments, *arguments))
            worker, batches, files = self._connection.wait_for_result(futures.popleft())
            for batch in batches:
                try:
                    records = _check_batch(writer, batch, lambda i: jobs[i - jobs[0].id])
                except Error as error:
                    raise ClusterError(f"on the worker {worker}, {error}; {_SAME_PATHS}") from error
                for file in batch.segment.files if batch.segment else ():
                    with open_atomic(writer.store.path / file.name) as copy:
                        copy.write(files.pop(file.name))
                    writer.store.map_file(file).verify()
                yield batch._replace(records=records)
                report(done_count := done_count + len(records) + len(batch.failures))

    def map_shards(self, snapshot: Snapshot, method: Callable[..., T], *arguments: Any) -> list[T]:
        path, state = snapshot.store.path, snapshot.state
        partitions = _partition_segments(state.segments, self._connection.get_thread_counts())
        futures = [
            self._connection.submit(
                tasks.scan_shards, path, state.model, segments, method, *arguments, worker=worker
            )
            for worker, segments in partitions.items()
            if segments
        ]
        return [self._connection.wait_for_result(future) for future in futures]


def _check_batch(
    writer: Writer, batch: EncodedBatch, get_job: Callable[[int], Job]
) -> list[Record]:
    """Raise if the worker saw other files than this process. Return records with local `stat`s."""
    for job, result in encode_jobs(writer.model, list(map(get_job, batch.failures))):
        if not isinstance(result, Error):
            raise batch.failures[job.id]
    records = []
    for record in batch.records:
        source = get_job(record.id).source
        if source.path and record.file and not source.part:
            try:  # device numbers differ between machines that mount one file system
                device = source.path.stat().st_dev
                local = read_fingerprint(source.path, record.file._replace(device=device))
            except OSError as error:
                raise ClusterError(f"{source.path} is readable, but not on the client") from error
            if not local.has_same_content(record.file):
                raise ClusterError(f"{source.path} has other contents, or it has just changed")
            record = replace(record, file=local)
        records.append(record)
    return records


def _partition_segments(
    segments: list[Segment], thread_counts: dict[str, int]
) -> dict[str, list[Segment]]:
    """Balance by bytes, the same way for every search, so that workers keep their shards open."""
    partitions: dict[str, list[Segment]] = {worker: [] for worker in thread_counts}
    loads = dict.fromkeys(thread_counts, 0.0)
    for segment in sorted(segments, key=lambda segment: -segment.byte_count):
        worker = min(loads, key=loads.__getitem__)
        partitions[worker].append(segment)
        loads[worker] += segment.byte_count / thread_counts[worker]
    return partitions
