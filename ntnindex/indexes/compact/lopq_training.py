"""Train a rotation and a product quantizer per cell (Kalantidis and Avrithis, CVPR 2014).

The paper fits both to a cell's own residuals, of which it has 100,000 or more. With 1,000, each
codeword would overfit about four. The cells therefore share data:

- A cell's rotation also uses the vectors just outside it, with lower weights.
- Rotated residuals are similarly distributed in all cells, as the axes are ordered by variance and
  oriented by skewness. One quantizer is trained on all of them, which is the paper's LOR+PQ.
- For LOPQ, each cell rescales that quantizer and continues k-means, with a prior of
  `_PRIOR_WEIGHT` residuals at each initial codeword. With much data this is the paper's k-means.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ntnindex._checks import Array, Floats, Ints
from ntnindex._faiss.coarse_quantizer import CoarseQuantizer
from ntnindex._native.lopq import CODEWORD_COUNT, LOPQModel, ProductQuantizers, to_float16
from ntnindex._native.matching import group_by_key
from ntnindex._parallel import map_ordered, split_range, track_progress
from ntnindex.codebooks.kmeans import train_kmeans
from ntnindex.features.pca import decompose_covariance
from ntnindex.indexes.compact.rotations import allocate_eigenvalues

_COARSE_ITERATIONS = 24
_CELLS_PER_VECTOR = 4  # the nearest cells that may use a training vector
_SOFTNESS = 0.1  # the relative increase in squared distance that divides a weight by e
_MIN_WEIGHT = 0.03
_ROWS_PER_AXIS = 8  # a cell with more gives its neighbors' vectors less weight
_MIN_LOCAL_ROWS = 32  # or the dimension if larger; a cell with fewer uses the global model
_PRIOR_WEIGHT = 16
_MAX_SHARED_ROWS = 1 << 18
_SHARED_ITERATIONS = 32


class _PartModel(NamedTuple):
    """The distinct rotations and quantizers of one part, and each cell's index into them."""

    rotations: list[Floats]
    rotation_indices: Ints
    quantizers: list[Floats]  # each is (dim, 256) codewords
    quantizer_indices: Ints
    refinement: Floats | None


def train_lopq(
    vectors: Array,
    part_count: int,
    centroid_count: int,
    subvector_count: int,
    refinement_count: int,
    has_local_quantizers: bool,
) -> LOPQModel:
    """Train on at least max(centroid_count, 256) vectors.

    `subvector_count` and `refinement_count` are the subvectors of the two stages in one part.
    """
    rng = np.random.default_rng(0)
    parts = [np.ascontiguousarray(part) for part in np.split(vectors, part_count, axis=1)]
    sample_rows = rng.permutation(len(vectors))[: max(256 * centroid_count, 1 << 18)]
    centroids = np.stack(
        [train_kmeans(part[sample_rows], centroid_count, _COARSE_ITERATIONS) for part in parts]
    )
    part_residuals = list(map(_CellResiduals, parts, centroids))
    # No residual is longer than 2**14 units, so float16 can represent every codeword.
    max_norm = max(*(residuals.max_norm for residuals in part_residuals), 1e-30)
    unit = float(2 ** np.ceil(np.log2(max_norm) - 14))
    models = [
        _PartTrainer(residuals, unit, rng).train(
            subvector_count, refinement_count, has_local_quantizers
        )
        for residuals in part_residuals
    ]

    def create_stage(tables: list[tuple[list[Floats], Ints]], count: int) -> ProductQuantizers:
        quantizers, indices = _concatenate_tables(tables)
        codewords = np.stack([to_float16(quantizer, unit) for quantizer in quantizers])
        return ProductQuantizers(codewords, unit, count, indices)

    rotations, rotation_indices = _concatenate_tables(
        [(model.rotations, model.rotation_indices) for model in models]
    )
    first_stage = create_stage(
        [(model.quantizers, model.quantizer_indices) for model in models], subvector_count
    )
    refinements = [
        ([model.refinement], np.zeros(centroid_count, np.int32))
        for model in models
        if model.refinement is not None
    ]
    second_stage = create_stage(refinements, refinement_count) if refinements else None
    return LOPQModel(centroids, np.stack(rotations), rotation_indices, first_stage, second_stage)


