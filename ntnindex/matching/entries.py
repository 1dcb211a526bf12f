"""One image, encoded for a match kernel."""

from typing import NamedTuple

import numpy as np

from ntnindex._checks import Array, Floats, Ints
from ntnindex._native.matching import InvertedLists, group_by_key, sum_residuals
from ntnindex.features.items import Features
from ntnindex.matching.embedding import Embedding
from ntnindex.matching.geometry import pack_frames
from ntnindex.matching.kernels import MatchKernel


class Entries(NamedTuple):
    """Sorted by word: one entry per word or, if the kernel does not aggregate, per assignment."""

    words: Ints
    codes: Array  # query codes, before any compression
    geometry: Ints  # the packed frame of the descriptor nearest to the word; 0 without frames


def make_entries(
    features: Features,
    assigned_words: Ints,
    centroids: Floats,
    embedding: Embedding,
    selected_words: Ints | None = None,
) -> Entries:
    """Encode descriptors with (n, assignments) words. A descriptor counts fully in each word.

    If given, only the ascending `selected_words` get entries.
    """
    order, word_offsets = group_by_key(assigned_words.ravel(), len(centroids))
    descriptor_rows = order // np.int32(assigned_words.shape[1])
    word_counts = np.diff(word_offsets)
    words = selected_words
    if words is None:
        words = np.flatnonzero(word_counts > 0).astype(np.int32)
    starts, counts = word_offsets[words], word_counts[words]
    if not embedding.kernel.aggregate:
        starts = np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
        words, counts = np.repeat(words, counts), np.ones(len(starts), np.int64)
    residual_sums, nearest_rows = sum_residuals(
        features.descriptors, centroids, words, descriptor_rows, starts, counts
    )
    if features.frames is None or features.size is None:
        geometry = np.zeros(len(words), np.int32)
    else:
        geometry = pack_frames(features.frames.take(nearest_rows, axis=0), features.size)
    return Entries(words, embedding.compute_query_codes(residual_sums, words, counts), geometry)


def compute_self_similarity(
    embedding: Embedding,
    kernel: MatchKernel,
    words: Ints,
    codes: Array,
    is_stored: bool,
    weights: Floats | None = None,
) -> float:
    """Return γ⁻² of one image, from its stored or query `codes` and each entry's weight."""
    if kernel.has_unit_self_similarity:
        return len(words) if weights is None else float(weights.sum(dtype=float))
    weights = np.ones(len(words), np.float32) if weights is None else weights
    starts = np.flatnonzero(np.diff(words, prepend=-1))
    list_sizes, rows = np.diff(starts, append=len(words)), np.zeros(len(words), np.int64)
    lists = InvertedLists.from_sorted(codes.view(np.uint8), rows, list_sizes, 1)
    similarity = embedding.create_similarity(kernel, is_stored)
    return float(lists.compute_self_similarity(similarity, weights[starts])[0])
