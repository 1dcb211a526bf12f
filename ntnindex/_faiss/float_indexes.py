"""Train, search and merge FAISS indexes of float vectors, whose ids are row numbers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from ntnindex._checks import Array, Bytes, Floats, Longs
from ntnindex._faiss import deserialize_index, get_faiss
from ntnindex.errors import InputError

_MAX_BATCH_RESULTS = 1 << 22
# Other types reject an IDSelector, some inside an OpenMP region, which aborts the process.
_TYPES_WITH_SELECTOR = (
    *("IndexFlat", "IndexFlatL2", "IndexScalarQuantizer"),
    *("IndexIVFFlat", "IndexIVFScalarQuantizer", "IndexIVFPQ"),
)


def train_index(d: int, recipe: str, vectors: Floats | None) -> Bytes:
    """Return a serialized empty index. The caller has validated `recipe` and the vector count."""
    faiss = get_faiss()
    try:
        index = faiss.index_factory(d, recipe)
        if vectors is not None:
            with _suppress_clustering_warnings(index):
                index.train(vectors)
        return np.asarray(faiss.serialize_index(index))
    except (RuntimeError, MemoryError) as error:
        raise InputError(f"FAISS cannot train {recipe} on these vectors: {error}") from error


@cache
def get_code_size(d: int, recipe: str) -> int:
    """Return the bytes that `recipe` stores for one vector."""
    try:
        return int(get_faiss().index_factory(d, recipe).sa_code_size())
    except RuntimeError:  # HNSW has no standalone codec, and stores float32 vectors
        return 4 * d


def _unwrap_index(index: Any) -> list[Any]:
    """Return `index` and the indexes nested in it, down to the one that is searched first."""
    faiss = get_faiss()
    if isinstance(index, faiss.IndexRefine):
        return [index, *_unwrap_index(faiss.downcast_index(index.base_index))]
    if isinstance(index, faiss.IndexPreTransform):
        return [index, *_unwrap_index(faiss.downcast_index(index.index))]
    return [index]


@contextmanager
def _suppress_clustering_warnings(index: Any) -> Iterator[None]:
    """On a small sample, each of hundreds of k-means runs would write a warning to stderr."""
    faiss = get_faiss()
    *wrappers, inner = _unwrap_index(index)
    trainers = [inner, *(getattr(inner, name, inner) for name in ("pq", "refine_pq", "rq"))]
    for chain in (wrapper.chain for wrapper in wrappers if hasattr(wrapper, "chain")):
        for transform in map(faiss.downcast_VectorTransform, map(chain.at, range(chain.size()))):
            if isinstance(transform, faiss.OPQMatrix):
                quantizer = faiss.ProductQuantizer(transform.d_out, transform.M, 8)
                transform.pq = quantizer
                quantizer.thisown = True  # `trainers` keeps it alive until training ends
                trainers.append(quantizer)
    for trainer in trainers:
        if hasattr(trainer, "cp"):
            trainer.cp.min_points_per_centroid = 1
    yield


def add_vectors(index: Any, vectors: Floats) -> None:
    get_faiss()
    index.add(vectors)


def search_index(
    index: Any,
    queries: Floats,
    k: int,
    allowed_mask: Array | None,
    nprobe: int,
    max_codes: int,
    k_factor: float,
) -> tuple[Floats, Longs]:
    """Search with per-call parameters, so that concurrent searches do not affect each other."""
    faiss, inner = get_faiss(), _unwrap_index(index)[-1]
    has_refinement, selector_option = isinstance(index, faiss.IndexRefine), {}
    if allowed_mask is not None and type(inner).__name__ in _TYPES_WITH_SELECTOR:
        bitmap = np.packbits(allowed_mask, bitorder="little")
        selector_option["sel"], allowed_mask = faiss.IDSelectorBitmap(bitmap), None
    probe_count = 1
    if isinstance(inner, faiss.IndexIVF):
        if max_codes and isinstance(inner, faiss.IndexIVFFastScan):
            raise InputError(f"FastScan has no max_codes, got {max_codes}; limit it with nprobe")
        probe_count = min(nprobe, inner.nlist)
        inner_params = faiss.SearchParametersIVF(
            nprobe=probe_count, max_codes=max_codes, **selector_option
        )
    elif isinstance(inner, faiss.IndexHNSW):
        inner_params = faiss.SearchParametersHNSW(efSearch=min(nprobe, index.ntotal))
    else:
        inner_params = faiss.SearchParameters(**selector_option) if selector_option else None

    def search_in_batches(vectors: Floats, depth: int) -> tuple[Floats, Longs]:
        factor = min(k_factor if has_refinement else 1, index.ntotal / depth * 1.001)
        candidate_count, params = int(depth * factor), inner_params
        if isinstance(inner, faiss.IndexHNSW):  # a narrower beam returns too few candidates
            inner_params.efSearch = max(inner_params.efSearch, candidate_count)
        if has_refinement:
            base_option = {} if inner_params is None else {"base_index_params": inner_params}
            params = faiss.IndexRefineSearchParameters(k_factor=factor, **base_option)
        batch_size = max(_MAX_BATCH_RESULTS // max(candidate_count, probe_count), 1)
        results = [
            index.search(vectors[start : start + batch_size], depth, params=params)
            for start in range(0, len(vectors), batch_size)
        ]
        distances, rows = map(np.concatenate, zip(*results, strict=True))
        return distances, rows

    if allowed_mask is None:
        return search_in_batches(queries, k)
    return _search_with_post_filter(search_in_batches, queries, k, allowed_mask)


def _search_with_post_filter(
    search: Callable[[Floats, int], tuple[Floats, Longs]],
    queries: Floats,
    k: int,
    allowed_mask: Array,
) -> tuple[Floats, Longs]:
    """Deepen each query's search until `k` results are allowed or there are no more."""
    distances, rows = np.zeros((len(queries), k), np.float32), np.full((len(queries), k), -1)
    row_count, allowed_count = len(allowed_mask), int(np.count_nonzero(allowed_mask))
    for query_index, query in enumerate(queries if allowed_count else ()):
        depth = 2 * k * row_count // allowed_count
        while True:
            (candidate_distances,), (candidates,) = search(query[None], min(depth, row_count))
            selected = np.flatnonzero(allowed_mask[candidates] & (candidates >= 0))[:k]
            if len(selected) == k or candidates[-1] < 0 or depth >= row_count:
                break
            depth *= 4
        distances[query_index, : len(selected)] = candidate_distances[selected]
        rows[query_index, : len(selected)] = candidates[selected]
    return distances, rows


