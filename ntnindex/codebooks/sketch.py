"""Sketches: descriptors projected on half of their principal axes, which halves the k-means cost.

Words learned on sketches also form tighter cells, which reduces the cost of the probe.
"""

import numpy as np

from ntnindex._checks import Bytes
from ntnindex._native import LANES
from ntnindex._native.search import project
from ntnindex.features.pca import decompose_covariance

SKETCH_ROWS = 8192  # the sample size for estimating the axes
_SUPPORTED_DIMS = range(96, 257)
_MIN_WORDS = 2048  # with fewer, the projection costs as much as it saves


def should_use_sketches(word_count: int, dim: int) -> bool:
    return word_count >= _MIN_WORDS and dim in _SUPPORTED_DIMS


def compute_sketches(rows: Bytes) -> Bytes:
    """Project shuffled 7-bit `rows`. Products are of integers, so no thread count changes them."""
    subsample, axis_count = rows[:SKETCH_ROWS].astype(float), rows.shape[1] // 2 // LANES * LANES
    centered = subsample - np.rint(subsample.mean(axis=0))
    axes = decompose_covariance(centered.T @ centered)[1].T[:axis_count][::-1]
    # A random rotation equalizes the ranges of the axes, so that each uses all 7 bits.
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(axis_count, axis_count)))[0]
    axes = rotation @ axes
    axes = np.rint(axes * (63 / np.abs(axes).max()))
    low, high = np.quantile(axes @ subsample.T, [0.001, 0.999], axis=1)
    scale = 127 / max(float(np.quantile(high - low, 0.9)), 1)
    return project(rows, axes, (64 - (low + high) / 2 * scale).astype(np.float32), scale)
