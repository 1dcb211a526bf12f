"""Bindings of the nearest-word search kernels, and the memory layouts that they read."""

from typing import Any

import numpy as np

from ntnindex._checks import Array, Bytes, Floats, Ints
from ntnindex._native import (
    INT32_MAX,
    LANES,
    NO_RESULT,
    allocate_aligned,
    as_index_pointer,
    as_pointer,
    as_rows_struct,
    check_equal,
    check_multiple,
    check_precondition,
    check_range,
    copy_aligned,
    ffi,
    get_kernels,
    lib,
    round_up,
)

GROUP_WORDS: int = lib.NTN_MAX_GROUP_BLOCKS * LANES
WALK_DEPTH: int = lib.NTN_MAX_WALK_DEPTH
_RESULTS_TYPE = ffi.typeof("uint64_t[]")


def _compute_norms(words: Bytes) -> tuple[Ints, int]:
    """Return each |c|², and `max_narrow_norm`: by Cauchy–Schwarz, (x·c)² <= |x|² |c|² < 2³²."""
    word_count, padded_dim = words.shape
    check_multiple(padded_dim, "words.shape[1]", 4)
    check_range(words.max(initial=0), "words.max()", 0, 127)
    half_norms = np.empty((2, word_count), np.int32)
    get_kernels().search.compute_half_norms(
        as_pointer(words, "uint8_t"), word_count, padded_dim // 4, as_pointer(half_norms, "int32_t")
    )
    return half_norms[0] + half_norms[1], (2**32 - 1) // max(int(half_norms.max(initial=0)), 2)


def quantize(values: Array, offset: Floats, step: float) -> tuple[Bytes, Floats]:
    """Return 7-bit rows, zero-padded to a multiple of 4, and their errors in units of `step`."""
    row_count, dim = values.shape
    quantized = allocate_aligned((row_count, round_up(dim, 4)), np.uint8)
    errors = np.empty(row_count, np.float32)
    get_kernels().search.quantize_rows(
        as_rows_struct(values),
        as_pointer(offset, "float", dim),
        step,
        as_pointer(quantized, "uint8_t"),
        as_pointer(errors, "float"),
    )
    return quantized, errors


def accumulate_rows(values: Array, words: Ints, sums: Array) -> None:
    """sums[words[i]] += values[i]"""
    get_kernels().search.accumulate_rows(
        as_rows_struct(values),
        as_index_pointer(words, 0, len(sums), len(values)),
        as_pointer(sums, "double", len(sums), values.shape[1]),
    )


