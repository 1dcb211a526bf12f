"""Builds a collection of synthetic images, through `Collection.build` with a mocked encoder.

python -m benchmarks.synthetic POOL_COLLECTION IMAGE_DIRECTORY OUTPUT_DIRECTORY

Each empty file in IMAGE_DIRECTORY gets postings sampled from those of POOL_COLLECTION, which
preserves its word frequencies. Any other file is encoded as usual.
"""

import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import ntnindex as ntn
from benchmarks.data import RetrievalSet
from ntnindex.indexes.match_kernel import EncodedImage
from ntnindex.indexes.postings import ConcatenatedPostings, unpack_posting_ids
from ntnindex.ingest import encode
from ntnindex.matching.entries import Entries
from ntnindex.sources.fingerprints import read_fingerprint
from ntnindex.storage.records import Record

_IMAGES_PER_DIRECTORY = 1000


def lay_out_images(directory: Path, image_count: int) -> dict[int, Path]:
    """Link the images of `objects` at random indices, and return a path for every other index."""
    objects = RetrievalSet("objects").images
    indices = np.random.default_rng(0).choice(image_count, len(objects), replace=False)
    object_by_index, distractor_paths = dict(zip(indices, objects, strict=True)), {}
    for index in range(image_count):
        subdirectory = directory / f"{index // _IMAGES_PER_DIRECTORY:04}"
        if index % _IMAGES_PER_DIRECTORY == 0:
            subdirectory.mkdir(parents=True)
        if target := object_by_index.get(index):
            (subdirectory / f"{index:07}-{target.name}").symlink_to(target)
        else:
            distractor_paths[index] = subdirectory / f"{index:07}.jpg"
    return distractor_paths


def create_placeholder_images(directory: Path, image_count: int) -> None:
    """Write the images of `objects` among empty files."""
    for path in lay_out_images(directory, image_count).values():
        path.touch()


def read_postings(collection: ntn.Collection, channel_index: int) -> ConcatenatedPostings:
    shards = collection._reader.take_snapshot().shards
    return ConcatenatedPostings(
        [(shard.channels[channel_index].storage, shard.live_mask) for shard in shards]
    )


class _PostingSampler:
    def __init__(self, postings: ConcatenatedPostings) -> None:
        words, codes, ids = map(np.concatenate, zip(*postings.iter_chunks(), strict=True))
        self._entries = Entries(words, codes, unpack_posting_ids(ids)[1])
        self._postings_per_image = len(words) // postings.row_count
        self._rng = np.random.default_rng(0)

    def sample_image(self) -> EncodedImage:
        words, codes, geometry = self._entries
        indices = np.sort(self._rng.integers(len(words), size=self._postings_per_image))
        sampled_words = words.take(indices)
        # An image has at most one posting for each word.
        indices = indices[np.append(True, sampled_words[1:] != sampled_words[:-1])]
        entries = Entries(words.take(indices), codes.take(indices, axis=0), geometry.take(indices))
        return EncodedImage(entries, entries)


def build_synthetic_collection(
    pool_path: Path,
    image_directory: Path,
    output_directory: Path,
    metadata: Mapping[str, Mapping[str, Any]] | None = None,
) -> ntn.Collection:
    pool, encode_real_images = ntn.Collection.open(pool_path), encode._encode_run
    samplers = [_PostingSampler(read_postings(pool, channel_index)) for channel_index in (0, 1)]

    def encode_run(model: Any, jobs: list[encode.Job], load: Callable) -> list[encode.EncodedImage]:
        (job,) = jobs
        assert job.source.path is not None
        if job.source.path.stat().st_size:
            return encode_real_images(model, jobs, load)
        record = Record(
            *(job.id, job.name, job.location),
            digest=f"{job.id:032}",
            size=(640, 480),
            file=read_fingerprint(job.source.path),
            metadata=job.metadata,
        )
        return [encode.EncodedImage(record, [s.sample_image() for s in samplers], None)]

    # Sampling holds the GIL, so a second thread would only add contention.
    with mock.patch.object(encode, "_encode_run", encode_run), ntn.threads(1):
        return ntn.Collection.build(
            image_directory, output_directory, model=pool, metadata=metadata, overwrite=True
        )


if __name__ == "__main__":
    pool_path, image_directory, output_directory = map(Path, sys.argv[1:])
    build_synthetic_collection(pool_path, image_directory, output_directory)
