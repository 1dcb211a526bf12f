"""`upsert`: adds or replaces images under the caller's own names."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from ntnindex._files.paths import normalize_path
from ntnindex._parallel import DeferredErrors
from ntnindex.errors import Error, InputError
from ntnindex.features.items import Features, as_features
from ntnindex.ingest.changes import Changes
from ntnindex.ingest.commit import allocate_image_ids
from ntnindex.ingest.encode import EncodedBatch, Job, write_segments
from ntnindex.media.images import ImageLike, count_pages
from ntnindex.sources.image_source import (
    FileSource,
    ImageSource,
    is_document_file,
    make_image_source,
    read_file_object,
)
from ntnindex.sources.loading import IMAGE_ERRORS
from ntnindex.storage.catalog import open_catalog
from ntnindex.storage.metadata import validate_metadata, validate_name
from ntnindex.storage.records import Record
from ntnindex.storage.writer import Writer

UpsertRow: TypeAlias = (
    tuple[str, ImageLike | Features] | tuple[str, ImageLike | Features, Mapping[str, Any] | None]
)


class Upserter:
    """Applies rows in order. A row that fails is listed in `errors`, and the rest continue."""

    def __init__(self, writer: Writer) -> None:
        self._writer, self._model = writer, writer.model
        self._decode = partial(self._model.decode, color=True)  # for the preview
        self._pending: dict[int, tuple[str, bool]] = {}  # by id: the name; whether it has metadata
        self.changes = Changes()
        self.errors: dict[str, Error] = {}

    def run(self, rows: Iterable[UpsertRow]) -> None:
        row_count = len(rows) if isinstance(rows, Sized) else None
        jobs, directory = DeferredErrors(self._iter_jobs(rows)), self._writer.store.path
        for batch in write_segments(self._model, jobs, directory, row_count, self._decode):
            for image_id, error in batch.failures.items():
                self.errors[self._pending.pop(image_id)[0]] = error
            if batch.segment:
                self._commit_batch(batch)
        jobs.raise_error()

    def _iter_jobs(self, rows: Iterable[UpsertRow]) -> Iterator[Job]:
        for row in rows:
            if (
                isinstance(row, str | bytes)
                or not isinstance(row, Sequence)
                or len(row) not in (2, 3)
            ):
                raise InputError(
                    f"each row must be (name, image) or (name, image, metadata), got {row!r:.60}"
                )
            name, image, metadata = (*row, None)[:3]
            try:
                name = validate_name(name)
                values = {} if metadata is None else validate_metadata(metadata)
                job = Job(self._make_source(image), name, None, metadata=values)
            except IMAGE_ERRORS as error:
                self.errors[name if isinstance(name, str) else repr(name)] = error
                continue
            (job.id,) = allocate_image_ids(self._writer, 1)
            self._pending[job.id] = name, metadata is not None
            yield job

    def _make_source(self, image: Any) -> ImageSource:
        """Capture mutable objects now: the caller may reuse them before a thread encodes them."""
        if isinstance(image, str | os.PathLike):
            image = normalize_path(image)
        elif isinstance(image, np.ndarray) and self._model.takes_descriptors:
            image = as_features(image.copy())
        elif isinstance(image, np.ndarray | Image.Image):
            image = self._decode(image)
        source = make_image_source(image := read_file_object(image))
        is_document = isinstance(source, FileSource) and is_document_file(source.path)
        if (is_document or isinstance(image, bytes)) and (page_count := count_pages(image)) > 1:
            raise InputError(
                f"{source.name} has {page_count:,} pages; upsert each one, as in 'scan.pdf#page=2'"
            )
        return source

    def _commit_batch(self, batch: EncodedBatch) -> None:
        """One commit deletes the old images and adds the new ones, so readers see either."""
        writer, latest = self._writer, dict[str, Record]()
        assert batch.segment is not None
        writer.append(batch.segment, batch.records, batch.previews.items())
        with open_catalog(writer.store.path) as catalog:
            for record in batch.records:
                _, has_metadata = self._pending.pop(record.id)
                previous = latest.get(record.name) or catalog.find_by_name(record.name)
                (self.changes.updated if previous else self.changes.added).append(record.name)
                if previous:
                    metadata = record.metadata if has_metadata else previous.metadata
                    record = replace(record, location=previous.location, metadata=metadata)
                    writer.delete(previous.id)
                    writer.update_record(record)
                latest[record.name] = record
        writer.commit_and_merge()
