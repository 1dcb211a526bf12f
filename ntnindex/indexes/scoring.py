"""Match-kernel scores of a batch of queries, against any postings of one model.

Nothing that is stored depends on other images: idf, and the norms under it, are derived here.
Batching, insertion order and sharding therefore never change a score.
"""

from collections.abc import Sequence

import numpy as np

from ntnindex._checks import Array, Floats, Longs
from ntnindex._native.matching import QueryBatch, Similarity, group_by_key
from ntnindex.indexes.postings import Postings
from ntnindex.matching.embedding import Embedding
from ntnindex.matching.entries import Entries, compute_self_similarity
from ntnindex.matching.kernels import MatchKernel

_MAX_SCORES_PER_SCAN = 1 << 17  # votes are random writes, so the scores must fit in the cache
_MAX_QUERIES_PER_SCAN = 32


def get_query_batch_size(row_count: int) -> int:
    """Return how many queries should share one scan of postings with `row_count` rows."""
    return min(max(_MAX_SCORES_PER_SCAN // max(row_count, 1), 1), _MAX_QUERIES_PER_SCAN)


def count_words(postings: Postings, live_mask: Array) -> Longs:
    """Return each word's document frequency in the live rows, followed by their number."""

    def compute_counts() -> Longs:
        frequencies = postings.get_lists().count_live_postings(live_mask, once_per_row=True)
        return np.append(frequencies, live_mask.sum())

    return postings.get_cached("word_counts", live_mask.tobytes(), compute_counts)


class Scorer:
    """For a kernel with idf, `word_counts` is the sum of `count_words` over all segments."""

    def __init__(
        self,
        embedding: Embedding,
        kernel: MatchKernel,
        queries: Sequence[Entries],
        word_counts: Longs | None,
    ) -> None:
        self._embedding, self._kernel = embedding, kernel
        self._idf_weights = idf = None if word_counts is None else _compute_idf_weights(word_counts)
        query_norms = [
            compute_self_similarity(
                embedding, kernel, words, codes, False, None if idf is None else idf[words]
            )
            for words, codes, _ in queries
        ]
        self._query_norms = np.array(query_norms, np.float32)[:, None]
        words, codes, _ = map(np.concatenate, zip(*queries, strict=True))
        entry_counts = [len(query.words) for query in queries]
        query_indices = np.repeat(np.arange(len(queries), dtype=np.int32), entry_counts)
        if len(queries) > 1:  # in order of word, the queries share the scan of each list
            order, _ = group_by_key(words, int(words.max(initial=0)) + 1)
            words, codes, query_indices = (
                column.take(order, axis=0) for column in (words, codes, query_indices)
            )
        weights = np.ones(len(words), np.float32) if idf is None else idf[words]
        self._words, self._similarity = words, embedding.create_similarity(kernel)
        self._batch = QueryBatch(
            self._similarity, words, codes, weights, query_indices, len(queries)
        )

    def compute_scores(self, postings: Postings) -> Floats:
        """Return K(query, row), with shape (query_count, row_count)."""
        votes = postings.get_lists(self._words).accumulate_votes(self._batch)
        norms = np.sqrt(np.maximum(self._get_row_norms(postings) * self._query_norms, 0))
        votes /= np.where(norms > 0, norms, np.float32(np.inf))
        return votes

    def _get_row_norms(self, postings: Postings) -> Floats:
        """Return each row's γ⁻²: as stored, unless idf or overridden settings change it."""
        kernel, default, idf = self._kernel, self._embedding.kernel, self._idf_weights
        has_default_selectivity = (kernel.alpha, kernel.tau) == (default.alpha, default.tau)
        if idf is None and (kernel.has_unit_self_similarity or has_default_selectivity):
            return postings.norms.values
        similarity = self._similarity
        if kernel.has_unit_self_similarity:  # any code, read as bits, is at distance 0 from itself
            unit_votes = np.ones(8 * postings.code_size + 1, np.float32)
            similarity = Similarity.from_hamming_table(unit_votes)
        weights = np.ones(len(postings.sizes), np.float32) if idf is None else idf
        return postings.get_cached(
            "norms",
            (kernel, weights.tobytes()),
            lambda: postings.get_lists().compute_self_similarity(similarity, weights),
        )


def _compute_idf_weights(word_counts: Longs) -> Floats:
    """Return ln(N / n)² for a word in n of the N live images, or 1 if n = 0."""
    frequencies, image_count = word_counts[:-1], word_counts[-1]
    weights = np.log(max(image_count, 1) / np.maximum(frequencies, 1)) ** 2
    return np.where(frequencies > 0, weights, 1).astype(np.float32)
