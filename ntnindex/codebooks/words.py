"""Centroids with their 7-bit quantization, and the exact scan over them."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ntnindex._checks import Array, Bytes, Floats, Ints
from ntnindex._native import copy_aligned
from ntnindex._native.search import ExactSearch, SearchBatch, quantize
from ntnindex._parallel import map_ordered, split_range

_MAX_SMALL_BATCH_PRODUCTS = 1 << 24  # a scan of this size takes as long as the setup of a probe
_NATIVE_DTYPES = (np.dtype(np.float32), np.dtype(np.uint8))


class NearestWords(NamedTuple):
    """The nearest words of n descriptors, in ascending order of distance.

    Attributes
    ----------
    distances : ndarray of float32, shape (n, best)
        Squared Euclidean distances.
    words : ndarray of int32, shape (n, best)
        Word indices.
    evaluated : int
        The total number of distances computed: n·|E| in the notation of Inoue and Shinoda.
    """

    distances: Floats
    words: Ints
    evaluated: int


class QuantizationGrid(NamedTuple):
    """A scalar quantizer: the code b in 0..127 of dimension j represents offset[j] + step·b."""

    offset: Floats
    step: float

    @classmethod
    def fit(cls, centroids: Array, sample: Array | None = None) -> "QuantizationGrid":
        """Cover `centroids` and 99.8% of `sample` per dimension. Outliers only slow the search."""
        low, high = centroids.min(axis=0).astype(float), centroids.max(axis=0).astype(float)
        if sample is not None and len(sample):
            subsample = sample[:: len(sample) // 2048 + 1]
            sorted_values = np.sort(subsample.T.astype(np.float32, order="C")).T
            outlier_count = len(sorted_values) // 1000
            low = np.minimum(low, sorted_values[outlier_count])
            high = np.maximum(high, sorted_values[-1 - outlier_count])
        if low.min() >= 0 and 32 <= high.max() <= 127:  # the identity, for 7-bit descriptors
            return cls(np.zeros(len(low), np.float32), 1.0)
        # A step that float32 cannot resolve at this offset would invalidate the error bound.
        min_step = max(float(np.maximum(-low, high).max()) * 2**-20, 1e-15)
        step = float(np.float32(max((high - low).max() / 127, min_step)))
        return cls(((low + high) / 2 - 63.5 * step).astype(np.float32), step)


class QuantizedWords:
    """(K, d) centroids, and their quantized copy `uint8_centroids`, which the kernels search."""

    def __init__(self, centroids: Array, quantization_grid: QuantizationGrid) -> None:
        self.quantization_grid, self.d = quantization_grid, int(centroids.shape[1])
        self._is_identity = quantization_grid.step == 1 and not quantization_grid.offset.any()
        dtype = np.uint8 if centroids.dtype == np.uint8 else np.float32
        self._original_centroids = copy_aligned(centroids, dtype)
        self._original_centroids.flags.writeable = False
        self.uint8_centroids, errors = self.quantize(self._original_centroids)
        self._max_error = float(errors.max())

    @classmethod
    def from_uint8(cls, centroids: Bytes) -> "QuantizedWords":
        """Wrap 7-bit `centroids`, with the identity quantizer."""
        return cls(centroids, QuantizationGrid(np.zeros(centroids.shape[1], np.float32), 1.0))

    @cached_property
    def centroids(self) -> Floats:
        """The unquantized centroids, as a read-only float32 array."""
        if self._original_centroids.dtype == np.float32:
            return self._original_centroids
        centroids = copy_aligned(self._original_centroids, np.float32)
        centroids.flags.writeable = False
        return centroids

    def __len__(self) -> int:
        return len(self.uint8_centroids)

    @cached_property
    def _exact_search(self) -> ExactSearch:
        return ExactSearch(
            self.centroids, self.uint8_centroids, *self.quantization_grid, self._max_error
        )

    def quantize(self, rows: Array) -> tuple[Bytes, Floats]:
        """Return the 7-bit codes of (n, d) `rows`, and each row's error norm in steps."""
        has_native_layout = rows.dtype == np.uint8 and rows.shape[1] % 4 == 0
        if self._is_identity and has_native_layout and rows.max(initial=0) < 128:
            return rows, np.zeros(len(rows), np.float32)
        return quantize(rows, *self.quantization_grid)

    def is_lossless(self, errors: Floats) -> bool:
        """Return whether quantized distances are exact for rows with the quantization `errors`."""
        return self._is_identity and not self._max_error and not errors.any()

    def create_batch(self, rows: Array, top_k: int) -> SearchBatch:
        """Prepare (n, d) uint8 or float32 `rows` for an approximate search."""
        quantized, errors = self.quantize(rows)
        batch = SearchBatch(quantized, top_k)
        if not self.is_lossless(errors):
            # Rounding errors are isotropic, so only about 1/√d of their norm lies along x - c.
            # The margin is three times that, plus the entire clipping error.
            rounding_error = np.float32(np.sqrt(rows.shape[1] / 12) * 1.2)
            probable_errors = 1.25 + np.maximum(errors - rounding_error, 0)
            margins = np.minimum(errors + np.float32(self._max_error), probable_errors)
            batch.enable_rescoring(rows, self.centroids, margins, self.quantization_grid.step)
        return batch

    def search_in_chunks(
        self, rows: Array, search_chunk: Callable[[Array], NearestWords]
    ) -> NearestWords:
        """Apply `search_chunk` to chunks of `rows` in parallel, and concatenate the results."""
        # The maximum bounds the latency of Ctrl-C, and the minimum amortizes the thread dispatch.
        max_rows = min(max(2**36 // self.uint8_centroids.size, 64), 65536)
        min_rows = max(2**29 // self.uint8_centroids.size, 1024)
        if (
            len(rows) <= min(max_rows, min_rows)
            or len(spans := split_range(len(rows), max_rows, min_rows)) == 1
        ):
            return search_chunk(rows)
        results = map_ordered(search_chunk, (rows[span] for span in spans))
        distances, words, distance_counts = zip(*results, strict=True)
        return NearestWords(np.concatenate(distances), np.concatenate(words), sum(distance_counts))

    def scan(self, rows: Array, top_k: int) -> NearestWords:
        """Return the exact `top_k` nearest words of each row."""
        exact_search = self._exact_search

        def scan_chunk(chunk: Array) -> NearestWords:
            packed, _ = exact_search(chunk, top_k)
            distances = packed[..., 1].view(np.float32).copy()
            return NearestWords(distances, packed[..., 0].copy(), len(chunk) * len(self))

        return self.search_in_chunks(rows, scan_chunk)

    def search_small_batch(self, rows: Any) -> Ints | None:
        """Return the nearest words of a small contiguous array, or None for any other input.

        This fast path leaves the validation of values to the kernel.
        """
        if (
            type(rows) is np.ndarray
            and rows.shape[1:] == (self.d,)
            and len(rows) * self.uint8_centroids.size <= _MAX_SMALL_BATCH_PRODUCTS
            and rows.dtype in _NATIVE_DTYPES
            and rows.flags.carray
        ):
            packed, is_valid = self._exact_search(rows, 1)
            return packed[:, 0, 0].copy() if is_valid else None
        return None

    def rescan_incomplete_rows(self, rows: Array, result: NearestWords) -> NearestWords:
        """Scan exactly each row for which an approximate `result` has fewer than `top_k` words."""
        incomplete = np.flatnonzero(result.words[:, -1] < 0)
        if not len(incomplete):
            return result
        exact = self.scan(rows[incomplete], result.words.shape[1])
        result.distances[incomplete], result.words[incomplete] = exact.distances, exact.words
        return result._replace(evaluated=result.evaluated + exact.evaluated)
