"""Trains the built-in vocabularies, and saves each as an empty trained index.

python -m benchmarks.vocabulary.train [OUTPUT_DIRECTORY]

The default directory is the package's own. Collections can be merged only if their words are equal,
so replacing the shipped files is an incompatible change.
"""

import argparse
import hashlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

import ntnindex as ntn
from benchmarks.vocabulary.channels import CHANNELS, VOCABULARY_DIRECTORY, Channel
from benchmarks.vocabulary.dataset import generate_images

_TRAINING_SEED, _TRAINING_BATCH_COUNT = 0, 100
_CALIBRATION_SEED, _CALIBRATION_BATCH_COUNT = 1, 20
_WALK_KEY_PREFIXES = ("edges", "walk", "roughness")


def refine_centroids(codebook: ntn.Codebook, items: Iterable[ntn.Features]) -> np.ndarray:
    """One Lloyd iteration over all descriptors of `items`, rounded so that a word is 128 bytes.

    `Index.train` samples 24 descriptors a word, which leaves noise in the means. A full k-means
    removes no more of the error on real photos, and its words make the probe 25% more expensive.
    """
    sums, counts = codebook.centroids.astype(float), np.ones(len(codebook))  # no word is empty
    for features in items:
        words = codebook.assign(features.descriptors, "probe", agreement=0.8)
        np.add.at(sums, words, features.descriptors.astype(float))
        counts += np.bincount(words, minlength=len(codebook))
    return np.rint(sums / counts[:, None])


def drop_walk_graph(codebook: ntn.Codebook) -> ntn.Codebook:
    """The channels only probe, and the walk's graph is larger than the words."""
    arrays = codebook.to_arrays()
    return ntn.Codebook.from_arrays(
        {key: array for key, array in arrays.items() if not key.startswith(_WALK_KEY_PREFIXES)}
    )


def train_index(
    channel: Channel, training_images: list[Image.Image], calibration_images: list[Image.Image]
) -> ntn.MatchKernelIndex:
    """An empty index whose probe is calibrated on images that its words were not trained on."""
    index = ntn.index_factory(channel.extractor.d, channel.index_recipe)
    index.train(map(channel.extractor, training_images))
    centroids = refine_centroids(index.codebook, map(channel.extractor, training_images))
    codebook = ntn.Codebook(centroids, map(channel.extractor, calibration_images))
    return index.with_codebook(drop_walk_graph(codebook))


def main() -> None:
    parser = argparse.ArgumentParser(description="Train the built-in vocabularies.")
    parser.add_argument("output_directory", nargs="?", type=Path, default=VOCABULARY_DIRECTORY)
    output_directory = parser.parse_args().output_directory
    output_directory.mkdir(parents=True, exist_ok=True)
    training_images = list(generate_images(_TRAINING_BATCH_COUNT, _TRAINING_SEED))
    calibration_images = list(generate_images(_CALIBRATION_BATCH_COUNT, _CALIBRATION_SEED))
    for channel in CHANNELS:
        path = output_directory / channel.file_name
        ntn.write_index(train_index(channel, training_images, calibration_images), path)
        content = path.read_bytes()
        print(f"{path}: {len(content):,} bytes, SHA-256 {hashlib.sha256(content).hexdigest()}")


if __name__ == "__main__":
    main()
