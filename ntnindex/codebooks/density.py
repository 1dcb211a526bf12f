"""Soft assignment, c[k] ∝ exp(-cost[k]), with each search method."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ntnindex._checks import Array, Floats, Ints
from ntnindex._native.coding import (
    Accumulator,
    CodingBatch,
    Gaussians,
    QuantizedGaussians,
    TileScorer,
)
from ntnindex._native.search import Graph
from ntnindex._parallel import map_ordered
from ntnindex.codebooks.bounds import search_with_bounds
from ntnindex.codebooks.graph import NEIGHBOR_COUNT, RANKED_WORD_COUNT, learn_edges
from ntnindex.codebooks.search import Search
from ntnindex.codebooks.words import QuantizedWords
from ntnindex.features.items import Features

_DEFAULT_AGREEMENT = 0.99
_MAX_COST_ERROR = 0.1  # from 16-bit quantization, in an approximate search
_MAX_STEP_COST = 0.02  # of one squared quantization step; above it, 7 bits are too coarse
_MIN_WALK_WORDS, _MIN_WALK_ROWS = 64, 1024  # below either, the scan is as fast as the walk
_MAX_GRAPH_ROWS = 1 << 16
_CHUNK_ROWS = 16384  # constant, so that sums do not depend on the thread count


class TopPosteriors(NamedTuple):
    """The `top_k` most probable words of n descriptors, in descending order of probability."""

    costs: Floats  # (n, top_k)
    words: Ints  # (n, top_k)
    normalizers: Floats  # (n,): Σ exp(minimum cost - cost) over all words
    evaluated: int  # the total number of costs computed

    def compute_weights(self) -> Floats:
        """Return the (n, top_k) posterior probabilities."""
        return np.asarray(np.exp(self.costs[:, :1] - self.costs) / self.normalizers[:, None])


class Density(ABC):
    """One Gaussian per word, and the graph over them that the walk follows."""

    def __init__(self, word_count: int) -> None:
        self._word_count = word_count

    @property
    @abstractmethod
    def gaussians(self) -> Gaussians: ...

    @property
    @abstractmethod
    def graph(self) -> Graph: ...

    @abstractmethod
    def _create_scorer(self, batch: CodingBatch, graph: Graph | None, exact: bool) -> TileScorer:
        """Create a scorer for `batch`. Unless `exact`, it may use quantized arithmetic."""

    def encode(
        self,
        item: Features,
        search: Search,
        top_k: int = 1,
        accumulator: Accumulator | None = None,
        hints: Ints | None = None,
        soft: bool = True,
    ) -> TopPosteriors:
        """Return the `top_k` words of each descriptor, and add the full codes to `accumulator`.

        If `soft` is false, the words are ranked but posteriors are not computed.
        """
        max_missed_mass = 1 - (_DEFAULT_AGREEMENT if search.agreement is None else search.agreement)
        rows = item.descriptors
        if search.method == "exact" or (search.method != "bounds" and not max_missed_mass):
            return self.scan(rows, top_k, accumulator, soft)
        if search.method == "bounds":
            batch = self._create_batch(rows, top_k, accumulator, soft, 0)
            search_with_bounds(batch, item, self.gaussians, search)
        elif self._should_walk(item, search.method):
            batch = self._create_batch(rows, top_k, accumulator, soft, max_missed_mass)
            padded = None if hints is None else np.append(hints, np.int32(-1))
            self._create_scorer(batch, self.graph, exact=False).walk(
                [(layout, None if padded is None else padded[layout]) for layout in item.layouts],
                search.effort or _compute_min_degree(max_missed_mass),
                0 if search.effort else max_missed_mass,
            )
        else:
            return self.scan(rows, top_k, accumulator, soft, max_missed_mass)
        return TopPosteriors(*batch.get_results(), batch.totals, batch.evaluated)

    def _should_walk(self, item: Features, method: str) -> bool:
        is_faster = self._word_count >= _MIN_WALK_WORDS and len(item) >= _MIN_WALK_ROWS
        return bool(item.layouts) and (method == "walk" or (method == "auto" and is_faster))

    def _create_batch(
        self,
        rows: Array,
        top_k: int,
        accumulator: Accumulator | None,
        soft: bool,
        max_missed_mass: float,
    ) -> CodingBatch:
        # Skipping small weights saves time only when moments are accumulated. VLFeat's threshold
        # is 1e-6.
        has_moments = accumulator and len(accumulator.moments)
        min_weight = max(min(max_missed_mass / 2, 0.01), 1e-6) if has_moments else 0
        return CodingBatch(rows, self._word_count, top_k, soft, accumulator, min_weight)

    def scan(
        self,
        rows: Array,
        top_k: int = 1,
        accumulator: Accumulator | None = None,
        soft: bool = True,
        max_missed_mass: float = 0,
    ) -> TopPosteriors:
        """Score every word, in parallel. The result is exact if `max_missed_mass` is 0."""

        def scan_chunk(start: int) -> CodingBatch:
            span = slice(start, start + _CHUNK_ROWS)
            chunk_accumulator = accumulator.fork(span) if accumulator else None
            batch = self._create_batch(rows[span], top_k, chunk_accumulator, soft, max_missed_mass)
            self._create_scorer(batch, None, exact=not max_missed_mass).scan()
            return batch

        chunk_results = []
        for batch in map_ordered(scan_chunk, range(0, max(len(rows), 1), _CHUNK_ROWS)):
            chunk_results.append((*batch.get_results(), batch.totals))
            if accumulator and batch.pool:
                accumulator.merge(batch.pool)
        costs, words, normalizers = map(np.concatenate, zip(*chunk_results, strict=True))
        return TopPosteriors(costs, words, normalizers, len(rows) * self._word_count)


def _compute_min_degree(max_missed_mass: float) -> int:
    """Return the lower limit of the walk's adaptive degree, which blank areas would drive down."""
    return round(6 * math.pow(max_missed_mass, -0.3))