def append_rows(target: Any, source: Any, keep_mask: Array) -> None:
    """Append the rows of `source` that `keep_mask` selects. FAISS's merge consumes a copy."""
    _move_rows(target, deserialize_index(get_faiss().serialize_index(source)), keep_mask)


def _move_rows(target: Any, source: Any, keep_mask: Array) -> None:
    faiss, first_row = get_faiss(), target.ntotal
    if not keep_mask.any():
        return
    if isinstance(target, faiss.IndexRefine | faiss.IndexPreTransform):
        for name in ("base_index", "refine_index", "index"):
            if hasattr(target, name):
                inner_target = faiss.downcast_index(getattr(target, name))
                _move_rows(inner_target, faiss.downcast_index(getattr(source, name)), keep_mask)
        target.ntotal = first_row + int(np.count_nonzero(keep_mask))
    elif isinstance(target, faiss.IndexHNSW):
        target.add(source.reconstruct_n(0, source.ntotal)[keep_mask])
    else:
        if not keep_mask.all():
            _remove_rows(source, keep_mask)
        target.merge_from(source, first_row if isinstance(target, faiss.IndexIVF) else 0)


def _remove_rows(index: Any, keep_mask: Array) -> None:
    """Remove rows and renumber the rest from 0, which flat indexes do themselves."""
    faiss = get_faiss()
    bitmap = np.packbits(~keep_mask, bitorder="little")
    selector = faiss.IDSelectorBitmap(bitmap)
    if isinstance(index, faiss.IndexIVFPQR):  # it has no remove_ids, but its base class does
        refine_codes = faiss.vector_to_array(index.refine_codes).reshape(len(keep_mask), -1)
        faiss.copy_array_to_vector(refine_codes[keep_mask].ravel(), index.refine_codes)
        index.ntotal -= index.direct_map.remove_ids(selector, index.invlists)
    else:
        index.remove_ids(selector)
    if isinstance(index, faiss.IndexIVF):
        lists, new_rows = index.invlists, np.cumsum(keep_mask) - 1
        for cell in range(index.nlist):
            if list_size := lists.list_size(cell):
                rows = faiss.rev_swig_ptr(lists.get_ids(cell), list_size)
                rows[:] = new_rows[rows]