def _concatenate_tables(tables: list[tuple[list[Floats], Ints]]) -> tuple[list[Floats], Ints]:
    """Concatenate each part's arrays, and offset its indices into them to match."""
    arrays: list[Floats] = []
    indices = []
    for part_arrays, part_indices in tables:
        indices.append(part_indices + len(arrays))
        arrays += part_arrays
    return arrays, np.concatenate(indices).astype(np.int32)


class _CellResiduals:
    """The training vectors in and near each cell."""

    def __init__(self, vectors: Array, centroids: Floats) -> None:
        self._vectors, self._centroids, self.dim = vectors, centroids, centroids.shape[1]
        coarse_quantizer = CoarseQuantizer(centroids[None])
        results = [
            coarse_quantizer.search(vectors[span], _CELLS_PER_VECTOR)
            for span in split_range(len(vectors), 65536, 65536)
        ]
        distances, cells = map(np.concatenate, zip(*results, strict=True))
        self.max_norm = float(np.sqrt(distances.max()))
        self._nearest_cells = cells[:, 0].astype(np.int32)
        self.cell_sizes = np.bincount(self._nearest_cells, minlength=len(centroids))
        min_distances = distances[:, :1].astype(float).clip(1e-35)
        weights = np.exp(np.minimum(1 - distances / min_distances, 0) / _SOFTNESS)
        neighbor_weights = _ROWS_PER_AXIS * self.dim / np.maximum(self.cell_sizes, 1)
        weights[:, 1:] *= np.minimum(neighbor_weights, 1)[cells[:, 1:]]
        is_used = weights > _MIN_WEIGHT
        order, self._starts = group_by_key(cells[is_used].astype(np.int32), len(centroids))
        self._rows = np.nonzero(is_used)[0][order]
        self._weights = weights[is_used][order].astype(np.float32)

    def get_weighted_residuals(self, cell: int) -> tuple[Floats, Floats]:
        """Return the residuals of the vectors in and near `cell`, and their weights."""
        span = slice(self._starts[cell], self._starts[cell + 1])
        return self._vectors[self._rows[span]] - self._centroids[cell], self._weights[span]

    def sample_residuals(self, cell_mask: Array, rng: np.random.Generator) -> list[Floats]:
        """Sample the vectors of the selected cells, and return their residuals by cell."""
        rows = rng.permutation(np.flatnonzero(cell_mask[self._nearest_cells]))[:_MAX_SHARED_ROWS]
        order, starts = group_by_key(self._nearest_cells[rows], len(cell_mask))
        rows = rows[order]
        residuals = self._vectors[rows] - self._centroids[self._nearest_cells[rows]]
        return np.split(residuals, starts[1:-1])


