"""Scans of a group of segments. Results name images by id, so those of any groups combine."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ntnindex._checks import Array, Floats, Ints, Longs
from ntnindex._parallel import map_ordered, split_range
from ntnindex.indexes.ranking import select_top_rows
from ntnindex.indexes.scanning import Scanner, create_scanner
from ntnindex.indexes.scoring import get_query_batch_size
from ntnindex.matching.entries import Entries
from ntnindex.model.model import Model
from ntnindex.storage.records import Segment
from ntnindex.storage.store import Shard
from ntnindex.verification.verify import Matches

T = TypeVar("T")
R = TypeVar("R")
ChannelCodes = dict[int, Any]  # by channel index: the entries of a match kernel, or a vector

_MIN_MATCH_SIMILARITY = 0.25  # the cosine from which a match is given to verification
_MIN_SCORE = np.finfo(np.float32).tiny
_MIN_PARALLEL_BYTES = 64 << 20  # of segments, times queries; less ends before a thread starts


class Depths(NamedTuple):
    """How many images keep their score from all match kernels, and from each vector index."""

    kernels: int
    vectors: int


class Candidates(NamedTuple):
    """`scores` has a column for each id: the match kernels' sum, then each vector channel's."""

    ids: Longs
    scores: Floats

    @classmethod
    def merge(cls, parts: Iterable["Candidates"], depths: Depths) -> "Candidates":
        return cls(*map(np.hstack, zip(*parts, strict=True))).prune(depths)

    def iter_top_columns(self, depths: Depths) -> Iterator[Longs]:
        """For each row of scores. A score of 0 means that an image shares nothing."""
        for row_index, scores in enumerate(self.scores):
            yield select_top_rows(scores, self.ids, depths[row_index > 0], scores != 0)

    def prune(self, depths: Depths) -> "Candidates":
        """The global top candidates are also top in their own segment, so this loses nothing."""
        columns = np.unique(np.concatenate(list(self.iter_top_columns(depths))))
        return Candidates(self.ids[columns], self.scores[:, columns])


class ShardGroup:
    """The segments that one process scans. An executor calls these methods on each group."""

    def __init__(self, model: Model, segments: list[Segment], shards: list[Shard]) -> None:
        self._channels, self._segments, self._shards = model.channels, segments, shards

    def _map(self, function: Callable[[T], R], tasks: list[T], query_count: int) -> Iterator[R]:
        byte_count = query_count * sum(segment.byte_count for segment in self._segments)
        is_parallel = byte_count > _MIN_PARALLEL_BYTES
        return map_ordered(function, tasks) if is_parallel else map(function, tasks)

    def count_words(self, channel_index: int) -> Array:
        counts = (s.channels[channel_index].count_words(s.live_mask) for s in self._shards)
        return np.asarray(sum(counts))

    def find_candidates(
        self,
        queries: list[ChannelCodes],
        depths: Depths,
        word_counts: dict[int, Array],
        allowed_ids: Array | None,
    ) -> list[Candidates]:
        """Score the images that the mask `allowed_ids` selects. Queries share each list's scan."""
        batch_size = get_query_batch_size(max(segment.row_count for segment in self._segments))
        has_own_row = np.array([not channel.is_match_kernel for channel in self._channels])
        score_rows = (np.cumsum(has_own_row) * has_own_row).tolist()
        # In a sum of channels, only similarity counts. A single channel ranks by any sign.
        is_signed = len(self._channels) == 1

        def create_scanners(span: slice) -> tuple[slice, list[tuple[int, list[int], Scanner]]]:
            scanners = []
            for index, channel in enumerate(self._channels):
                if positions := [i for i, query in enumerate(queries[span]) if index in query]:
                    codes = [queries[span][position][index] for position in positions]
                    counts = word_counts.get(index)
                    scanner = create_scanner(channel.index, codes, depths.vectors, counts)
                    scanners.append((index, positions, scanner))
            return span, scanners

        def scan_shard(task: tuple[Shard, slice, list[Any]]) -> list[Candidates]:
            shard, span, scanners = task
            mask = shard.live_mask
            mask = mask if allowed_ids is None else mask & allowed_ids[shard.ids]
            shape = (len(queries[span]), max(score_rows) + 1, len(mask))
            scores = np.zeros(shape, np.float32)
            for index, positions, scanner in scanners if mask.any() else ():
                weights = mask * np.float32(self._channels[index].weight)
                for position, row in zip(
                    positions, scanner(shard.channels[index], mask), strict=True
                ):
                    row = np.where(row > -np.inf, row, 0) if is_signed else np.maximum(row, 0)
                    scores[position, score_rows[index]] += row * weights
            if allowed_ids is not None:  # a filter returns k images, even ones that share nothing
                is_searched = np.array([[bool(query)] for query in queries[span]])
                scores[:, 0][~scores.any(axis=1) & mask & is_searched] = _MIN_SCORE
            return [Candidates(shard.ids, query_scores).prune(depths) for query_scores in scores]

        query_count = len(queries)
        batches = list(
            self._map(create_scanners, split_range(query_count, batch_size), query_count)
        )
        tasks = [(shard, *batch) for shard in self._shards for batch in batches]
        parts: list[list[Candidates]] = [[] for _ in queries]
        for (_, span, _), results in zip(
            tasks, self._map(scan_shard, tasks, query_count), strict=True
        ):
            for query_parts, result in zip(parts[span], results, strict=True):
                query_parts.append(result)
        return [Candidates.merge(query_parts, depths) for query_parts in parts]

    def _locate(self, ids: Longs) -> Iterator[tuple[Shard, Ints, int]]:
        """Yield each shard with any of the ascending `ids`, their rows, and the first's offset."""
        for segment, shard in zip(self._segments, self._shards, strict=True):
            start, end = np.searchsorted(ids, [segment.first_id, segment.last_id + 1]).tolist()
            if end > start:
                yield shard, np.searchsorted(shard.ids, ids[start:end]).astype(np.int32), start

    def find_matches(self, requests: list[tuple[dict[int, Entries], Longs]]) -> list[list[Matches]]:
        """Return each query's tentative matches with its ascending ids, by position in those."""

        def match_shard(task: tuple[int, Shard, Ints, int]) -> list[Matches]:
            request_index, shard, rows, offset = task
            positions, parts = np.zeros(rows[-1] + 1, np.int32), []
            positions[rows] = np.arange(len(rows)) + offset
            for channel_index, entries in requests[request_index][0].items():
                channel = shard.channels[channel_index]
                matched_rows, *columns = channel.find_matches(entries, rows, _MIN_MATCH_SIMILARITY)
                parts.append(Matches(positions[matched_rows], *columns))
            return parts

        tasks = [(i, *part) for i, (_, ids) in enumerate(requests) for part in self._locate(ids)]
        tasks.sort(key=lambda task: task[1].ids[0])  # one segment at a time
        matches: list[list[Matches]] = [[] for _ in requests]
        for task, parts in zip(tasks, self._map(match_shard, tasks, len(requests)), strict=True):
            matches[task[0]] += parts
        return matches

    def read_codes(self, ids: Longs, channel_indexes: list[int]) -> dict[int, ChannelCodes]:
        """Return the stored codes of the ascending `ids`, in the form of queries."""

        def read_shard(task: tuple[Shard, Ints, int]) -> dict[int, ChannelCodes]:
            shard, rows, offset = task
            columns = {index: shard.channels[index].read_queries(rows) for index in channel_indexes}
            return {
                image_id: {index: column[position] for index, column in columns.items()}
                for position, image_id in enumerate(ids[offset : offset + len(rows)].tolist())
            }

        parts = self._map(read_shard, list(self._locate(ids)), len(ids))
        return {image_id: codes for part in parts for image_id, codes in part.items()}
