"""Executor interface for encoding. The default runs in-process; a Dask cluster can replace it."""

from collections.abc import Generator
from contextvars import ContextVar
from pathlib import Path

from ntnindex._parallel import get_thread_count
from ntnindex.ingest.encode import EncodedBatch, Job, write_segments
from ntnindex.sources.image_source import Decoder
from ntnindex.storage.writer import Writer


class IngestExecutor:
    @property
    def thread_count(self) -> int:
        return get_thread_count()

    def check_shared_filesystem(self, paths: list[Path]) -> None:
        """Raise if a worker cannot see a path that this process sees."""

    def write_segments(
        self, writer: Writer, jobs: list[Job], decode: Decoder | None
    ) -> Generator[EncodedBatch, None, None]:
        """Yield the result of every job once, in order, with its segment in the collection."""
        yield from write_segments(writer.model, jobs, writer.store.path, len(jobs), decode)


_LOCAL_EXECUTOR = IngestExecutor()
ingest_executor = ContextVar("ingest_executor", default=_LOCAL_EXECUTOR)
