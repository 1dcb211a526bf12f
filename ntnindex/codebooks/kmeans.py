"""Lloyd's k-means, with over-relaxation and approximate assignment."""

import numpy as np

from ntnindex._checks import Array, Floats
from ntnindex._native.search import accumulate_rows
from ntnindex._parallel import track_progress
from ntnindex.codebooks.cells import WordCells
from ntnindex.codebooks.sketch import SKETCH_ROWS, compute_sketches
from ntnindex.codebooks.words import NearestWords, QuantizationGrid, QuantizedWords

DEFAULT_ITERATIONS = 14
# Successive Lloyd updates have similar directions: 10 updates scaled by this factor equal 25.
_OVER_RELAXATION = 1.8
_MIN_PROBE_WORDS = 1024  # with fewer, the exact scan is as fast as the probe
# The probe's agreement (before, during) the last two iterations. Assigning a row to its
# second-nearest word barely changes the centroids.
_AGREEMENTS, _SKETCH_AGREEMENTS = (0.93, 0.99), (0.8, 0.9)


def train_kmeans(
    rows: Array, word_count: int, iterations: int = DEFAULT_ITERATIONS, seed: int = 0
) -> Floats:
    """Return (word_count, d) centroids of (n, d) uint8 or float32 `rows`, with n ≥ word_count."""
    rng = np.random.default_rng(seed)
    return _run_lloyd(rows, word_count, iterations, rng, is_sketch=False)[0]


def train_sketched_kmeans(rows: Array, word_count: int, iterations: int, seed: int) -> Floats:
    """Cluster the sketches of shuffled `rows`, and return the cluster means of the full rows.

    This takes a third of the time of `train_kmeans`, and is accurate enough for match kernels.
    """
    rng, subsample = np.random.default_rng(seed), rows[:SKETCH_ROWS]
    quantizer = QuantizedWords(subsample[:1], QuantizationGrid.fit(subsample))
    sketches = compute_sketches(quantizer.quantize(rows)[0])
    assignment = _run_lloyd(sketches, word_count, iterations, rng, is_sketch=True)[1]
    zeros = np.zeros((word_count, rows.shape[1]), np.float32)
    centroids = _update_centroids(rows, assignment, zeros, 1, rng)
    residuals = subsample - centroids[assignment.words[: len(subsample), 0]]
    distortion = np.square(residuals).sum(axis=1).mean()
    return _round_centroids(centroids, distortion) if _has_uint8_values(rows) else centroids


def _run_lloyd(
    rows: Array, word_count: int, iterations: int, rng: np.random.Generator, is_sketch: bool
) -> tuple[Floats, NearestWords]:
    """Return the centroids, and the assignment from which they were computed."""
    centroids = rows[rng.choice(len(rows), word_count, replace=False)].astype(np.float32)
    low, high = (0, 127) if is_sketch else (rows.min(axis=0), rows.max(axis=0))
    is_uint8, quantization_grid = _has_uint8_values(rows), QuantizationGrid.fit(centroids, rows)
    calibration_rows = rows[rng.choice(len(rows), min(len(rows), 1024), replace=False)]
    agreements = _SKETCH_AGREEMENTS if is_sketch else _AGREEMENTS
    cells, distance_ratio = None, 1.0
    final_phase_start = max(iterations - 2, 0)
    for iteration in track_progress(range(iterations), "Learning words", iterations):
        words = QuantizedWords(centroids, quantization_grid)
        if word_count < _MIN_PROBE_WORDS:
            assignment = words.scan(rows, 1)
        else:
            cells = WordCells.train(words, cells.cell_indices if cells else None)
            if iteration in (0, 1, 4, final_phase_start):
                agreement = agreements[iteration >= final_phase_start]
                distance_ratio = _calibrate_distance_ratio(cells, calibration_rows, agreement)
            assignment = cells.probe(rows, 1, distance_ratio)
        relaxation = _OVER_RELAXATION if 0 < iteration < final_phase_start else 1
        centroids = _update_centroids(rows, assignment, centroids, relaxation, rng).clip(low, high)
        if is_uint8:
            distortion = np.inf if is_sketch else assignment.distances.mean()
            centroids = _round_centroids(centroids, distortion)
    return centroids, assignment


def _has_uint8_values(rows: Array) -> bool:
    return rows.dtype == np.uint8 or (
        not (rows[:: len(rows) // 256 + 1] % 1).any() and rows.min() >= 0 and rows.max() <= 255
    )


def _round_centroids(centroids: Floats, distortion: float) -> Floats:
    """Round to integers if the added squared error, d/12, is below 0.4% of `distortion`.

    With integer centroids, a search for uint8 descriptors needs no float rescoring.
    """
    return np.rint(centroids) if centroids.shape[1] / 12 < 0.004 * distortion else centroids


def _calibrate_distance_ratio(cells: WordCells, rows: Array, agreement: float) -> float:
    required_ratios = cells.compute_required_ratios(rows, cells.words.scan(rows, 1).words)
    return max(float(np.quantile(required_ratios, agreement)), 1)


def _update_centroids(
    rows: Array,
    assignment: NearestWords,
    centroids: Floats,
    relaxation: float,
    rng: np.random.Generator,
) -> Floats:
    """Move each centroid `relaxation` times the way to its cluster mean.

    An empty cluster is reseeded with a row, sampled in proportion to its squared distance.
    """
    words = assignment.words[:, 0]
    sums, cluster_sizes = np.zeros(centroids.shape), np.bincount(words, minlength=len(centroids))
    accumulate_rows(rows, words, sums)
    updated: Floats = (sums / np.maximum(cluster_sizes, 1)[:, None]).astype(np.float32)
    if relaxation != 1:
        updated += np.float32(relaxation - 1) * (updated - centroids)
    empty_clusters = np.flatnonzero(cluster_sizes == 0)
    if empty_count := len(empty_clusters):
        priorities = assignment.distances[:, 0] / rng.exponential(size=len(rows))
        updated[empty_clusters] = rows[np.argpartition(-priorities, empty_count)[:empty_count]]
    return updated
