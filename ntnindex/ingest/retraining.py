"""Replaces a vocabulary that was trained on too few of a growing collection's images."""

import logging

from ntnindex.errors import ImageError
from ntnindex.ingest.changes import Changes
from ntnindex.ingest.commit import run_jobs
from ntnindex.ingest.encode import Job
from ntnindex.ingest.training import plan_training
from ntnindex.model.presets import get_max_training_images
from ntnindex.sources.fingerprints import is_unchanged
from ntnindex.sources.image_source import ImageSource, make_file_source
from ntnindex.storage.catalog import open_catalog
from ntnindex.storage.records import Record
from ntnindex.storage.writer import Writer

log = logging.getLogger("ntnindex")


def retrain_if_outgrown(writer: Writer, new_sources: list[ImageSource], changes: Changes) -> None:
    """If the collection has doubled since training, retrain and encode it again in one commit."""
    state = writer.state
    trained_count, total = state.training_image_count, state.image_count + len(new_sources)
    max_count = get_max_training_images(state.recipe)
    if trained_count is None or not trained_count < min(2 * trained_count, max_count) <= total:
        return
    writer.commit()
    with open_catalog(writer.store.path) as catalog:
        records = list(catalog.fetch_records())
    if (jobs := _make_jobs(writer, records)) is None:
        log.warning(
            "The vocabulary is outgrown, but stays: some images are upserted, missing or changed."
        )
        return
    log.warning("Retraining: the vocabulary came from %d of %d images.", trained_count, total)
    training = plan_training(state.recipe, [job.source for job in jobs] + new_sources)
    model, decode = training.run()
    writer.reset(model, len(training.sample) if training.sample else None)
    for error in run_jobs(writer, jobs, Changes(), commit=False, decode=decode):
        raise ImageError(f"retraining stopped, and the old vocabulary stays: {error}")
    writer.commit()
    changes.retrained = True


def _make_jobs(writer: Writer, records: list[Record]) -> list[Job] | None:
    """Return None unless every image can be read again as it was indexed."""
    jobs, checked_files = [], set()
    for record in records:
        if record.is_upserted or record.location is None or record.file is None:
            return None
        path = writer.resolver.get_path(record.location)
        if (path, record.file) not in checked_files and not is_unchanged(path, record.file):
            return None
        checked_files.add((path, record.file))
        source = make_file_source(path, record.location.part)
        job = Job(source, record.name, record.location, metadata=record.metadata)
        job.fps, job.part_count = record.fps, record.part_count
        job.file = record.file if source.part else None
        jobs.append(job)
    return jobs
