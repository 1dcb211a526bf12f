"""Metrics of one ranking. Junk is removed before ranks are counted."""

from collections.abc import Collection, Hashable, Iterable


def average_precision(
    ranking: Iterable[Hashable], positives: Collection[Hashable], junk: Collection[Hashable] = ()
) -> float:
    """Return the trapezoidal area under the precision-recall curve, as for Oxford Buildings.

    Of P positives, the j-th at rank r (both from 0) adds (j/r + (j+1)/(r+1)) / 2P.
    """
    ranks = _find_positive_ranks(ranking, positives, junk)
    area = sum((j / r if r else 1) + (j + 1) / (r + 1) for j, r in enumerate(ranks))
    return area / (2 * len(set(positives)))


def precision_at(
    k: int,
    ranking: Iterable[Hashable],
    positives: Collection[Hashable],
    junk: Collection[Hashable] = (),
) -> float:
    """Return precision@k, with k capped at the last positive's rank as for Revisited Oxford."""
    ranks = _find_positive_ranks(ranking, positives, junk)
    depth = min(k, ranks[-1] + 1) if len(ranks) == len(set(positives)) else k
    return sum(rank < depth for rank in ranks) / depth


def count_positives_at(
    k: int,
    ranking: Iterable[Hashable],
    positives: Collection[Hashable],
    junk: Collection[Hashable] = (),
) -> int:
    """Return the number of positives among the top `k`."""
    return sum(rank < k for rank in _find_positive_ranks(ranking, positives, junk))


def _find_positive_ranks(
    ranking: Iterable[Hashable], positives: Collection[Hashable], junk: Collection[Hashable]
) -> list[int]:
    positive_set, junk_set = set(positives), set(junk)
    ranked_items = (item for item in ranking if item not in junk_set)
    return [rank for rank, item in enumerate(ranked_items) if item in positive_set]
