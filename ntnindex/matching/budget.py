"""Select the visual words that a stored image keeps under its kernel's `budget`."""

import numpy as np

from ntnindex._checks import Array, Floats, Ints
from ntnindex.features.items import Features
from ntnindex.matching.kernels import MatchKernel

# More descriptors than this make a word no more repeatable, only more likely a generic edge.
_MAX_COUNT_WEIGHT = 3


def select_words(
    features: Features, words: Ints, distances: Floats, kernel: MatchKernel
) -> Ints | None:
    """Return the selected words in ascending order, or None if all are within the budget.

    `words` and `distances` are each descriptor's nearest word and its squared distance.
    """
    if kernel.budget is None or np.count_nonzero(counts := np.bincount(words)) <= kernel.budget:
        return None
    used_words = np.flatnonzero(counts).astype(np.int32)

    def sum_by_word(values: Array | None) -> Array:
        return np.bincount(words, values)[used_words]

    if not kernel.distinct:
        return used_words[_mask_largest(sum_by_word(features.strengths), kernel.budget)]
    # A dense query samples every stored patch that it shows, so prefer patches that are rare (far
    # from their word), repeatable (several share the word) and large (visible at a small scale).
    counts = counts[used_words]
    weights = np.minimum(counts, _MAX_COUNT_WEIGHT) * sum_by_word(distances) / counts
    if features.frames is not None and features.frames[:, 2].all():
        weights *= np.sqrt(sum_by_word(features.frames[:, 2]) / counts)
    return used_words[_mask_largest(weights, kernel.budget)]


def _mask_largest(weights: Array, count: int) -> Array:
    """Return a mask of the `count` largest weights. The lowest index wins a tie."""
    threshold = np.partition(weights, -count)[-count]
    mask: Array = weights > threshold
    mask[np.flatnonzero(weights == threshold)[: count - mask.sum()]] = True
    return mask
