"""Add to and search a user's FAISS IVF index, with cells that were assigned elsewhere."""

from typing import Any

import numpy as np

from ntnindex._checks import Floats, Ints, Longs
from ntnindex._faiss import get_faiss
from ntnindex.errors import InputError, NotTrainedError

_SUPPORTED_TYPES = ("IndexIVFFlat", "IndexIVFScalarQuantizer", "IndexIVFPQ", "IndexIVFPQFastScan")


def get_centroids(source: Any) -> Floats:
    """Return the centroids of a trained IVF index, a flat index or a `faiss.Kmeans`."""
    faiss = get_faiss()
    if isinstance(source, faiss.Kmeans):
        if source.centroids is None:
            raise NotTrainedError("the faiss.Kmeans is not trained; call its train() first")
        return np.asarray(source.centroids, np.float32)
    flat_index = source if isinstance(source, faiss.IndexFlat) else PreassignedIVF(source).quantizer
    return np.asarray(flat_index.reconstruct_n(0, flat_index.ntotal), np.float32)


def create_ivf_index(centroids: Floats, code_recipe: str, training_vectors: Floats) -> Any:
    """Return a trained, empty "IVF<K>,<code_recipe>". FAISS keeps a populated quantizer."""
    faiss = get_faiss()
    recipe = f"IVF{len(centroids)},{code_recipe}"
    try:
        index = faiss.index_factory(centroids.shape[1], recipe)
        faiss.extract_index_ivf(index).quantizer.add(centroids)
        index.train(training_vectors)
    except RuntimeError as error:
        reason = str(error).splitlines()[0].rpartition(": ")[2]
        raise InputError(f"FAISS cannot create {recipe}: {reason}") from error
    return index


class PreassignedIVF:
    """The IVF index inside `index`, and the vector transforms that precede it."""

    def __init__(self, index: Any) -> None:
        faiss = get_faiss()
        if not isinstance(index, faiss.Index):
            raise InputError(f"expected a FAISS IVF index, got {type(index).__name__}")
        self._owner = index  # a downcast proxy does not keep the C++ object alive
        self.ivf = self._outer = faiss.downcast_index(index)
        self.transforms = []
        if isinstance(self._outer, faiss.IndexPreTransform):
            self.transforms = [self._outer.chain.at(i) for i in range(self._outer.chain.size())]
            self.ivf = faiss.downcast_index(self._outer.index)
        if (type_name := type(self.ivf).__name__) not in _SUPPORTED_TYPES:
            raise InputError(f"expected an IVF index (Flat, SQ, PQ, FastScan), got {type_name}")
        self.quantizer = faiss.downcast_index(self.ivf.quantizer)
        if self.ivf.metric_type != faiss.METRIC_L2:
            raise InputError(f"expected the L2 metric, got metric_type {self.ivf.metric_type}")
        if isinstance(self.quantizer, faiss.MultiIndexQuantizer):
            raise InputError("expected a quantizer with one list of centroids, got a multi-index")
        self._check_trained()

    def _check_trained(self) -> None:
        if not self._outer.is_trained or self.quantizer.ntotal != self.ivf.nlist:
            raise NotTrainedError("the FAISS index is not trained; call its train() first")

    def apply_transforms(self, vectors: Floats) -> Floats:
        for transform in self.transforms:
            vectors = transform.apply(vectors)
        return vectors

    def add(self, vectors: Floats, cells: Ints, ids: Longs | None) -> None:
        """Add transformed vectors to their (n,) `cells`."""
        self._check_trained()
        faiss, ivf = get_faiss(), self.ivf
        lists = faiss.downcast_InvertedLists(ivf.invlists)
        is_writable = isinstance(lists, faiss.BlockInvertedLists) or (
            isinstance(lists, faiss.ArrayInvertedLists) and lists.codes.at(0).is_owned
        )
        if not is_writable:
            raise InputError("the FAISS index is memory-mapped; read it without IO_FLAG_MMAP")
        if ids is not None and ivf.direct_map.type == faiss.DirectMap.Array:
            raise InputError("ids must be None for an index whose direct map is an array")
        if isinstance(ivf, faiss.IndexIVFPQFastScan):
            # Its add_core would silently write unpacked codes into the packed lists.
            unpacked = faiss.IndexIVFPQ(ivf.quantizer, ivf.d, ivf.nlist, ivf.M, ivf.nbits)
            unpacked.pq, unpacked.by_residual, unpacked.is_trained = ivf.pq, ivf.by_residual, True
            unpacked.use_precomputed_table = -1
            new_ids = np.arange(len(vectors)) + ivf.ntotal if ids is None else ids
            _add_to_cells(unpacked, vectors, cells, new_ids)
            ivf.merge_from(faiss.IndexIVFPQFastScan(unpacked, ivf.bbs), 0)
        else:
            _add_to_cells(ivf, vectors, cells, ids)
        self._outer.ntotal = ivf.ntotal

    def search(
        self, queries: Floats, k: int, cells: Ints, cell_distances: Floats
    ) -> tuple[Floats, Longs]:
        """Search the (n, nprobe) `cells`. Residual codes need the `cell_distances` too."""
        self._check_trained()
        faiss, count = get_faiss(), len(queries)
        distances, ids = np.empty((count, k), np.float32), np.empty((count, k), np.int64)
        arrays = (cells.astype(np.int64), cell_distances, distances, ids)
        params = faiss.SearchParametersIVF(nprobe=cells.shape[1])
        if count:
            self.ivf.search_preassigned_c(
                count, faiss.swig_ptr(queries), k, *map(faiss.swig_ptr, arrays), False, params
            )
        return distances, ids


def _add_to_cells(ivf: Any, vectors: Floats, cells: Ints, ids: Longs | None) -> None:
    as_pointer, int64_cells = get_faiss().swig_ptr, cells.astype(np.int64)
    id_pointer = None if ids is None else as_pointer(ids)
    ivf.add_core(len(vectors), as_pointer(vectors), id_pointer, as_pointer(int64_cells))
