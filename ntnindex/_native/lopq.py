"""Bindings of the kernels of locally optimized product quantization."""

from typing import Any

import numpy as np

from ntnindex._checks import MAX_DIM, Array, Bytes, Floats, Ints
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
    check_range,
    copy_aligned,
    ffi,
    get_kernels,
    lib,
    round_up,
)
from ntnindex._native.matching import InvertedLists, group_by_key

CODEWORD_COUNT: int = lib.NTN_CODEWORD_COUNT
MAX_SUBVECTORS = 256
_TABLE_CACHE_BYTES = 4 << 20  # for the lookup tables of one query


class ProductQuantizers:
    """The codebooks of several product quantizers; see `ntn_pq_codebooks`.

    scaled_codewords: (quantizer_count, dim, 256) float16, in multiples of `unit`.
    quantizer_indices: the quantizer of each centroid.
    """

    def __init__(
        self, scaled_codewords: Array, unit: float, subvector_count: int, quantizer_indices: Ints
    ) -> None:
        quantizer_count, self.dim, codeword_count = scaled_codewords.shape
        check_equal(scaled_codewords.dtype, "scaled_codewords.dtype", np.dtype(np.float16))
        check_equal(codeword_count, "scaled_codewords.shape[2]", CODEWORD_COUNT)
        check_range(subvector_count, "subvector_count", 1, MAX_SUBVECTORS)
        check_range(self.dim, "dim", 1, MAX_DIM)
        check_multiple(self.dim, "dim", subvector_count)
        self.scaled_codewords = copy_aligned(scaled_codewords, np.float16)
        self.unit, self.subvector_count = unit, subvector_count
        self.quantizer_indices = quantizer_indices
        norms = allocate_aligned((quantizer_count, subvector_count, CODEWORD_COUNT), np.float32)
        for index in range(quantizer_count):
            squares = np.square(self.get_codewords(index))
            squares.reshape(subvector_count, -1, CODEWORD_COUNT).sum(1, out=norms[index])
        self._keepalive = [
            as_pointer(self.scaled_codewords.view(np.uint8), "uint8_t"),
            as_pointer(norms, "float"),
            as_index_pointer(quantizer_indices, 0, quantizer_count, len(quantizer_indices)),
        ]
        self.struct = ffi.new(
            "ntn_pq_codebooks *", (*self._keepalive, unit, self.dim, subvector_count)
        )

    @classmethod
    def from_codewords(
        cls, codewords: Floats, unit: float, subvector_count: int, centroid_count: int = 1
    ) -> "ProductQuantizers":
        """Create one quantizer with (dim, 256) `codewords`, shared by all centroids."""
        quantizer_indices = np.zeros(centroid_count, np.int32)
        return cls(to_float16(codewords[None], unit), unit, subvector_count, quantizer_indices)

    def get_codewords(self, index: int) -> Floats:
        """Return the (dim, 256) float32 codewords of quantizer `index`."""
        codewords: Floats = self.scaled_codewords[index].astype(np.float32) * np.float32(self.unit)
        return codewords

    def accumulate_assignments(self, rotated: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """Return each codeword's weighted sum of rows and sum of weights, for quantizer 0.

        Both have shape (dim, 256).
        """
        sums = np.zeros((CODEWORD_COUNT, self.dim), np.float32)
        weight_sums = np.zeros((CODEWORD_COUNT, self.subvector_count), np.float32)
        get_kernels().lopq.accumulate_assignments(
            self.struct,
            as_pointer(rotated, "float", len(rotated), self.dim),
            as_pointer(weights, "float", len(rotated)),
            len(rotated),
            as_pointer(sums, "float"),
            as_pointer(weight_sums, "float"),
        )
        return sums.T, weight_sums.T.repeat(self.dim // self.subvector_count, 0)

    def compute_residuals(self, rotated: Floats) -> Floats:
        """Return `rotated` minus its reconstruction by quantizer 0."""
        residuals = np.array(rotated, order="C")
        get_kernels().lopq.subtract_nearest_codewords(
            self.struct, as_pointer(residuals, "float", len(residuals), self.dim), len(residuals)
        )
        return residuals


def to_float16(codewords: Floats, unit: float) -> Array:
    """Return codewords / unit, clipped to the finite range of float16."""
    return (codewords / np.float32(unit)).clip(-65504, 65504).astype(np.float16)


class LOPQModel:
    """(part_count, centroid_count, dim) centroids, rotations and quantizers; see `ntn_lopq`."""

    def __init__(
        self,
        centroids: Floats,
        rotations: Floats,
        rotation_indices: Ints,
        primary: ProductQuantizers,
        refinement: ProductQuantizers | None,
    ) -> None:
        self.part_count, self.centroid_count, self.dim = centroids.shape
        self.centroids, self.rotation_indices = centroids, rotation_indices
        self.stages = [primary] if refinement is None else [primary, refinement]
        self.code_size = self.part_count * sum(stage.subvector_count for stage in self.stages)
        total_centroid_count = self.part_count * self.centroid_count
        check_range(self.part_count, "part_count", 1, 2)
        check_range(self.centroid_count**self.part_count, "the number of cells", 1, INT32_MAX)
        check_range(self.code_size, "code_size", 1, MAX_SUBVECTORS)
        check_equal(rotations.shape[1:], "rotations.shape[1:]", (self.dim, self.dim))
        for stage in self.stages:
            check_equal(stage.dim, "the dim of the quantizers", self.dim)
            check_equal(
                len(stage.quantizer_indices), "len(quantizer_indices)", total_centroid_count
            )
        self._padded_dim = round_up(self.dim, LANES)
        padded = allocate_aligned((len(rotations), self.dim, self._padded_dim), np.float32)
        padded[..., : self.dim], padded[..., self.dim :] = rotations, 0
        self.rotations = padded[..., : self.dim]
        self._keepalive = [
            as_pointer(centroids, "float"),
            as_pointer(padded, "float"),
            as_index_pointer(rotation_indices, 0, len(rotations), total_centroid_count),
        ]
        stage_structs = primary.struct[0], {} if refinement is None else refinement.struct[0]
        self._struct = ffi.new(
            "ntn_lopq *", (*self._keepalive, *stage_structs, self.part_count, self.centroid_count)
        )

    def get_centroid_indices(self, cells: Array) -> list[Ints]:
        """Return, for each part, the centroid indices of `cells`."""
        second_part, first_part = np.divmod(cells.astype(np.int32), self.centroid_count)
        return [first_part, second_part][: self.part_count]

    def encode(self, vectors: Array, cells: Array) -> Bytes:
        """Return the (n, code_size) codes of `vectors`, which are assigned to `cells`."""
        check_equal(vectors.shape, "vectors.shape", (len(cells), self.part_count * self.dim))
        codes = np.empty((len(vectors), self.code_size), np.uint8)
        scratch = allocate_aligned((2 * lib.NTN_PQ_BATCH_SIZE, self._padded_dim), np.float32)
        scratch[:] = 0  # the kernel also rotates rows past the end of a batch
        for part, assignments in enumerate(self.get_centroid_indices(cells)):
            order, _ = group_by_key(assignments, self.centroid_count)
            get_kernels().lopq.encode_part(
                self._struct,
                as_rows_struct(vectors),
                part,
                as_pointer(assignments, "int32_t"),
                as_pointer(order, "int32_t"),
                as_pointer(codes, "uint8_t"),
                as_pointer(scratch, "float"),
            )
        return codes

    def scan(
        self,
        lists: InvertedLists,
        queries: Floats,
        query_indices: Ints,
        cells: Ints,
        top_k: int,
        row_mask: Array | None,
    ) -> Array:
        """Scan list cells[p] for query query_indices[p]. Return unsorted (n, top_k) results.

        A result is the bits of the float32 distance << 32 | row, or NO_RESULT. The primary
        quantizer selects the results, and their distances include the refinement.
        """
        check_equal(lists.list_count, "lists.list_count", self.centroid_count**self.part_count)
        check_equal(lists.code_size, "lists.code_size", self.code_size)
        check_range(top_k, "top_k", 1, INT32_MAX)
        subvector_count, query_count = self.stages[0].subvector_count, len(queries)
        results = np.full((query_count, top_k), NO_RESULT, np.uint64)
        refined_distances = (
            np.full(results.shape, INT32_MAX, np.int32) if len(self.stages) > 1 else None
        )
        slot_size = self._padded_dim + subvector_count * CODEWORD_COUNT
        slot_count = 1 if self.part_count == 1 else max(_TABLE_CACHE_BYTES // (4 * slot_size), 2)
        table_count = self.part_count * subvector_count
        quantized_tables = allocate_aligned((table_count + 7, CODEWORD_COUNT), np.uint8)
        quantized_tables[:] = 0
        byte_mask = None if row_mask is None else row_mask.view(np.uint8)
        fields: list[Any] = [
            as_pointer(queries, "float", query_count, self.part_count * self.dim),
            as_pointer(byte_mask, "uint8_t", lists.row_count),
            as_pointer(results, "uint64_t"),
            as_pointer(refined_distances, "int32_t"),
            top_k,
            slot_count,
            as_pointer(allocate_aligned((slot_count, slot_size), np.float32), "float"),
            as_pointer(np.empty(slot_count, np.int32), "int32_t"),
            as_pointer(np.zeros(self.part_count * self.centroid_count, np.int32), "int32_t"),
            as_pointer(quantized_tables, "uint8_t"),
        ]
        get_kernels().lopq.scan_cells(
            self._struct,
            lists.struct,
            ffi.new("ntn_lopq_search *", fields),
            as_index_pointer(query_indices, 0, query_count, len(cells)),
            as_index_pointer(cells, 0, lists.list_count, len(cells)),
            len(cells),
        )
        if refined_distances is not None:
            distance_bits = results.view(np.int32)[:, 1::2]
            np.copyto(distance_bits, refined_distances, where=results != NO_RESULT)
        return results
