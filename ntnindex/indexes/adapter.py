"""Use a codebook as the coarse quantizer of a user's own FAISS IVF index."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ntnindex import _checks
from ntnindex._checks import Floats, Longs
from ntnindex._faiss.preassigned import PreassignedIVF, create_ivf_index, get_centroids
from ntnindex._parallel import ReadWriteLock
from ntnindex.codebooks.codebook import Codebook
from ntnindex.errors import InputError, MismatchError
from ntnindex.features.items import Features, Item, as_features, as_items
from ntnindex.indexes.rows import validate_ids


def codebook_from_faiss(source: Any, sample: Item | Iterable[Item] | None = None) -> Codebook:
    """Create a codebook from the centroids of a FAISS object.

    Parameters
    ----------
    source : faiss.IndexIVF, faiss.IndexFlat or faiss.Kmeans
        A trained object. An IVF index may be inside a `faiss.IndexPreTransform`.
    sample : item or iterable of items, optional
        Typical descriptors in the centroids' space, to calibrate the approximate searches.

    Returns
    -------
    Codebook
        A codebook with a copy of the (K, d) centroids.

    Raises
    ------
    NotTrainedError
        If `source` is not trained.
    InputError
        If `source` has another type, or is an IVF index that `IVFAdapter` does not support.
    """
    return Codebook(get_centroids(source), sample)


class IVFAdapter:
    """Add and search descriptors in a FAISS IVF index, with a codebook assigning their cells.

    Each descriptor is one vector of the FAISS index, which remains usable on its own.

    Parameters
    ----------
    index : faiss.Index
        A trained IVF index with Flat, SQ, PQ or FastScan codes and the L2 metric, optionally
        inside a `faiss.IndexPreTransform`.
    sample : item or iterable of items, optional
        Typical descriptors, to calibrate the approximate searches. Without it, cells are exact.
    codebook : Codebook, optional
        Instead of `sample`, a codebook that has the centroids of `index`.

    Attributes
    ----------
    faiss_index : faiss.Index
        `index` itself.
    codebook : Codebook
        The coarse quantizer.

    Raises
    ------
    NotTrainedError
        If `index` is not trained.
    InputError
        If `index` is not supported; `MismatchError` if `codebook` has other centroids.
    """

    def __init__(
        self,
        index: Any,
        sample: Item | Iterable[Item] | None = None,
        *,
        codebook: Codebook | None = None,
    ) -> None:
        self.faiss_index, self._ivf, self._lock = index, PreassignedIVF(index), ReadWriteLock()
        if codebook is None:
            transformed = None if sample is None else map(self._transform, as_items(sample))
            codebook = codebook_from_faiss(index, transformed)
        elif not np.array_equal(codebook.centroids, get_centroids(index)):
            raise MismatchError("codebook and index have different centroids")
        self.codebook: Codebook = codebook

    @classmethod
    def from_codebook(cls, codebook: Codebook, codes: str, training: Item) -> "IVFAdapter":
        """Create a FAISS IVF index whose centroids are the codebook's, and its adapter.

        Parameters
        ----------
        codebook : Codebook
            The K centroids.
        codes : str
            The rest of the FAISS factory string after "IVF<K>,", such as "SQ8" or "PQ16".
        training : Features, (H, W, d) grid or (n, d) array
            The descriptors on which FAISS trains the codes.

        Returns
        -------
        IVFAdapter
            The adapter of the new, empty `faiss_index`.

        Raises
        ------
        InputError
            If FAISS cannot create or train the index.
        """
        vectors = _get_vectors(as_features(training, codebook.d))
        return cls(create_ivf_index(codebook.centroids, codes, vectors), codebook=codebook)

    def add(self, item: Item, ids: ArrayLike | None = None, search: str = "auto") -> None:
        """Add each descriptor of an item as one vector.

        Parameters
        ----------
        item : Features, (H, W, d) grid or (n, d) array
            The n descriptors; those of a grid in row-major order.
        ids : (n,) array of int, optional
            Their ids. By default they continue from ``faiss_index.ntotal``.
        search : str
            The nearest-word search; see `Search`.

        Raises
        ------
        InputError
            If an argument is invalid, or the FAISS index is memory-mapped.
        """
        features = self._transform(item)
        new_ids = None if ids is None else validate_ids(ids, "ids")
        if new_ids is not None and len(new_ids) != len(features):
            raise InputError(
                f"expected one id per descriptor, got {len(features)} descriptors "
                f"and {len(new_ids)} ids"
            )
        cells = self.codebook.nearest(features, 1, search).words[:, 0]
        with self._lock.acquire_exclusive():
            self._ivf.add(_get_vectors(features), cells, new_ids)

    def search(
        self, item: Item, k: int, nprobe: int | None = None, search: str = "auto"
    ) -> tuple[Floats, Longs]:
        """Find the `k` nearest vectors to each descriptor of an item.

        Parameters
        ----------
        item : Features, (H, W, d) grid or (n, d) array
            The n descriptors; those of a grid in row-major order.
        k : int
            The number of results per descriptor.
        nprobe : int, optional
            The number of cells to visit. By default that of the FAISS index.
        search : str
            The nearest-word search; see `Search`.

        Returns
        -------
        distances : (n, k) float32 array
            Squared distances, nearest first.
        ids : (n, k) int64 array
            Padded with -1 where there are fewer than `k` results.

        Raises
        ------
        InputError
            If an argument is invalid.
        """
        features, k = self._transform(item), _checks.validate_int(k, "k", 1)
        nprobe = self._ivf.ivf.nprobe if nprobe is None else nprobe
        probe_count = min(_checks.validate_int(nprobe, "nprobe", 1), len(self.codebook))
        cell_distances, cells, _ = self.codebook.nearest(features, probe_count, search)
        with self._lock.acquire_shared():
            return self._ivf.search(_get_vectors(features), k, cells, cell_distances)

    def _transform(self, item: Item) -> Features:
        """Apply the FAISS index's vector transforms, and keep the grid layouts."""
        features = as_features(item, self.faiss_index.d)
        if not self._ivf.transforms:
            return features
        vectors = self._ivf.apply_transforms(_get_vectors(features))
        return Features(vectors, layouts=features.layouts)


def _get_vectors(features: Features) -> Floats:
    return features.descriptors.astype(np.float32, copy=False)
