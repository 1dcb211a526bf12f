"""Bindings of the coding kernels: soft assignment, bounded search, LLC and pooling."""

from typing import Any

import numpy as np

from ntnindex._checks import Array, Bytes, Floats, Ints
from ntnindex._native import (
    INT32_MAX,
    LANES,
    allocate_aligned,
    as_index_pointer,
    as_pointer,
    as_rows_struct,
    check_equal,
    check_precondition,
    check_range,
    copy_aligned,
    ffi,
    get_kernels,
    lib,
    round_up,
)
from ntnindex._native.search import Graph

MAX_BASES: int = lib.NTN_MAX_LLC_BASES


class Gaussians:
    """Word k costs constants[k] + Σ (x - means[k])² / (2 variances[k]); constants are >= 0."""

    def __init__(self, means: Array, variances: Array, constants: Array) -> None:
        self.word_count, self.dim = means.shape
        scales = np.broadcast_to(np.sqrt(0.5 / variances), means.shape).astype(np.float32)
        terms = copy_aligned(np.stack([scales, -scales * means], axis=1), np.float32)
        check_precondition(np.isfinite(terms).all(), "means / sqrt(variances) must be finite")
        check_range(constants.min(), "constants.min()", 0, np.inf)
        self._keepalive = [
            as_pointer(terms, "float"),
            as_pointer(constants.astype(np.float32), "float", self.word_count),
            as_pointer(scales.max(axis=1), "float"),
        ]
        self.struct = ffi.new("ntn_gaussians *", self._keepalive)


class QuantizedGaussians:
    """A mixture's costs as 16-bit dot products; `ntn_quantized_gaussians` has the formula.

    cost_error: the standard deviation of the rounding error in a typical descriptor's cost.
    """

    _RANGE_IN_STDS = 8  # int16 covers this many of the mixture's standard deviations each way

    def __init__(self, weights: Array, means: Array, variances: Array, constants: Array) -> None:
        self.word_count, self.dim = means.shape
        center = (weights.astype(float) @ means).astype(np.float32)
        centered, steps_per_std = means - center.astype(float), 2**15 / self._RANGE_IN_STDS
        scale = (steps_per_std / np.sqrt(weights @ (centered**2 + variances))).astype(np.float32)
        # With u = (x - center) scale, a word costs its constant + Σ a (u - m)².
        a, m = 0.5 / variances / scale.astype(float) ** 2, centered * scale
        max_norm = (4 * self.dim + self._RANGE_IN_STDS**2) * steps_per_std**2
        factors = np.stack([2**15 * a, -2 * a * m], axis=2)
        linear_norms = np.linalg.norm(factors[..., 1], axis=1)
        max_products = a.max(axis=1) * max_norm + linear_norms * np.sqrt(max_norm)
        steps = np.maximum(max_products / 2**30.9, np.abs(factors).max(axis=(1, 2)) / 32767)
        # Each rounding has a standard deviation of 1/√12 steps, times the other factor.
        mean_squares = m**2 + 0.5 / a  # E[u²]
        input_norms = (mean_squares + mean_squares**2 / 2**30).sum(axis=1)
        error_variances = (np.square(factors).sum(axis=(1, 2)) + steps**2 * input_norms) / 12
        self.cost_error = float(weights @ np.sqrt(error_variances))
        quantized_factors = copy_aligned(np.rint(factors / steps[:, None, None]), np.int16)
        offsets = constants + (a * m**2).sum(axis=1)
        self._keepalive = [
            ffi.from_buffer("int16_t[]", quantized_factors),
            *(
                as_pointer(array.clip(max=1e37).astype(np.float32), "float")
                for array in (offsets, steps)
            ),
            *(as_pointer(array, "float", self.dim) for array in (center, scale)),
        ]
        self.struct = ffi.new("ntn_quantized_gaussians *", (*self._keepalive, max_norm))


