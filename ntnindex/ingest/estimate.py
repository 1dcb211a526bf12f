"""Estimates a job's size and time before it starts, and refuses one that the disk cannot hold."""

import logging
import shutil
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from statistics import mean, median

from ntnindex._parallel import get_thread_count, threads
from ntnindex.errors import StoreError
from ntnindex.indexes.estimates import estimate_item_bytes, estimate_word_count
from ntnindex.ingest.executor import ingest_executor
from ntnindex.model.model import Model
from ntnindex.sources.image_source import ImageSource
from ntnindex.sources.loading import IMAGE_ERRORS
from ntnindex.storage.merge_policy import MAX_SEGMENT_BYTES

log = logging.getLogger("ntnindex")
MIN_ESTIMATED_IMAGES = 50  # a smaller job ends too soon for an estimate to be worth its time
_MAX_SAMPLE_SIZE = 12
_MAX_SAMPLE_SECONDS = 0.2
_MIN_SAMPLE_STEP = 50  # sampled images are read twice
_RECORD_BYTES = 400
# Assigning a descriptor takes about this long times the square root of the word count, and
# training as long as assigning this many descriptors for each word.
_ASSIGNMENT_SECONDS = 4.5e-9
_TRAINING_PASSES = 120


def estimate_job(
    model: Model, sources: list[ImageSource], directory: Path, training_image_count: int = 0
) -> None:
    """Log the estimate for indexing `sources`, after training on `training_image_count`."""
    executor = ingest_executor.get()
    sample = sources[:: max(len(sources) // _MAX_SAMPLE_SIZE + 1, _MIN_SAMPLE_STEP)]
    executor.check_shared_filesystem([directory, *(s.path for s in sample if s.path)])
    if len(sources) < MIN_ESTIMATED_IMAGES:
        return
    durations, descriptor_counts = _measure_extraction(model, sample)
    if not durations:
        return
    image_bytes, image_seconds, training_seconds = float(_RECORD_BYTES), median(durations), 0.0
    for channel, counts in zip(model.channels, zip(*descriptor_counts, strict=True), strict=True):
        word_count = estimate_word_count(channel.index, training_image_count * mean(counts))
        image_bytes += mean(estimate_item_bytes(channel.index, n, word_count) for n in counts)
        image_seconds += mean(counts) * _ASSIGNMENT_SECONDS * word_count**0.5
        if training_image_count:
            training_seconds += _TRAINING_PASSES * _ASSIGNMENT_SECONDS * word_count**1.5
    size = image_bytes * len(sources)
    peak_size, free_size = size + min(size, MAX_SEGMENT_BYTES), shutil.disk_usage(directory).free
    if size > free_size or (peak_size > free_size and size > MAX_SEGMENT_BYTES / 8):
        raise StoreError(
            f"{len(sources):,} images need about {_format_size(size)}, and "
            f"{_format_size(peak_size)} while they are indexed, but the disk of {directory} has "
            f"{_format_size(free_size)} free. Free some, use another disk, or build with a "
            f"smaller recipe: large takes 16 KB an image"
        )
    training_seconds += training_image_count * median(durations)
    seconds = training_seconds / get_thread_count()
    seconds += image_seconds * len(sources) / executor.thread_count
    log.info(
        "Estimate for %s images: about %s and %s (h:mm:ss).",
        *(f"{len(sources):,}", _format_size(size), timedelta(seconds=round(seconds) or 1)),
    )


def _measure_extraction(
    model: Model, sources: list[ImageSource]
) -> tuple[list[float], list[list[int]]]:
    """Return each readable image's seconds on one thread, and its descriptors in each channel."""
    durations, descriptor_counts = list[float](), []
    for source in sources:
        start = time.perf_counter()
        with threads(1), suppress(*IMAGE_ERRORS):  # reported when the image is indexed
            content = source.load(model.decode)
            descriptor_counts.append([len(channel.extract(content)) for channel in model.channels])
            durations.append(time.perf_counter() - start)
        # The first image also loads libraries.
        if len(durations) > 2 and sum(durations[1:]) > _MAX_SAMPLE_SECONDS:
            break
    return durations, descriptor_counts


def _format_size(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{max(size / 1e6, 0.1):,.1f} MB"
