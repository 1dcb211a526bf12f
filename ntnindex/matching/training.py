"""Train the data-dependent parts of an embedding: per-word medians, or a product quantizer."""

from dataclasses import replace

import numpy as np

from ntnindex._checks import Array, Floats, Ints
from ntnindex.codebooks.kmeans import train_kmeans
from ntnindex.errors import InputError
from ntnindex.features.items import Features
from ntnindex.matching.embedding import Embedding
from ntnindex.matching.entries import make_entries

_MIN_RESIDUALS_PER_MEDIAN = 8
_MAX_PQ_DESCRIPTORS = 1 << 17
_MAX_PQ_ENTRIES = 1 << 16
_CODEWORD_COUNT = 256


def train_embedding(
    embedding: Embedding, descriptors: Array, words: Ints, centroids: Floats
) -> Embedding:
    """Return a trained copy, from shuffled descriptors and their nearest words."""
    if embedding.kernel.bits:
        residuals, projection = descriptors - centroids[words], embedding.arrays["projection"]
        arrays = {"medians": _compute_medians(residuals, words, len(centroids), projection)}
    else:
        vectors = _sample_entry_vectors(embedding, descriptors, words, centroids)
        arrays = {"codewords": _train_product_quantizer(vectors, embedding.kernel.pq_bytes)}
    return replace(embedding, arrays=embedding.arrays | arrays)


def _compute_medians(residuals: Floats, words: Ints, word_count: int, projection: Floats) -> Floats:
    """Return each word's median of the projected residuals, or 0 where it has too few."""
    counts = np.bincount(words, minlength=word_count)
    frequent_words = np.flatnonzero(counts >= _MIN_RESIDUALS_PER_MEDIAN)
    starts = (np.cumsum(counts) - counts)[frequent_words]
    middle_indices = starts + np.stack([counts - 1, counts])[:, frequent_words] // 2
    medians = np.zeros((word_count, projection.shape[1]), np.float32)
    for bit, axis in enumerate(projection.T):
        values = residuals @ axis
        word_stride = 4 * float(np.abs(values).max(initial=0))  # sorts by word, then by value
        sorted_keys = np.sort(words * word_stride + values)
        medians[frequent_words, bit] = (
            sorted_keys[middle_indices].mean(0) - frequent_words * word_stride
        )
    return medians


def _sample_entry_vectors(
    embedding: Embedding, descriptors: Array, words: Ints, centroids: Floats
) -> Floats:
    """Encode groups of about two descriptors per word as synthetic images, uncompressed."""
    uncompressed = Embedding(replace(embedding.kernel, storage="float32"), embedding.d, {})
    row_count = min(len(descriptors), _MAX_PQ_DESCRIPTORS)
    image_count = row_count // max(2 * len(centroids), 256) + 1
    codes = [
        make_entries(Features(descriptors[rows]), words[rows, None], centroids, uncompressed).codes
        for rows in np.array_split(np.arange(row_count), image_count)
    ]
    return np.vstack([np.empty((0, embedding.d), np.float32), *codes])


def _train_product_quantizer(vectors: Floats, subvector_count: int) -> Floats:
    """Return (d, 256) codewords."""
    if len(vectors) < _CODEWORD_COUNT:
        raise InputError(
            f"PQ needs at least {_CODEWORD_COUNT} training entries, got {len(vectors)}; "
            f"train on more descriptors"
        )
    blocks = np.split(vectors[:: len(vectors) // _MAX_PQ_ENTRIES + 1], subvector_count, axis=1)
    codewords = [train_kmeans(np.ascontiguousarray(block), _CODEWORD_COUNT).T for block in blocks]
    return np.ascontiguousarray(np.vstack(codewords))