class MixtureDensity(Density):
    """Weighted diagonal Gaussians. The log-likelihood of word k is `max_log_peak` - cost[k]."""

    def __init__(self, weights: Floats, means: Floats, variances: Floats) -> None:
        super().__init__(len(weights))
        self._weights, self._means, self._variances = weights, means, variances
        variances = variances.astype(float)
        with np.errstate(divide="ignore"):
            log_weights = np.log(weights.astype(float))
        log_peaks = log_weights - np.log(2 * np.pi * variances).sum(axis=1) / 2
        self.max_log_peak = float(log_peaks.max())
        self._constants = self.max_log_peak - log_peaks
        self._gaussians = Gaussians(means, variances, self._constants)

    @property
    def gaussians(self) -> Gaussians:
        return self._gaussians

    @cached_property
    def _quantized_gaussians(self) -> QuantizedGaussians | None:
        quantized = QuantizedGaussians(self._weights, self._means, self._variances, self._constants)
        return quantized if quantized.cost_error < _MAX_COST_ERROR else None

    def _create_scorer(self, batch: CodingBatch, graph: Graph | None, exact: bool) -> TileScorer:
        quantized = None if exact else self._quantized_gaussians
        return TileScorer.from_gaussians(batch, graph, self.gaussians, quantized)

    @cached_property
    def edges(self) -> Array:
        """The (K, degree) graph edges, learned from random samples of the mixture itself."""
        rng, word_count = np.random.default_rng(0), self._word_count
        sample_counts = np.ceil(self._weights * min(256 * word_count, _MAX_GRAPH_ROWS)).astype(int)
        components = np.repeat(np.arange(word_count), sample_counts + 4)
        noise = rng.standard_normal((len(components), self.gaussians.dim), np.float32)
        samples = self._means[components] + noise * np.sqrt(self._variances)[components]
        ranked = self.scan(samples, min(RANKED_WORD_COUNT, word_count), soft=False)
        neighbors = self.scan(self._means, min(NEIGHBOR_COUNT, word_count), soft=False)
        return learn_edges(ranked.words, neighbors.words)

    @cached_property
    def graph(self) -> Graph:
        return Graph(np.empty((self._word_count, 0), np.uint8), self.edges.astype(np.int32))

    def compute_log_likelihoods(self, posteriors: TopPosteriors) -> Array:
        """Return the (n,) float64 log density of the mixture at each descriptor."""
        log_normalizers = np.log(posteriors.normalizers, dtype=float)
        return np.asarray(self.max_log_peak + log_normalizers - posteriors.costs[:, 0])


class KernelDensity(Density):
    """The kernels exp(-γ |x - word|² / 2), evaluated in uint8 where that is accurate enough."""

    def __init__(self, words: QuantizedWords, gamma: float, get_graph: Callable[[], Graph]) -> None:
        super().__init__(len(words))
        self._words, self._gamma, self._get_graph = words, gamma, get_graph

    @property
    def graph(self) -> Graph:
        return self._get_graph()

    @cached_property
    def gaussians(self) -> Gaussians:
        variance = np.array(1 / self._gamma)
        return Gaussians(self._words.centroids, variance, np.zeros(self._word_count))

    @cached_property
    def _edgeless_graph(self) -> Graph:
        """The uint8 words for a scan, which follows no edges."""
        return Graph(self._words.uint8_centroids, np.zeros((self._word_count, 1), np.int32))

    def _create_scorer(self, batch: CodingBatch, graph: Graph | None, exact: bool) -> TileScorer:
        quantized, errors = self._words.quantize(batch.values)
        step_cost = self._gamma / 2 * self._words.quantization_grid.step**2
        # Rounding alone moves a row by less than √d steps, so a larger error means clipping.
        clipped_count = np.count_nonzero(errors > np.sqrt(quantized.shape[1]))
        is_accurate = clipped_count <= 0.01 * len(errors) and step_cost < _MAX_STEP_COST
        # Lossy quantization moves about 2% of each code's mass, more than the default agreement
        # allows. The errors cancel in a sum, so it is used for pooled codes only.
        allows_loss = not exact and batch.pool is not None and is_accurate
        if allows_loss or (self._words.is_lossless(errors) and step_cost <= 1e30):
            return TileScorer.from_uint8(batch, graph or self._edgeless_graph, quantized, step_cost)
        return TileScorer.from_gaussians(batch, graph, self.gaussians)
