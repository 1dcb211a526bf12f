"""Recall@R of a vector index, as Jégou et al. (TPAMI 2011) define it."""

from collections.abc import Iterable

import numpy as np

from ntnindex import _checks
from ntnindex._checks import Array, Longs
from ntnindex._parallel import split_range, track_progress
from ntnindex.errors import InputError
from ntnindex.factory import index_factory

_VALUES_PER_BATCH = 1 << 25


def iter_batches(vectors: Array, stage: str) -> Iterable[slice]:
    """Return row slices of `vectors` that fit in memory, and report progress as `stage`."""
    batch_size = max(_VALUES_PER_BATCH // vectors.shape[1], 1)
    batches = split_range(len(vectors), batch_size, batch_size)
    return track_progress(batches, stage, len(batches))


def find_nearest_rows(base: Array, queries: Array) -> Longs:
    """Return each query's nearest row of `base`, by exact search."""
    min_distances, nearest_rows = np.full(len(queries), np.inf), np.full(len(queries), -1)
    for batch in iter_batches(base, "Finding true neighbors"):
        index = index_factory(base.shape[1], "Flat")
        index.add(base[batch])
        distances, rows = (result[:, 0] for result in index.search(queries, 1))
        nearest_rows = np.where(distances < min_distances, rows + batch.start, nearest_rows)
        min_distances = np.minimum(min_distances, distances)
    return nearest_rows


def validate_nearest_rows(truth: Array, query_count: int, base_count: int) -> Longs:
    """Return the first column of the ground-truth matrix, checked against the vector counts."""
    if truth.dtype.kind not in "iu" or len(truth) < query_count:
        raise InputError(
            f"the ground truth must have a row of integers for each of {query_count:,} queries, "
            f"got {len(truth):,} rows of {truth.dtype}"
        )
    rows = truth[:query_count, 0].astype(np.int64)
    if rows.min() < 0 or rows.max() >= base_count:
        raise InputError(
            f"the ground truth has rows from {rows.min():,} to {rows.max():,}, outside the "
            f"{base_count:,} base vectors; pass the matching file, or omit it to use exact search"
        )
    return rows


def recall_at(result_ids: Array, nearest_ids: Array, rank: int) -> float:
    """Return the fraction of queries whose true nearest neighbor is in the top `rank` results."""
    rank = _checks.validate_int(rank, "the rank", 1, result_ids.shape[1])
    is_nearest = result_ids[:, :rank] == np.reshape(nearest_ids, (len(result_ids), 1))
    return float(is_nearest.any(axis=1).mean())