class Accumulator:
    """Sums over descriptors x with codes c, for each spatial pyramid cell and word; see `ntn_pool`.

    counts: (cell_count, K) sums of c; with `is_max_pooling`, maxima.
    moments: (order, cell_count, K, d) sums of c (x - center), then of c (x - center)².
    cell_indices: the cell of each descriptor that is added next, or None for cell 0.
    """

    def __init__(
        self, centers: Floats, order: int, cell_count: int = 1, is_max_pooling: bool = False
    ) -> None:
        self.centers, self.is_max_pooling = centers, is_max_pooling
        self.counts = np.zeros((cell_count, len(centers)))
        self.moments = allocate_aligned((order, cell_count, *centers.shape), np.float32)
        self.moments.fill(0)
        self.cell_indices: Ints | None = None

    def fork(self, rows: slice) -> "Accumulator":
        """Return an empty accumulator for the descriptors `rows`, for one thread to fill."""
        forked = Accumulator(self.centers, len(self.moments), len(self.counts), self.is_max_pooling)
        forked.cell_indices = None if self.cell_indices is None else self.cell_indices[rows]
        return forked

    def merge(self, other: "Accumulator") -> None:
        (np.maximum if self.is_max_pooling else np.add)(self.counts, other.counts, out=self.counts)
        self.moments += other.moments

    def reduce_cells(self, cells: Array) -> tuple[Array, Array]:
        """Return the counts and moments pooled over `cells`, as new float64 arrays."""
        if len(cells) == 1:
            return self.counts[cells[0]].copy(), self.moments[:, cells[0]].astype(float)
        counts = (np.max if self.is_max_pooling else np.sum)(self.counts[cells], axis=0)
        return counts, self.moments[:, cells].sum(axis=1, dtype=float)

    def make_struct(self, values: Array) -> Any:
        """Return an `ntn_pool *` for `values`. It is valid while this object's arrays are alive."""
        word_count = len(self.centers)
        return ffi.new(
            "ntn_pool *",
            (
                as_index_pointer(self.cell_indices, 0, len(self.counts), len(values)),
                as_pointer(self.centers, "float", word_count, values.shape[1]),
                as_pointer(self.counts, "double"),
                *(as_pointer(moment, "float") for moment in [*self.moments, None, None][:2]),
                word_count,
                self.is_max_pooling,
            ),
        )

    def add(self, values: Array, words: Ints, weights: Floats | None = None) -> None:
        """Add the (n, top_k) codes given by `words` and `weights`, which default to 1."""
        get_kernels().coding.pool_codes(
            as_rows_struct(values),
            as_index_pointer(words, 0, len(self.centers), len(values), words.shape[1]),
            as_pointer(weights, "float", *words.shape),
            words.shape[1],
            self.make_struct(values),
        )


def compute_llc_weights(values: Array, centroids: Floats, words: Ints) -> Floats:
    """Return the (n, top_k) weights of `words` that sum to 1 and best reconstruct each row."""
    weights, top_k = np.empty(words.shape, np.float32), words.shape[1]
    check_range(top_k, "words.shape[1]", 1, MAX_BASES)
    get_kernels().coding.compute_llc_weights(
        as_rows_struct(values),
        as_pointer(centroids, "float", len(centroids), values.shape[1]),
        as_index_pointer(words, 0, len(centroids), len(values), top_k),
        top_k,
        as_pointer(weights, "float"),
    )
    return weights


def find_greedy_path(values: Array, neighbors: Ints) -> tuple[Ints, Floats]:
    """Return the row indices in path order, and each row's distance from the previous one."""
    row_count, degree = len(values), neighbors.shape[1]
    check_range(row_count, "len(values)", 0, INT32_MAX)
    path, step_lengths = np.empty(row_count, np.int32), np.empty(row_count, np.float32)
    get_kernels().coding.find_greedy_path(
        as_rows_struct(values),
        as_index_pointer(neighbors, -1, row_count, row_count, degree),
        degree,
        as_pointer(np.empty(row_count, np.uint8), "uint8_t"),
        as_pointer(path, "int32_t"),
        as_pointer(step_lengths, "float"),
    )
    return path, step_lengths


class CodingBatch:
    """Descriptors to encode, and the `top_k` words of each; see `ntn_coding_batch`.

    With `is_soft`, `totals` receives each normalizer Σ exp(min cost - cost), and `pool` accumulates
    the codes. Codes below `min_code` may be omitted.

    evaluated: the number of costs and distances computed.
    direct_distance_count: how many of those are distances between two descriptors.
    """

    def __init__(
        self,
        values: Array,
        word_count: int,
        top_k: int,
        is_soft: bool = False,
        pool: Accumulator | None = None,
        min_code: float = 0,
    ) -> None:
        check_range(len(values), "len(values)", 0, INT32_MAX)
        check_range(top_k, "top_k", 1, word_count)
        if pool is not None:
            check_precondition(is_soft, "pool requires is_soft=True")
            check_equal(len(pool.centers), "len(pool.centers)", word_count)
        self.values, self.word_count, self.top_k = values, word_count, top_k
        self.pool, self.min_code = pool, min_code
        self.evaluated = self.direct_distance_count = 0
        self.totals = np.ones(len(values), np.float32)
        self._results = np.zeros((len(values), top_k), np.uint64)  # word 0 until a row is encoded
        self._keepalive = [
            (rows := as_rows_struct(values))[0],
            word_count,
            top_k,
            as_pointer(self._results, "uint64_t"),
            as_pointer(self.totals if is_soft else None, "float"),
            pool.make_struct(values) if pool else ffi.NULL,
            min_code,
        ]
        self.struct = ffi.new("ntn_coding_batch *", self._keepalive)
        self._keepalive.append(rows)

    def get_results(self) -> tuple[Floats, Ints]:
        """Return ascending costs or squared distances, and their words, both (n, top_k)."""
        pairs = self._results.view(np.int32)
        return pairs[:, 1::2].view(np.float32).copy(), pairs[:, ::2].copy()

    def check_gaussians(self, gaussians: Gaussians | QuantizedGaussians) -> None:
        check_equal(gaussians.word_count, "gaussians.word_count", self.word_count)
        check_equal(gaussians.dim, "gaussians.dim", self.values.shape[1])

    def search_with_bounds(
        self,
        model: Gaussians | Floats,
        neighbors: Ints,
        delta: float,
        direct: bool = False,
        is_llc: bool = False,
    ) -> None:
        """Run the search of Inoue and Shinoda over Gaussians or centroids.

        `direct` computes bounds from direct distances instead of accumulated ones.
        """
        row_count, dim = self.values.shape
        search = ffi.new("ntn_bounded_search *", {"delta": delta})
        if isinstance(model, Gaussians):
            self.check_gaussians(model)
            search.rule, search.gaussians = lib.NTN_RULE_SOFT, model.struct
        else:
            if is_llc:
                check_range(self.top_k, "top_k", 1, MAX_BASES)
            search.rule = lib.NTN_RULE_LLC if is_llc else lib.NTN_RULE_NEAREST
            search.centroids = as_pointer(model, "float", self.word_count, dim)
        path, step_lengths = find_greedy_path(self.values, neighbors)
        scratch = allocate_aligned((4, round_up(self.word_count, 64)), np.float32)
        search.path = as_pointer(path, "int32_t")
        search.step_lengths = as_pointer(step_lengths, "float")
        search.scratch = as_pointer(scratch, "float")
        if direct:
            path_indices = np.zeros(self.word_count + row_count, np.int32)
            direct_distances = np.empty(row_count, np.float32)
            search.path_indices = as_pointer(path_indices, "int32_t")
            search.direct_distances = as_pointer(direct_distances, "float")
        self.evaluated += get_kernels().coding.search_bounded(search, self.struct)
        self.direct_distance_count = search.direct_distance_count
        self.evaluated += self.direct_distance_count


