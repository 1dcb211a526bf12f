"""Runs jobs on the executor, and commits the segments that it returns."""

from contextlib import closing

from ntnindex.errors import Error, InputError
from ntnindex.indexes.rows import MAX_ROWS
from ntnindex.ingest.changes import Changes, report_skipped
from ntnindex.ingest.encode import Job
from ntnindex.ingest.executor import ingest_executor
from ntnindex.sources.image_source import Decoder
from ntnindex.storage.writer import Writer


def allocate_image_ids(writer: Writer, count: int) -> range:
    if writer.state.image_count + count > MAX_ROWS:
        raise InputError(f"a collection holds at most {MAX_ROWS:,} images")
    return writer.allocate_ids(count)


def run_jobs(
    writer: Writer,
    jobs: list[Job],
    changes: Changes,
    commit: bool = True,
    decode: Decoder | None = None,
) -> list[Error]:
    """Append the readable images in order, and return the others' errors.

    With `commit`, every segment but the last is committed as soon as it is written.
    """
    if not jobs:
        return []
    ids, remaining_count, errors = allocate_image_ids(writer, len(jobs)), len(jobs), list[Error]()
    for job, image_id in zip(jobs, ids, strict=True):
        job.id = image_id
    with closing(ingest_executor.get().write_segments(writer, jobs, decode)) as batches:
        for segment, records, _, failures in batches:
            for image_id, error in failures.items():
                job = jobs[image_id - ids.start]
                errors.append(error)
                report_skipped(changes, {job.source.path: error})
                # The rest of its file is being replaced, so the old part would be stale.
                if job.replaced_id is not None and job.source.part:
                    writer.delete(job.replaced_id)
                    changes.removed.append(job.name)
            if segment:
                writer.append(segment, records)
            for job in (jobs[record.id - ids.start] for record in records):
                (changes.added if job.replaced_id is None else changes.updated).append(job.name)
                if job.replaced_id is not None:
                    writer.delete(job.replaced_id)
            remaining_count -= len(records) + len(failures)
            if commit and remaining_count:
                writer.commit_and_merge()
    return errors
