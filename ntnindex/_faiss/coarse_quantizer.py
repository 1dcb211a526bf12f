"""FAISS's coarse quantizers, over centroids that were trained elsewhere."""

import numpy as np

from ntnindex._checks import Array, Floats, Longs
from ntnindex._faiss import get_faiss


class CoarseQuantizer:
    """Over (part_count, centroid_count, dim) centroids. Two parts make an inverted multi-index."""

    def __init__(self, centroids: Floats) -> None:
        faiss = get_faiss()
        part_count, centroid_count, dim = centroids.shape
        self.cell_count = int(centroid_count**part_count)
        # FAISS computes |x|² + |c|² - 2 x·c, which cancels catastrophically far from the origin.
        self._origin = centroids.mean(axis=1).ravel()
        centered = centroids - self._origin.reshape(part_count, 1, dim)
        if part_count == 1:
            self._quantizer = faiss.IndexFlatL2(dim)
            self._quantizer.add(centered[0])
        else:
            self._quantizer = faiss.MultiIndexQuantizer(2 * dim, 2, centroid_count.bit_length() - 1)
            faiss.copy_array_to_vector(centered.ravel(), self._quantizer.pq.centroids)
            self._quantizer.is_trained, self._quantizer.ntotal = True, self.cell_count

    def search(self, vectors: Array, k: int) -> tuple[Floats, Longs]:
        """Return the squared distances and indices of each vector's `k` nearest cells."""
        get_faiss()
        k = min(k, self.cell_count)  # the multi-sequence algorithm would read out of bounds
        distances, cells = self._quantizer.search(np.subtract(vectors, self._origin), k)
        return distances, cells
