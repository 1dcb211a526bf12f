"""The probe: words are clustered into cells, and a descriptor scans only the nearest cells."""

from functools import cached_property

import numpy as np

from ntnindex._checks import Array, Bytes, Ints
from ntnindex._native import LANES
from ntnindex._native.search import GROUP_WORDS, WordBlocks, accumulate_rows
from ntnindex.codebooks.words import NearestWords, QuantizedWords


class WordCells:
    """A partition of the words: `cell_indices` (K,) holds the cell of each word.

    The center of a cell is the mean of its words.
    """

    def __init__(self, words: QuantizedWords, cell_indices: Ints) -> None:
        self.words, self.cell_indices = words, cell_indices

    @cached_property
    def _word_blocks(self) -> WordBlocks:
        return WordBlocks(self.words.uint8_centroids, self.cell_indices)

    @cached_property
    def _centers(self) -> Bytes:
        return _compute_centers(self.words.uint8_centroids, self.cell_indices)

    @cached_property
    def _center_blocks(self) -> WordBlocks:
        return WordBlocks(self._centers)

    @classmethod
    def train(cls, words: QuantizedWords, initial_cells: Ints | None = None) -> "WordCells":
        """Cluster the words by k-means: ten iterations, or one from `initial_cells`."""
        centroids = words.uint8_centroids
        if initial_cells is None:
            # Scoring C centers, then some tens of cells of K/C words, is cheapest near C = 3√K.
            cell_count = max(1, min(len(words) // 32, round(3 * len(words) ** 0.5)))
            cell_count = cell_count if cell_count < 16 else cell_count // 16 * 16
            seed_words = np.random.default_rng(0).choice(len(words), cell_count, replace=False)
            cell_indices = _assign_cells(centroids, centroids[seed_words])
        else:
            cell_indices = initial_cells
        for _ in range(10 if initial_cells is None else 1):
            cell_indices = _assign_cells(centroids, _compute_centers(centroids, cell_indices))
        return cls(words, _split_large_cells(cell_indices))

    def probe(self, rows: Array, top_k: int, distance_ratio: float) -> NearestWords:
        """Scan the cells whose squared center distance is ≤ `distance_ratio` × the minimum."""

        def probe_chunk(chunk: Array) -> NearestWords:
            batch = self.words.create_batch(chunk, top_k)
            distance_count = batch.probe(self._center_blocks, self._word_blocks, distance_ratio)
            return NearestWords(*batch.get_results(), distance_count)

        result = self.words.search_in_chunks(rows, probe_chunk)
        return self.words.rescan_incomplete_rows(rows, result)

    def compute_required_ratios(self, rows: Array, target_words: Ints) -> Array:
        """Return the minimum `distance_ratio` that finds each of the (n, m) `target_words`."""
        points = self.words.quantize(rows)[0]
        min_distances = QuantizedWords.from_uint8(self._centers).scan(points, 1).distances
        target_centers = self._centers.astype(np.int16)[self.cell_indices[target_words]]
        differences = target_centers - points[:, None]
        distances = np.einsum("ijk,ijk->ij", differences, differences, dtype=np.int32)
        return np.asarray((distances + 0.5) / np.maximum(min_distances, 0.5))

    def estimate_distance_counts(self, rows: Array, distance_ratios: Array) -> Array:
        """Return the mean distance count per row at each of the ascending `distance_ratios`."""
        points, centers = self.words.quantize(rows)[0].astype(float), self._centers.astype(float)
        distances = (points**2).sum(1)[:, None] + (centers**2).sum(1) - 2 * points @ centers.T
        ratios = distances / np.maximum(distances.min(axis=1, keepdims=True), 0.5)
        lane_counts = np.tile(-(-np.bincount(self.cell_indices) // LANES) * LANES, len(rows))
        bins = distance_ratios.searchsorted(ratios.ravel())
        increments = np.bincount(bins, lane_counts, len(distance_ratios) + 1)
        return np.asarray(self._center_blocks.lane_count + increments[:-1].cumsum() / len(rows))


def _compact_labels(labels: Array) -> Ints:
    """Renumber `labels` consecutively from 0, preserving their order."""
    return np.asarray(np.cumsum(np.bincount(labels) > 0, dtype=np.int32)[labels] - 1)


def _assign_cells(words: Bytes, centers: Bytes) -> Ints:
    return _compact_labels(QuantizedWords.from_uint8(centers).scan(words, 1).words[:, 0])


def _compute_centers(words: Bytes, cell_indices: Ints) -> Bytes:
    cell_sizes = np.bincount(cell_indices)
    sums = np.zeros((len(cell_sizes), words.shape[1]))
    accumulate_rows(words, cell_indices, sums)
    return np.asarray(np.rint(sums / cell_sizes[:, None]), np.uint8)


def _split_large_cells(cell_indices: Ints) -> Ints:
    """Split each cell of more than `GROUP_WORDS` words, the limit of one kernel scan."""
    cell_sizes, word_count = np.bincount(cell_indices), len(cell_indices)
    cell_starts = np.repeat(np.cumsum(cell_sizes) - cell_sizes, cell_sizes)
    ranks_in_cell = np.empty(word_count, np.int64)
    ranks_in_cell[np.argsort(cell_indices, kind="stable")] = np.arange(word_count) - cell_starts
    return _compact_labels(cell_indices + len(cell_sizes) * (ranks_in_cell // GROUP_WORDS))
