"""Ranks all images by the weighted sum of the channels' similarities."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ntnindex._checks import Array, Longs
from ntnindex.indexes.ranking import select_top_rows
from ntnindex.indexes.scanning import needs_word_counts
from ntnindex.search.context import SearchContext
from ntnindex.search.shards import Candidates, ChannelCodes, Depths, ShardGroup

_MIN_DEPTH = 1000  # images that keep their score, so that query expansion can promote them


class Ranking(NamedTuple):
    """Ascending ids, with their scores. All other images score 0."""

    ids: Longs
    scores: Array

    def select_top(self, count: int, mask: Array | None = None) -> Longs:
        return self.ids[select_top_rows(self.scores, self.ids, count, mask)]

    def make_mask(self, ids: Iterable[int]) -> Array:
        return np.isin(self.ids, np.fromiter(ids, np.int64))

    def add_scores(self, ids: Array, scores: Array) -> "Ranking":
        all_ids, positions = np.unique(np.concatenate([self.ids, ids]), return_inverse=True)
        return Ranking(all_ids, np.bincount(positions, np.concatenate([self.scores, scores])))

    def exclude(self, ids: Iterable[int]) -> "Ranking":
        mask = ~self.make_mask(ids)
        return Ranking(self.ids[mask], self.scores[mask])


def rank_images(
    context: SearchContext,
    queries: list[ChannelCodes],
    depth: int,
    allowed_ids: Array | None,
    vector_weight: float = 1,
) -> list[Ranking]:
    """Rank for each query the images in the mask `allowed_ids`, at least `depth` deep."""
    if not queries:
        return []
    for index, channel in enumerate(context.model.channels):
        if needs_word_counts(channel.index) and index not in context.word_counts:
            counts = context.map_shards(ShardGroup.count_words, index)
            context.word_counts[index] = np.sum(counts, axis=0)
    depths = Depths(max(depth, _MIN_DEPTH) + 1, depth + 1)  # one may be the query itself
    groups = context.map_shards(
        ShardGroup.find_candidates, queries, depths, context.word_counts, allowed_ids
    )
    rankings = []
    for parts in zip(*groups, strict=True):
        candidates = Candidates.merge(parts, depths)
        total, (_, *top_columns) = candidates.scores[0].copy(), candidates.iter_top_columns(depths)
        for scores, columns in zip(candidates.scores[1:], top_columns, strict=True):
            total[columns] += np.float32(vector_weight) * scores[columns]
        order = np.argsort(candidates.ids)
        rankings.append(Ranking(candidates.ids[order], total[order].astype(float)))
    return rankings
