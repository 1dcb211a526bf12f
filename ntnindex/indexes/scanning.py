"""Encode items for segments, and score a batch of queries against each segment of one model."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ntnindex._checks import Array, Floats
from ntnindex.indexes.base import Index
from ntnindex.indexes.match_kernel import MatchKernelIndex
from ntnindex.indexes.scoring import Scorer
from ntnindex.indexes.segments import IndexSegment

if TYPE_CHECKING:  # a search of match kernels does not pay for this import
    from ntnindex.indexes.compact.base import CompactIndex

# Maps a segment and its mask of live rows to each query's similarity to every row.
Scanner = Callable[[IndexSegment, Array], Iterable[Floats]]


def encode_for_storage(model: Index[Any], items: Any, consecutive: bool = False) -> Sequence[Any]:
    """Return one code per item. `consecutive` marks successive frames of one video."""
    model._check_trained()
    options = {"consecutive": consecutive} if isinstance(model, MatchKernelIndex) else {}
    codes: Sequence[Any] = model._encode(items, "add", None, **options)
    return codes


def encode_query(model: Index[Any], item: Any, assignments: int = 1) -> Any:
    """Return one item's `Entries` for a match kernel, or else its vector."""
    model._check_trained()
    if isinstance(model, MatchKernelIndex):
        return model._encode([item], "search", None, assignments=assignments)[0].query
    return model._encode([item], "search", None)[0]


def needs_word_counts(model: Index[Any]) -> bool:
    """Whether `create_scanner` needs the sum of every segment's `count_words`, for idf."""
    return isinstance(model, MatchKernelIndex) and model.kernel.idf


def can_read_queries(model: Index[Any]) -> bool:
    """Whether stored codes are valid queries, so that `IndexSegment.read_queries` works."""
    if isinstance(model, MatchKernelIndex):
        return bool(model.kernel.bits and model.kernel.aggregate)
    return model.recipe in ("Flat", "SQfp16")


def create_scanner(
    model: Index[Any], queries: list[Any], depth: int, word_counts: Array | None = None
) -> Scanner:
    """Prepare results of `encode_query` for scans. Larger scores are better.

    Rows that are not live, or not among a segment's best `depth`, may score -inf.
    """
    if isinstance(model, MatchKernelIndex):
        scorer = Scorer(model._embedding, model.kernel, queries, word_counts)
        return lambda segment, live_mask: scorer.compute_scores(segment.storage)
    compact_model = cast("CompactIndex[Any]", model)

    def scan_vectors(segment: IndexSegment, live_mask: Array) -> Iterator[Floats]:
        allowed_mask, k = None if live_mask.all() else live_mask, min(depth, segment.row_count)
        for query in queries:  # one at a time, as FAISS rounds differently in a batch
            (distances,), (rows,) = compact_model._search_storage(
                segment.storage, query[None], k, allowed_mask
            )
            scores = np.full(segment.row_count, -np.inf, np.float32)
            scores[rows[rows >= 0]] = compact_model._convert_to_cosines(distances[rows >= 0])
            yield scores

    return scan_vectors