class TileScorer:
    """Scores a batch 16 descriptors at a time; see `ntn_tile_scorer`."""

    def __init__(self, batch: CodingBatch, graph: Graph | None) -> None:
        word_count, dim = batch.word_count, batch.values.shape[1]
        if graph is not None:
            check_equal(graph.word_count, "graph.word_count", word_count)
        self._batch, self._graph = batch, graph
        self._keepalive: dict[str, Any] = {
            "cost_margin": -np.log(max(batch.min_code, 1e-9)),
            "graph": graph.struct if graph else ffi.NULL,
            "tile": as_pointer(allocate_aligned((3, LANES, dim), np.float32), "float"),
            "costs": as_pointer(allocate_aligned((word_count + 16, LANES), np.float32), "float"),
            "visit_marks": as_pointer(np.empty(2 * word_count, np.uint8), "uint8_t"),
            "candidates": as_pointer(np.empty((2, word_count + 16), np.int32), "int32_t"),
        }
        self._struct = ffi.new("ntn_tile_scorer *", self._keepalive)

    @classmethod
    def from_gaussians(
        cls,
        batch: CodingBatch,
        graph: Graph | None,
        gaussians: Gaussians,
        quantized_gaussians: QuantizedGaussians | None = None,
    ) -> "TileScorer":
        """Score by `gaussians`, or by `quantized_gaussians` for the tiles within their range."""
        scorer = cls(batch, graph)
        for name, model in (("gaussians", gaussians), ("quantized_gaussians", quantized_gaussians)):
            if model:
                batch.check_gaussians(model)
                scorer._keepalive[name] = model
                setattr(scorer._struct, name, model.struct)
        return scorer

    @classmethod
    def from_uint8(
        cls, batch: CodingBatch, graph: Graph, quantized: Bytes, distance_scale: float
    ) -> "TileScorer":
        """Score by `distance_scale` times the squared distance from `quantized` to the words."""
        row_count, dim = batch.values.shape
        check_equal(graph.padded_dim, "graph.padded_dim", round_up(dim, 4))
        check_range(distance_scale, "distance_scale", 0, 1e30)
        if batch.pool is not None:
            check_equal(len(batch.pool.moments), "the moment order for uint8 costs", 0)
        scorer = cls(batch, graph)
        scorer._struct.bytes = as_pointer(quantized, "uint8_t", row_count, graph.padded_dim)
        scorer._struct.quad_count = graph.padded_dim // 4
        scorer._struct.distance_scale = distance_scale
        scorer._keepalive["bytes"] = quantized
        return scorer

    def scan(self) -> None:
        """Score all words."""
        self._batch.evaluated += get_kernels().coding.scan_soft(self._struct, self._batch.struct)

    def walk(
        self, grids: list[tuple[Ints, Ints | None]], degree: int, max_missed_mass: float
    ) -> None:
        """Walk the graph for each (layout, hints) in `grids`.

        If `max_missed_mass` > 0, the degree rises while the walk misses a larger fraction of mass.
        """
        check_precondition(self._graph, "walk requires a graph")
        check_range(degree, "degree", 1, 2**20 - 1)
        check_range(max_missed_mass, "max_missed_mass", 0, np.inf)
        self._struct.degree = self._struct.min_degree = degree
        self._struct.max_missed_mass = max_missed_mass
        for layout, hints in grids:
            self._batch.evaluated += get_kernels().coding.walk_soft(
                self._struct,
                self._batch.struct,
                as_index_pointer(layout, -1, len(self._batch.values)),
                as_index_pointer(hints, -1, self._batch.word_count, *layout.shape),
                *layout.shape,
            )
