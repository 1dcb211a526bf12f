"""Expectation-maximization (EM) for mixtures of diagonal Gaussians."""

from typing import NamedTuple

import numpy as np

from ntnindex._checks import Array, Floats
from ntnindex._native.coding import Accumulator
from ntnindex._parallel import track_progress
from ntnindex.codebooks.density import MixtureDensity
from ntnindex.codebooks.kmeans import train_kmeans
from ntnindex.codebooks.words import QuantizationGrid, QuantizedWords

MIN_VARIANCE = 1e-30


class MixtureParameters(NamedTuple):
    weights: Floats  # (K,)
    means: Floats  # (K, d)
    variances: Floats  # (K, d)


def fit_mixture(
    rows: Array,
    initial: int | MixtureParameters,
    max_iterations: int,
    tolerance: float,
    relative_floor: float,
    seed: int,
) -> MixtureParameters:
    """Run EM until the mean log-likelihood changes by less than `tolerance`.

    `initial` holds the initial parameters, or the component count for a k-means initialization.
    Each variance is at least `relative_floor` times that of `rows` in the same dimension.
    """
    data_variances = rows[:: len(rows) // 16384 + 1].var(axis=0, dtype=float)
    # A constant dimension uses the largest variance as its scale.
    scales = np.where(data_variances > 0, data_variances, data_variances.max() or 1)
    min_variances = np.maximum(relative_floor * scales, 2 * MIN_VARIANCE)
    if isinstance(initial, int):
        centroids = train_kmeans(rows, initial, seed=seed)
        words = QuantizedWords(centroids, QuantizationGrid.fit(centroids, rows))
        accumulator = Accumulator(words.centroids, 2)
        accumulator.add(rows, words.scan(rows, 1).words)
        initial = _estimate_parameters(accumulator, min_variances)
    parameters, previous_log_likelihood = initial, -np.inf
    for _ in track_progress(range(max_iterations), "Learning Gaussians", max_iterations):
        density, accumulator = MixtureDensity(*parameters), Accumulator(parameters.means, 2)
        posteriors = density.scan(rows, accumulator=accumulator)
        log_likelihood = density.compute_log_likelihoods(posteriors).mean()
        parameters = _estimate_parameters(accumulator, min_variances)
        if abs(log_likelihood - previous_log_likelihood) < tolerance:
            break
        previous_log_likelihood = log_likelihood
    return parameters


def _estimate_parameters(accumulator: Accumulator, min_variances: Array) -> MixtureParameters:
    """Run the M step. Moments are centered on the previous means, which avoids cancellation."""
    counts = np.maximum(accumulator.counts[0], 1e-10)  # an empty component keeps its mean
    mean_shifts, second_moments = accumulator.moments[:, 0] / counts[:, None]
    variances = np.maximum(second_moments - mean_shifts**2, min_variances)
    parameters = counts / counts.sum(), accumulator.centers + mean_shifts, variances
    return MixtureParameters(*(array.astype(np.float32) for array in parameters))
