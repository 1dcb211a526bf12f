"""The tasks that run on a Dask worker. They read images and the index, and write to neither."""

import logging
import os
import pickle
import tempfile
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import ntnindex
from ntnindex._extras import import_extra
from ntnindex._parallel import threads
from ntnindex.errors import ClusterError, Error
from ntnindex.ingest.encode import EncodedBatch, Job, write_segments
from ntnindex.search.shards import ShardGroup
from ntnindex.storage.records import FileRef, Segment
from ntnindex.storage.store import CollectionStore

log = logging.getLogger("ntnindex")
T = TypeVar("T")
_get_store = lru_cache(maxsize=8)(CollectionStore)  # keeps models and shards open between tasks


def check_version(process: str, actual: object, expected: str) -> None:
    if actual != expected:
        installed = f"ntnindex {actual}" if isinstance(actual, str) else f"no ntnindex ({actual})"
        raise ClusterError(
            f"{process} has {installed}; install version {expected} there, as the client has"
        )


def run_task(client_version: str, pickled_call: bytes) -> Any:
    """The version is checked again, since a worker may have joined after the connection."""
    process = f"the worker {_get_worker().address}"
    check_version(process, ntnindex.__version__, client_version)
    task, arguments = pickle.loads(pickled_call)
    try:
        return task(*arguments)
    except Error as error:
        raise type(error)(f"on {process}: {error}") from None
    except Exception as error:
        log.exception("A task of ntnindex failed.")
        reason = f"{type(error).__name__}: {error}"
    # Dask's client cannot read a very long traceback, and would then wait for the task forever.
    raise ClusterError(f"the cluster failed on {process}: {reason}")


def _get_worker() -> Any:
    return import_extra("distributed", "dask").get_worker()


def find_missing_path(paths: list[Path]) -> Path | None:
    return next((path for path in paths if not os.path.exists(path)), None)


def encode_segments(
    path: Path, model_file: FileRef, jobs: list[Job]
) -> tuple[str, list[EncodedBatch], dict[str, bytes]]:
    """Return the worker's address, the batches, and the contents of their files by name."""
    # Dask runs a task on each of the worker's threads.
    with threads(1), tempfile.TemporaryDirectory() as directory:
        model = _get_store(path).open_model(model_file)
        batches = list(write_segments(model, jobs, Path(directory), None))
        files = {file.name: file.read_bytes() for file in Path(directory).iterdir()}
    return _get_worker().address, batches, files


def scan_shards(
    path: Path,
    model_file: FileRef,
    segments: list[Segment],
    method: Callable[..., T],
    *arguments: Any,
) -> T:
    store, worker = _get_store(path), _get_worker()
    files = {model_file, *(file for segment in segments for file in segment.files)}
    size, limit = sum(file.size for file in files), worker.memory_manager.memory_limit
    if limit and size > limit / 2:  # Dask would pause the worker indefinitely, or kill it
        raise ClusterError(
            f"Dask counts its {size / 1e6:,.0f} MB of mapped shards against a memory limit of "
            f"{limit / 1e6:,.0f} MB; start the workers with --memory-limit 0"
        )
    store.evict_except(files)
    model = store.open_model(model_file)
    shards = [store.open_shard(model, segment) for segment in segments]
    with threads(worker.state.nthreads):
        return method(ShardGroup(model, segments, shards), *arguments)
