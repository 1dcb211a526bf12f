"""Encodes images into segments. It needs a model and no catalog, so any machine can run it."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ntnindex._parallel import track_progress
from ntnindex.errors import Error, ImageError, InputError
from ntnindex.features.items import Features
from ntnindex.indexes.segments import IndexSegment
from ntnindex.model.model import Model
from ntnindex.sources.fingerprints import FileFingerprint, read_fingerprint
from ntnindex.sources.image_source import Decoder, FrameSource, ImageSource
from ntnindex.sources.loading import Loader, map_sources
from ntnindex.storage.previews import encode_preview
from ntnindex.storage.records import Location, Record, Segment
from ntnindex.storage.writer import write_segment

# A new segment ends at the first of these limits.
MAX_SEGMENT_IMAGES = 8192
_MAX_SEGMENT_BYTES = 32 << 20
_MAX_SEGMENT_SECONDS = 15
_READ_AHEAD = 64  # images that the threads encode while a segment is written and merged


@dataclass
class Job:
    """An image to encode, with the fields of its future record."""

    source: ImageSource
    name: str
    location: Location | None  # None for an upsert
    replaced_id: int | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    file: FileFingerprint | None = None  # of a file with several images, so that it is hashed once
    fps: float | None = None
    part_count: int | None = None
    id: int = -1  # assigned when the job is submitted


class EncodedImage(NamedTuple):
    record: Record
    codes: list[Any]  # one for each channel
    preview: bytes | None


class EncodedBatch(NamedTuple):
    """The outcome of consecutive jobs."""

    segment: Segment | None  # None if all failed
    records: list[Record]
    previews: dict[int, bytes]
    failures: dict[int, Error]


def _encode_run(model: Model, jobs: list[Job], load: Loader) -> list[EncodedImage]:
    source, file = jobs[0].source, jobs[0].file
    if source.path and not file:
        try:  # before loading: a file that changes meanwhile then looks changed to the next sync
            file = read_fingerprint(source.path)
        except OSError as error:
            raise ImageError(f"cannot read {source.path}: {error.strerror}") from error
    contents = load()
    try:
        is_video = isinstance(source, FrameSource)
        codes = [channel.encode_images(contents, is_video) for channel in model.channels]
    except InputError as error:
        raise type(error)(f"cannot index {source.name}: {error}") from error
    images = []
    for job, content, *image_codes in zip(jobs, contents, *codes, strict=True):
        is_upsert, is_whole_file = job.location is None, not job.source.part
        record = Record(
            *(job.id, job.name, job.location),
            digest=file.digest if file and is_whole_file else job.source.compute_digest(content),
            size=content.size or (0, 0),
            file=file,
            fps=job.fps,
            part_count=job.part_count,
            metadata=job.metadata,
            is_upserted=is_upsert,
            upserted_path=str(source.path) if is_upsert and source.path and is_whole_file else None,
        )
        preview = None
        if is_upsert and not isinstance(content, Features):
            preview = encode_preview(content)
        images.append(EncodedImage(record, image_codes, preview))
    return images


def encode_jobs(
    model: Model, jobs: Iterable[Job], decode: Decoder | None = None
) -> Iterator[tuple[Job, EncodedImage | Error]]:
    """Encode on all threads, and yield each job with its result, in order."""
    # A run of frames is decoded before it is queued, so few runs may be in flight.
    has_frames = isinstance(jobs, list) and any(isinstance(job.source, FrameSource) for job in jobs)
    return map_sources(
        partial(_encode_run, model),
        jobs,
        attrgetter("source"),
        decode or model.decode,
        1 if has_frames else _READ_AHEAD,
    )


class _SegmentBuffer:
    def __init__(self) -> None:
        self._start_time, self._byte_count = time.monotonic(), 0
        self.images: list[EncodedImage] = []
        self.failures: dict[int, Error] = {}

    @property
    def is_full(self) -> bool:
        return (
            len(self.images) >= MAX_SEGMENT_IMAGES
            or self._byte_count >= _MAX_SEGMENT_BYTES
            or time.monotonic() - self._start_time > _MAX_SEGMENT_SECONDS
        )

    def add(self, image_id: int, result: EncodedImage | Error) -> None:
        if isinstance(result, Error):
            self.failures[image_id] = result
        else:
            self.images.append(result)
            self._byte_count += sum(code.nbytes for code in result.codes)
            self._byte_count += len(result.preview or b"")

    def write(self, model: Model, directory: Path) -> EncodedBatch:
        records = [image.record for image in self.images]
        if not records:
            return EncodedBatch(None, [], {}, self.failures)
        ids = np.array([record.id for record in records], np.int64)
        channels = [
            IndexSegment.from_codes(channel.index, [image.codes[i] for image in self.images], ids)
            for i, channel in enumerate(model.channels)
        ]
        previews = {image.record.id: image.preview for image in self.images if image.preview}
        return EncodedBatch(write_segment(directory, channels), records, previews, self.failures)


def write_segments(
    model: Model,
    jobs: Iterable[Job],
    directory: Path,
    job_count: int | None,
    decode: Decoder | None = None,
) -> Iterator[EncodedBatch]:
    """Encode `jobs`, whose ids ascend, and write them as segments. Progress needs `job_count`."""
    results, buffer = encode_jobs(model, jobs, decode), _SegmentBuffer()
    for job, result in track_progress(results, "Indexing", job_count) if job_count else results:
        buffer.add(job.id, result)
        if buffer.is_full:
            yield buffer.write(model, directory)
            buffer = _SegmentBuffer()
    if buffer.images or buffer.failures:
        yield buffer.write(model, directory)
