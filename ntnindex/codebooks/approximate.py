"""Approximate nearest-word search: the probe, the walk, and their calibration curves."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ntnindex._checks import Array, Ints
from ntnindex._parallel import track_progress
from ntnindex.codebooks.cells import WordCells
from ntnindex.codebooks.graph import WordGraph
from ntnindex.codebooks.sample import TrainingSample, as_shuffled_grid
from ntnindex.codebooks.words import NearestWords, QuantizedWords
from ntnindex.features.items import Features

_CALIBRATION_TOP_K = 5  # every search with top_k > 1 uses the curve measured at this value

# The probe's distance ratio is calibrated at each of these agreements.
_PROBE_AGREEMENTS = 1 - 0.5 * 0.93 ** np.arange(80)
# The walk's (degree, beam_width), in order of increasing cost.
_WALK_PARAMETERS = [
    *((degree, 1) for degree in (12, 16, 22, 28, 32, 38, 44, 52, 60, 68, 80, 96, 112, 128)),
    *((96, 2), (128, 2), (128, 3), (128, 4), (128, 6), (128, 8), (128, 12)),
]
# (cost per distance, overhead per descriptor), in units of one distance of the exact scan.
# Timed with AVX-512, and constant so that every machine selects the same strategy.
_COST_MODEL = {"probe": (1.35, 60), "walk": (1.8, 120)}
_MAX_CACHED_WORDS = 8192  # larger codebooks exceed the CPU cache
_RANKING_COST = 300  # per descriptor, for a scan or probe with top_k > 1
_MISS_RATE_MARGIN = 0.85  # new images differ from the validation set
# With fewer validation patches (one or two images), measured miss rates are scaled by the penalty.
_MIN_VALIDATION_PATCHES, _SMALL_VALIDATION_PENALTY = 48, 1.25
_MAX_GRAPH_ROWS = 1 << 20
_PROBE_VALIDATION_ROWS = 4096
_DISAGREEMENT_KEY = "roughness"  # the stored name of the neighbor disagreement


class SearchStrategy(NamedTuple):
    """A search method, its parameters, and its estimated cost per descriptor.

    `parameters` is (distance_ratio, 0) for the probe and (degree, beam_width) for the walk.
    """

    cost: float
    method: str
    parameters: tuple[float, ...] = ()


@dataclass(frozen=True)
class ApproximateSearchModel:
    """The cells, the optional graph and the calibration curves of one codebook.

    `curves` has the keys "probe1" and "probe5" and, with a graph, "walk1" and "walk5"; the digit
    is `top_k`. A curve's columns are the two search parameters, the agreement with the exact scan
    on the validation set, and the cost. With a graph, `curves` also holds the validation set's
    neighbor disagreement, which distinguishes image grids from shuffled rows.
    """

    cells: WordCells
    graph: WordGraph | None
    curves: dict[str, Array]

    @classmethod
    def train(
        cls, words: QuantizedWords, sample: TrainingSample | None, with_graph: bool = True
    ) -> "ApproximateSearchModel":
        """Train and calibrate on `sample`, or on synthetic descriptors if it is None."""
        cells, graph = WordCells.train(words), None
        # Only the walk needs intact grids, so the probe alone subsamples a real validation set.
        stride = 1
        if sample is None:
            sample = _synthesize_sample(cells, with_graph)
        elif not with_graph:
            stride = len(sample.validation) // _PROBE_VALIDATION_ROWS + 1
        if with_graph:
            graph = WordGraph.train(cells, sample.rows[: min(128 * len(words), _MAX_GRAPH_ROWS)])
        return cls(cells, graph, {})._calibrate(sample.validation, stride)

    def _calibrate(self, validation: Features, stride: int) -> "ApproximateSearchModel":
        rows, words = validation.descriptors[::stride].copy(), self.cells.words
        exact = words.scan(rows, min(_CALIBRATION_TOP_K, len(words)))
        required_ratios, curves = self.cells.compute_required_ratios(rows, exact.words), {}
        for top_k in track_progress((1, _CALIBRATION_TOP_K), "Calibrating", 2):
            curves[f"probe{top_k}"] = self._measure_probe_curve(rows, required_ratios[:, :top_k])
            if self.graph:
                exact_distances = exact.distances[:, :top_k]
                curves[f"walk{top_k}"] = self._measure_walk_curve(validation, exact_distances)
                curves[_DISAGREEMENT_KEY] = np.array(_compute_neighbor_disagreement(validation))
        if len(validation.layouts) < _MIN_VALIDATION_PATCHES:
            for curve in (curve for curve in curves.values() if curve.ndim):
                curve[:, 2] = 1 - _SMALL_VALIDATION_PENALTY * (1 - curve[:, 2])
        return replace(self, curves=curves)

    def _estimate_cost(self, method: str, distance_count: Array | float) -> Array | float:
        distance_cost, overhead = _COST_MODEL[method]
        if method == "walk" and len(self.cells.words) > _MAX_CACHED_WORDS:
            distance_cost *= 1.3  # random access causes cache misses
        return distance_cost * distance_count + overhead * 128 / max(self.cells.words.d, 32)

    def _measure_probe_curve(self, rows: Array, required_ratios: Array) -> Array:
        ratios = np.maximum(np.quantile(required_ratios, _PROBE_AGREEMENTS, method="higher"), 1)
        subsample = rows[:: len(rows) // 512 + 1].copy()
        costs = self._estimate_cost("probe", self.cells.estimate_distance_counts(subsample, ratios))
        return np.column_stack([ratios, 0 * ratios, _PROBE_AGREEMENTS, costs])

    def _measure_walk_curve(self, validation: Features, exact_distances: Array) -> Array:
        points, index = [], 0
        while index < len(_WALK_PARAMETERS):
            parameters = _WALK_PARAMETERS[index]
            result = self.search("walk", parameters, validation, exact_distances.shape[1])
            # Comparing distances instead of word indices counts ties as correct.
            agreement = float(np.mean(result.distances <= exact_distances[:, -1:]))
            distance_count = result.evaluated / len(validation)
            points.append((*parameters, agreement, self._estimate_cost("walk", distance_count)))
            if agreement >= 0.998 or distance_count > len(self.cells.words):
                break
            # The curve is sampled most densely between the agreements 0.92 and 0.99.
            index += 3 if agreement < 0.8 else 2 if not 0.92 < agreement < 0.99 else 1
        return np.array(points)

    @cached_property
    def min_cost(self) -> float:
        """A lower bound on the cost of every strategy."""
        return min(float(curve[:, 3].min()) for curve in self.curves.values() if curve.ndim)

    def select_strategy(
        self, method: str, item: Features, top_k: int, agreement: float
    ) -> SearchStrategy | None:
        """Return the cheapest strategy of `method` that reaches `agreement`, or None."""
        max_miss_rate = _MISS_RATE_MARGIN * (1 - agreement)
        if (
            method == "walk"
            and self.curves[_DISAGREEMENT_KEY] > 0.9
            and _compute_neighbor_disagreement(item) < 0.7
        ):
            # Calibrated on shuffled rows, whose miss rate is 1.5 to 5 times that of image grids.
            max_miss_rate *= 1.5
        curve = self.curves[f"{method}{1 if top_k == 1 else _CALIBRATION_TOP_K}"]
        min_agreement = 1 - max_miss_rate
        *parameters, measured, cost = curve[np.argmax(curve[:, 2] > min_agreement)].tolist()
        if measured <= min_agreement:
            return None
        ranking_cost = estimate_ranking_cost(item, top_k) if method == "probe" else 0
        return SearchStrategy(cost + ranking_cost, method, tuple(parameters))

    def search(
        self,
        method: str,
        parameters: tuple[float, ...],
        item: Features,
        top_k: int,
        hints: Ints | None = None,
    ) -> NearestWords:
        """Run the probe or the walk with the `parameters` of a `SearchStrategy`."""
        if method == "probe":
            return self.cells.probe(item.descriptors, top_k, parameters[0])
        assert self.graph
        degree, beam_width = map(int, parameters)
        return self.graph.walk(item, top_k, degree, beam_width, hints)

    def to_arrays(self) -> dict[str, Array]:
        edges = {"edges": self.graph.edges} if self.graph else {}
        return {"cells": self.cells.cell_indices, **edges, **self.curves}

    @classmethod
    def from_arrays(
        cls, words: QuantizedWords, arrays: Mapping[str, Array]
    ) -> "ApproximateSearchModel":
        prefixes = (*_COST_MODEL, _DISAGREEMENT_KEY)
        curves = {name: arrays[name] for name in arrays if name.startswith(prefixes)}
        graph = WordGraph(words, arrays["edges"]) if "edges" in arrays else None
        return cls(WordCells(words, arrays["cells"]), graph, curves)


def estimate_ranking_cost(item: Features, top_k: int) -> float:
    """Return the extra cost per descriptor of keeping `top_k` words in a scan or probe."""
    return 0 if top_k == 1 else _RANKING_COST * 128 / max(item.d, 32)


def _compute_neighbor_disagreement(item: Features) -> float:
    """Return the squared distance of grid neighbors over that of distant pairs; 1 for noise."""
    pairs = np.concatenate(
        [np.stack([layout[:-1:4], layout[1::4]]).reshape(2, -1) for layout in item.layouts], 1
    )
    pairs = pairs[:, :: pairs.shape[1] // 256 + 1]
    upper, lower = item.descriptors[pairs[:, (pairs >= 0).all(axis=0)]].astype(float)
    baseline = np.square(upper - np.roll(lower, len(lower) // 2, axis=0)).sum()
    return float(np.square(upper - lower).sum() / baseline) if baseline else 1.0


def _synthesize_sample(cells: WordCells, with_training_rows: bool) -> TrainingSample:
    """Generate descriptors as a word plus the difference of two of its neighbors.

    Only the graph needs training rows. The validation set is the same with and without them.
    """
    centroids, rng = cells.words.centroids, np.random.default_rng(0)
    neighbors = cells.probe(centroids, min(48, len(centroids)), 1.3).words
    validation_count = _PROBE_VALIDATION_ROWS
    row_count = min(32 * len(centroids), (1 << 25) // centroids.shape[1]) + validation_count
    selection = slice(row_count if with_training_rows else validation_count)
    words = rng.integers(len(centroids), size=row_count)[selection]
    ranks = rng.integers(neighbors.shape[1], size=(2, row_count))[:, selection]
    first, second = neighbors[words, ranks]
    rows = centroids[words] + centroids[first] - centroids[second]
    # Real descriptors lie farther from their words, so validation rows mix in a random word.
    random_words = centroids[rng.integers(len(centroids), size=validation_count)]
    validation = as_shuffled_grid(0.7 * rows[:validation_count] + 0.3 * random_words)
    return TrainingSample(rows[validation_count:], validation)