class _PartTrainer:
    def __init__(self, cells: _CellResiduals, unit: float, rng: np.random.Generator) -> None:
        self._cells, self._unit, self._rng = cells, unit, rng

    def train(
        self, subvector_count: int, refinement_count: int, has_local_quantizers: bool
    ) -> _PartModel:
        is_local = self._cells.cell_sizes >= max(self._cells.dim, _MIN_LOCAL_ROWS)
        # The local models come first, and the global model for the other cells comes last.
        rotation_indices = np.where(is_local, np.cumsum(is_local) - 1, is_local.sum())
        rotation_indices = quantizer_indices = rotation_indices.astype(np.int32)
        if not has_local_quantizers:
            quantizer_indices = (~is_local & is_local.any()).astype(np.int32)
        rotations, quantizers = self._train_local_models(
            is_local, subvector_count, has_local_quantizers
        )
        sample = self._cells.sample_residuals(np.ones_like(is_local), self._rng)
        if not is_local.all():
            residuals = np.concatenate(sample)
            weights = np.ones(len(residuals), np.float32)
            rotations.append(self._fit_rotation(residuals, weights, subvector_count)[0])
            quantizers.append(self._train_quantizer(residuals @ rotations[-1], subvector_count))
        refinement = None
        if refinement_count:
            errors = []
            for cell, residuals in enumerate(sample):
                quantizer = self._as_native(quantizers[quantizer_indices[cell]], subvector_count)
                rotated = residuals @ rotations[rotation_indices[cell]]
                errors.append(quantizer.compute_residuals(rotated))
            refinement = self._train_quantizer(np.concatenate(errors), refinement_count)
        return _PartModel(rotations, rotation_indices, quantizers, quantizer_indices, refinement)

    def _train_local_models(
        self, is_local: Array, subvector_count: int, has_local_quantizers: bool
    ) -> tuple[list[Floats], list[Floats]]:
        """Return a rotation per selected cell, and a quantizer for each or one for all."""
        local_cells = np.flatnonzero(is_local).tolist()
        if not local_cells:
            return [], []

        def fit_cell(cell: int) -> tuple[Floats, float]:
            return self._fit_rotation(*self._cells.get_weighted_residuals(cell), subvector_count)

        results = map_ordered(fit_cell, local_cells)
        fits = list(track_progress(results, "Learning rotations", len(local_cells)))
        rotations = [rotation for rotation, _ in fits]
        rms_norms = np.array([rms_norm if has_local_quantizers else 1 for _, rms_norm in fits])
        scales = (rms_norms / rms_norms.mean()).astype(np.float32)
        sample = self._cells.sample_residuals(is_local, self._rng)
        normalized = [sample[cell] @ rotations[i] / scales[i] for i, cell in enumerate(local_cells)]
        shared_quantizer = self._train_quantizer(np.concatenate(normalized), subvector_count)
        if not has_local_quantizers:
            return rotations, [shared_quantizer]

        def adapt_to_cell(index: int) -> Floats:
            residuals, weights = self._cells.get_weighted_residuals(local_cells[index])
            initial, rotated = shared_quantizer * scales[index], residuals @ rotations[index]
            return self._adapt_quantizer(initial, rotated, weights, subvector_count)

        quantizers = map_ordered(adapt_to_cell, range(len(local_cells)))
        return rotations, list(track_progress(quantizers, "Learning quantizers", len(local_cells)))

    def _as_native(self, codewords: Floats, subvector_count: int) -> ProductQuantizers:
        return ProductQuantizers.from_codewords(codewords, self._unit, subvector_count)

    def _fit_rotation(
        self, residuals: Floats, weights: Floats, subvector_count: int
    ) -> tuple[Floats, float]:
        """Return parametric OPQ's rotation, and the residuals' root mean square norm in units."""
        scaled = residuals / np.float32(self._unit)
        weighted = scaled * np.sqrt(weights / weights.sum())[:, None]
        variances, axes = decompose_covariance(weighted.T @ weighted)
        rotation = axes[:, allocate_eigenvalues(variances, subvector_count)].astype(np.float32)
        rotated = scaled @ rotation
        rotation[:, weights @ (rotated * rotated * rotated) < 0] *= -1  # make the skewness positive
        return rotation, max(float(np.sqrt(variances.sum())), 1e-3)

    def _train_quantizer(self, rotated: Floats, subvector_count: int) -> Floats:
        """Return (dim, 256) codewords by k-means. An unused one restarts at a random row."""
        row_count, dim = rotated.shape
        codewords = np.zeros((dim, CODEWORD_COUNT), np.float32)
        counts, weights = np.zeros_like(codewords), np.ones(row_count, np.float32)
        spans = split_range(row_count, 8192, 8192)  # fixed, so the thread count changes no sum

        def accumulate_span(quantizer: ProductQuantizers, span: slice) -> tuple[Floats, Floats]:
            return quantizer.accumulate_assignments(rotated[span], weights[span])

        for _ in range(_SHARED_ITERATIONS):
            seeds = self._rng.choice(row_count, CODEWORD_COUNT, replace=row_count < CODEWORD_COUNT)
            codewords = np.where(counts > 0, codewords, rotated[seeds].T)
            accumulate = partial(accumulate_span, self._as_native(codewords, subvector_count))
            sums, counts = np.sum(list(map_ordered(accumulate, spans)), axis=0)
            codewords = np.where(counts > 0, sums / np.maximum(counts, 1), codewords)
        return codewords

    def _adapt_quantizer(
        self, initial: Floats, rotated: Floats, weights: Floats, subvector_count: int
    ) -> Floats:
        """MAP k-means from `initial`. More data moves codewords further, and gets more steps."""
        codewords = initial
        for _ in range(int(np.clip(weights.sum() / CODEWORD_COUNT / 3, 3, 10))):
            quantizer = self._as_native(codewords, subvector_count)
            sums, counts = quantizer.accumulate_assignments(rotated, weights)
            codewords = (sums + _PRIOR_WEIGHT * initial) / (counts + _PRIOR_WEIGHT)
        return codewords
