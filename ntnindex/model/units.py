"""Detects descriptors and a codebook that use different scales, such as 0..255 and unit length."""

import numpy as np

from ntnindex._checks import Array, Floats
from ntnindex.errors import MismatchError

_MAX_CENTROIDS = 4096


def check_units(descriptors: Array, centroids: Floats, tolerance: float, row_count: int) -> None:
    """Raise `MismatchError` if `row_count` sampled rows are over `tolerance` times off in scale.

    A centroid c is the mean of its descriptors x, so |c| <= |x|. It may be far shorter if the
    descriptors are spread out, but the least-squares scale s = Σ x·c / Σ |c|² is always near 1.
    """
    rows = descriptors[:: len(descriptors) // row_count + 1].astype(float)
    rows = rows[rows.any(axis=1)]
    if not len(rows):
        return
    row_norm = _compute_rms_norm(rows)
    centroid_norm = _compute_rms_norm(centroids[:: len(centroids) // 64 + 1].astype(float))
    is_mismatch = centroid_norm > tolerance * row_norm
    if row_norm > tolerance * centroid_norm > 0:
        words = centroids[:: len(centroids) // _MAX_CENTROIDS + 1].astype(float)
        products = rows @ words.T
        norms = np.maximum(np.linalg.norm(words, axis=1), 1e-30)
        nearest = (products / norms).argmax(axis=1)  # by cosine, which no scale changes
        projection = products[np.arange(len(rows)), nearest].sum()
        is_mismatch = projection > tolerance * np.square(norms[nearest]).sum()
    if is_mismatch:
        raise MismatchError(
            f"the codebook and the descriptors have different units: its words have a norm of "
            f"about {centroid_norm:.3g}, and the descriptors {row_norm:.3g}; scale one to match"
        )


def _compute_rms_norm(rows: Array) -> float:
    return float(np.sqrt(np.square(rows).sum(axis=1).mean()))
