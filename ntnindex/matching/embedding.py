"""The trained part of a match kernel, which maps residuals to the codes in inverted lists."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ntnindex._checks import Array, Bytes, Floats, Ints, Longs
from ntnindex._native import LANES, copy_aligned
from ntnindex._native.matching import Similarity, binarize
from ntnindex.codebooks.codebook import Codebook
from ntnindex.errors import InputError
from ntnindex.matching.kernels import MatchKernel, compute_hamming_votes, get_selectivity

_MAX_FLOAT16 = 65504


@dataclass(frozen=True)
class Embedding:
    """`arrays` holds what `kernel` needs, by stored name.

    projection: (d, bits). medians: (K, bits). codewords: (d, 256), of the product quantizer.
    """

    kernel: MatchKernel
    d: int
    arrays: dict[str, Array]

    @classmethod
    def from_kernel(cls, kernel: MatchKernel, d: int) -> "Embedding":
        """Create the parts that depend only on the seed; see `train_embedding` for the rest."""
        if kernel.pq_bytes and d % kernel.pq_bytes:
            raise InputError(
                f"storage={kernel.storage!r} needs a byte count that divides the dimension, {d}"
            )
        if kernel.bits is None:
            return cls(kernel, d, {})
        if kernel.rotate:
            # Columns of independent rotations: all d of one before any of the next.
            rng = np.random.default_rng(kernel.seed)
            widths = np.diff([*range(0, kernel.bits, d), kernel.bits])
            projection = np.hstack([np.linalg.qr(rng.normal(size=(d, w)))[0] for w in widths])
        elif kernel.bits - 32 < d <= kernel.bits:
            projection = np.eye(d, kernel.bits)
        else:
            raise InputError(
                f"with rotate=False, {d} dimensions give {-(-d // 32) * 32} bits, "
                f"got bits={kernel.bits}"
            )
        return cls(kernel, d, {"projection": projection.astype(np.float32)})

    @property
    def is_trained(self) -> bool:
        is_required = {
            "medians": self.kernel.bits and self.kernel.centre,
            "codewords": self.kernel.pq_bytes,
        }
        return all(name in self.arrays for name in is_required if is_required[name])

    @cached_property
    def _projection(self) -> Floats:
        return copy_aligned(self.arrays["projection"], np.float32)

    @cached_property
    def _sub_codebooks(self) -> list[Codebook]:
        blocks = np.split(self.arrays["codewords"], self.kernel.pq_bytes)
        return [Codebook(codewords.T) for codewords in blocks]

    @property
    def _padded_dim(self) -> int:
        """The length of a real-valued code. The float16 kernel reads full SIMD vectors."""
        dim = 1 if self.kernel.vector == "count" else self.d
        return -(-dim // LANES) * LANES if self.kernel.storage == "float16" else dim

    @property
    def code_size(self) -> int:
        """The bytes of a stored code."""
        if self.kernel.bits:
            return self.kernel.bits // 8
        return self.kernel.pq_bytes or self._padded_dim * np.dtype(self.kernel.storage).itemsize

    def compute_query_codes(self, residual_sums: Floats, words: Ints, counts: Longs) -> Array:
        """Return ψ of each entry: packed signs, or float32 vectors. Overwrites `residual_sums`."""
        kernel = self.kernel
        if kernel.bits == self.d and not (kernel.rotate or kernel.centre):  # identity projection
            return np.packbits(residual_sums > 0, axis=1, bitorder="little")
        if kernel.bits:
            thresholds = None
            if (medians := self.arrays.get("medians")) is not None:
                thresholds = medians[words] * counts[:, None].astype(np.float32)
            return binarize(residual_sums, self._projection, thresholds)
        vectors = counts[:, None].astype(np.float32) if kernel.vector == "count" else residual_sums
        if kernel.vector != "count" and len(vectors):
            norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=float))[:, None]
            if kernel.vector == "direction":  # the asmk package's epsilon, where it is negligible
                norms += min(1e-6, 1e-4 * norms.mean())
            else:  # γ cancels any scale of the image, and this one suits float16 and PQ
                norms[:] = norms.mean()
            vectors /= np.maximum(norms, 1e-30).astype(np.float32)
        padding = self._padded_dim - vectors.shape[1]
        return np.pad(vectors, ((0, 0), (0, padding))) if padding else vectors

    def compress_codes(self, query_codes: Array) -> Bytes:
        """Return the (n, code_size) bytes that inverted lists store for `query_codes`."""
        if self.kernel.pq_bytes:
            subvectors = np.split(query_codes, self.kernel.pq_bytes, 1)
            columns = map(Codebook.assign, self._sub_codebooks, subvectors)
            return np.stack(list(columns), 1).astype(np.uint8)
        if self.kernel.storage == "float16":
            query_codes = query_codes.clip(-_MAX_FLOAT16, _MAX_FLOAT16).astype(np.float16)
        return query_codes.view(np.uint8)

    def create_similarity(self, kernel: MatchKernel, is_stored: bool = True) -> Similarity:
        """Create σ between a query code and a stored code, or else another query code."""
        if kernel.bits:
            return Similarity.from_hamming_table(compute_hamming_votes(kernel), kernel.burstiness)
        selectivity = get_selectivity(kernel)
        if is_stored and kernel.pq_bytes:
            return Similarity.from_pq(self.arrays["codewords"], kernel.pq_bytes, **selectivity)
        if is_stored and kernel.storage == "float16":
            return Similarity.from_float16(self._padded_dim, **selectivity)
        return Similarity.from_float32(self._padded_dim, **selectivity)