class WordBlocks:
    """Words in the layout of `ntn_blocks`, in groups of up to GROUP_WORDS.

    `groups` has the group index of each word. By default, consecutive words form a group.
    """

    def __init__(self, words: Bytes, groups: Ints | None = None) -> None:
        self.word_count, self.padded_dim = words.shape
        if groups is None:
            groups = np.arange(self.word_count, dtype=np.int32) // GROUP_WORDS
        sizes = np.bincount(groups)
        for size in (sizes.min(), sizes.max()):
            check_range(size, "the size of a group", 1, GROUP_WORDS)
        group_starts = np.append(0, np.cumsum(-(-sizes // LANES))).astype(np.int32)
        order = np.argsort(groups, kind="stable")
        indices_in_group = np.arange(self.word_count) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        lanes = np.repeat(group_starts[:-1] * LANES, sizes) + indices_in_group

        self.group_count, self.lane_count = len(sizes), int(group_starts[-1]) * LANES
        lane_words = np.zeros(self.lane_count, np.int32)
        lane_words[lanes] = order
        bias = copy_aligned(np.full(self.lane_count, INT32_MAX), np.int32)
        norms, max_narrow_norm = _compute_norms(words)
        bias[lanes] = 64 * norms[order] + indices_in_group // LANES
        quads = words.view(np.uint32).take(lane_words, axis=0)
        quads[bias == INT32_MAX] = 0
        blocks = copy_aligned(quads.reshape(-1, LANES, quads.shape[1]).swapaxes(1, 2), np.uint32)
        self._keepalive = [
            as_pointer(blocks.view(np.uint8), "uint8_t"),
            *(as_pointer(array, "int32_t") for array in (bias, lane_words, group_starts)),
        ]
        self.struct = ffi.new("ntn_blocks *", (*self._keepalive, self.group_count, max_narrow_norm))


def project(values: Bytes, matrix: Array, offsets: Floats, scale: float) -> Bytes:
    """Return clip(floor(scale values @ matrixᵀ + offsets), 0, 127).

    The elements of `matrix` are integers in [-63, 63].
    """
    axes = WordBlocks(np.ascontiguousarray(matrix + 64, np.uint8))
    check_precondition(np.isfinite(scale * offsets).all(), "scale and offsets must be finite")
    sketches = allocate_aligned((len(values), axes.lane_count), np.uint8)
    get_kernels().search.project_rows(
        as_pointer(values, "uint8_t", len(values), axes.padded_dim),
        len(values),
        axes.padded_dim // 4,
        axes.struct,
        as_pointer(offsets, "float", axes.lane_count),
        scale,
        as_pointer(sketches, "uint8_t"),
    )
    return sketches


class ExactSearch:
    """Exact search of (K, d) centroids within `max_error` steps of offset + step·words."""

    def __init__(
        self, centroids: Floats, words: Bytes, offset: Floats, step: float, max_error: float
    ) -> None:
        self._word_count, self._dim = centroids.shape
        check_range(self._dim, "centroids.shape[1]", 0, lib.NTN_MAX_DIM)
        check_equal(words.shape, "words.shape", (self._word_count, round_up(self._dim, 4)))
        self._blocks = WordBlocks(words)
        self._keepalive = as_pointer(centroids, "float"), as_pointer(offset, "float", self._dim)
        is_identity = step == 1 and not offset.any()
        self._struct = ffi.new(
            "ntn_codebook *",
            (self._blocks.struct[0], *self._keepalive, step, max_error, self._dim, is_identity),
        )

    def __call__(self, values: Array, top_k: int) -> tuple[Ints, bool]:
        """Return (n, top_k, 2) pairs of a word and the bits of its float32 squared distance.

        The second result is False if a value is NaN, or may exceed 1e15 in magnitude.
        """
        (row_count, dim), is_float = values.shape, values.dtype.char != "B"
        if dim != self._dim or not 0 < top_k <= self._word_count:  # avoids two calls per search
            check_equal(dim, "values.shape[1]", self._dim)
            check_range(top_k, "top_k", 1, self._word_count)
        results = np.empty((row_count, top_k, 2), np.int32)
        data = as_pointer(values, "float" if is_float else "uint8_t")
        is_in_range = get_kernels().search.search_exact(
            self._struct, data, is_float, row_count, top_k, ffi.from_buffer(_RESULTS_TYPE, results)
        )
        return results, is_in_range == 1


class Graph:
    """Quantized words and their (K, degree) neighbors; see `ntn_graph`."""

    def __init__(self, words: Bytes, edges: Ints) -> None:
        (self.word_count, self.padded_dim), self.degree = words.shape, edges.shape[1]
        norms, max_narrow_norm = _compute_norms(words)
        self._keepalive = [
            as_pointer(words, "uint8_t"),
            as_pointer(norms, "int32_t"),
            as_index_pointer(edges, 0, self.word_count, self.word_count, self.degree),
        ]
        self.struct = ffi.new(
            "ntn_graph *", (*self._keepalive, self.word_count, self.degree, max_narrow_norm)
        )


class SearchBatch:
    """7-bit descriptors and their nearest words; see `ntn_search_batch`.

    `probe` and `walk` return the number of distances computed.
    """

    def __init__(self, descriptors: Bytes, top_k: int) -> None:
        self._row_count, self._padded_dim = descriptors.shape
        check_range(self._row_count, "len(descriptors)", 0, INT32_MAX)
        check_range(top_k, "top_k", 1, INT32_MAX)
        check_range(self._padded_dim, "descriptors.shape[1]", 0, lib.NTN_MAX_DIM)
        check_multiple(self._padded_dim, "descriptors.shape[1]", 4)
        self._results = np.full((self._row_count, top_k), NO_RESULT, np.uint64)
        self._centroid_count: int | None = None  # set if rescoring is enabled
        self._keepalive: list[Any] = [
            as_pointer(descriptors, "uint8_t"),
            self._row_count,
            self._padded_dim // 4,
            top_k,
            as_pointer(self._results, "uint64_t"),
            *(as_pointer(row, "int32_t") for row in np.empty((2, self._row_count), np.int32)),
        ]
        self._struct = ffi.new("ntn_search_batch *", self._keepalive)

    def enable_rescoring(
        self, values: Array, centroids: Floats, error_bounds: Floats, step: float
    ) -> None:
        """Rank by float distance the words that lie within `error_bounds` steps of a result."""
        check_equal(len(values), "len(values)", self._row_count)
        self._centroid_count = len(centroids)
        self._keepalive += [values, centroids, error_bounds]
        self._struct.centroids = as_pointer(centroids, "float", len(centroids), values.shape[1])
        self._struct.values = (rows := as_rows_struct(values))[0]
        self._struct.error_bounds = as_pointer(error_bounds, "float", rows.row_count)
        self._struct.step = step

    def _check_words(self, words: WordBlocks | Graph) -> None:
        check_equal(words.padded_dim, "words.padded_dim", self._padded_dim)
        if self._centroid_count is not None:
            check_equal(words.word_count, "words.word_count", self._centroid_count)

    def probe(self, centers: WordBlocks, cells: WordBlocks, max_ratio: float) -> int:
        """Scan the cells whose center is within `max_ratio` times the minimum squared distance."""
        self._check_words(cells)
        check_equal(centers.padded_dim, "centers.padded_dim", cells.padded_dim)
        check_equal(centers.word_count, "centers.word_count", cells.group_count)
        check_precondition(
            1 <= max_ratio < np.inf, "max_ratio must be finite and at least 1, got {}", max_ratio
        )
        keys = allocate_aligned((8, centers.lane_count), np.int32)
        queues = np.empty((cells.group_count, lib.NTN_QUEUE_CAPACITY + 1), np.int32)
        distance_count: int = get_kernels().search.probe_cells(
            self._struct,
            centers.struct,
            cells.struct,
            max_ratio,
            as_pointer(keys, "int32_t"),
            as_pointer(queues, "int32_t"),
        )
        return distance_count

    def walk(
        self, graph: Graph, layout: Ints, hints: Ints | None, degree: int, beam_width: int
    ) -> int:
        """Walk `graph` for the rows in `layout`, starting from the words in `hints`."""
        self._check_words(graph)
        check_range(degree, "degree", 1, graph.degree)
        check_range(beam_width, "beam_width", 1, WALK_DEPTH)
        distance_count: int = get_kernels().search.walk_graph(
            self._struct,
            graph.struct,
            as_index_pointer(layout, -1, self._row_count),
            as_index_pointer(hints, -1, graph.word_count, *layout.shape),
            *layout.shape,
            degree,
            beam_width,
            as_pointer(np.empty(2 * graph.word_count, np.uint8), "uint8_t"),
            as_pointer(np.empty(graph.word_count + 16, np.int32), "int32_t"),
        )
        return distance_count

    def get_results(self) -> tuple[Floats, Ints]:
        """Return squared distances and words, both (n, top_k). A missing result has word -1."""
        pairs = self._results.view(np.int32)
        distances = pairs[:, 1::2]
        if self._centroid_count is not None:
            distances = distances.view(np.float32)
        return distances.astype(np.float32), pairs[:, ::2].copy()
