"""Immutable segments: a run of rows that were encoded with one model, and their ids."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from ntnindex._checks import Array, Floats, Ints, Longs
from ntnindex._files.checksummed import ChecksummedFile, FileChecksum, write_checksummed_file
from ntnindex._native.matching import QueryBatch, group_by_key
from ntnindex.indexes.base import Index
from ntnindex.indexes.match_kernel import MatchKernelIndex
from ntnindex.indexes.postings import Postings, unpack_posting_ids
from ntnindex.indexes.rows import IdColumn
from ntnindex.indexes.scoring import count_words
from ntnindex.matching.entries import Entries

_MAX_ROW_GAP = 4  # reading across this many rows costs less than another pass over the lists


class IndexSegment:
    """Read-only rows, which any number of threads may scan. `model` is a trained index."""

    def __init__(self, model: Index[Any], storage: Any, ids: Longs) -> None:
        self._model, self.storage, self.ids = model, storage, ids.view()
        self.ids.flags.writeable = False

    @classmethod
    def from_codes(cls, model: Index[Any], codes: Sequence[Any], ids: Longs) -> Self:
        """Create a segment from one or more elements of `encode_for_storage`'s result."""
        items = np.stack(codes) if isinstance(codes[0], np.ndarray) else list(codes)
        return cls(model, model._create_segment_storage(items), ids)

    @classmethod
    def concatenate(cls, parts: Sequence[tuple["IndexSegment", Array]], ids: Longs) -> Self:
        """Concatenate the rows that each part's boolean mask selects, only to `write` them."""
        model = parts[0][0]._model
        sources = [(segment.storage, keep_mask) for segment, keep_mask in parts]
        return cls(model, model._storage_format.concatenate(sources), ids)

    @classmethod
    def open(cls, model: Index[Any], file: ChecksummedFile) -> Self:
        """Open a segment in place. Inverted lists stay memory-mapped."""
        return cls(model, model._storage_format.open(file, mapped=True), file.arrays["ids"])

    @property
    def row_count(self) -> int:
        return len(self.ids)

    def write(self, path: Path) -> FileChecksum:
        """Write the rows and ids atomically, without the model."""
        ids = IdColumn(self.ids, has_explicit_ids=True)
        payload, arrays = self._model._serialize_rows(self.storage, ids)
        return write_checksummed_file(path, {}, arrays, payload)

    def count_words(self, live_mask: Array) -> Array:
        """Return the idf statistics of the live rows. Those of several segments add up."""
        return count_words(self.storage, live_mask)

    def read_queries(self, rows: Ints) -> Sequence[Any]:
        """Return the stored codes of the ascending `rows` as queries; see `can_read_queries`."""
        if isinstance(self.storage, Postings):
            return _read_entries(self.storage, rows)
        return [self.storage.index.reconstruct(row) for row in rows.tolist()]

    def find_matches(
        self, query: Entries, rows: Ints, min_similarity: float
    ) -> tuple[Ints, Ints, Ints, Floats]:
        """Find the postings of the ascending `rows` whose cosine is at least `min_similarity`.

        Returns each match's row, packed geometry in the query and in the image, and cosine.
        """
        assert isinstance(self._model, MatchKernelIndex)
        cosine_kernel = replace(self._model.kernel, alpha=1, tau=min_similarity, gaussian=False)
        similarity = self._model._embedding.create_similarity(cosine_kernel)
        batch = QueryBatch.from_single_query(similarity, query.words, query.codes)
        lists = self.storage.get_lists(query.words)
        entry_indices, posting_ids, similarities = lists.find_matches(batch, rows)
        matched_rows, image_geometry = unpack_posting_ids(posting_ids)
        return matched_rows, query.geometry[entry_indices], image_geometry, similarities


def _read_entries(postings: Postings, rows: Ints) -> list[Entries]:
    lists, results = postings.get_lists(), []
    for run in np.split(rows, np.flatnonzero(np.diff(rows) > _MAX_ROW_GAP) + 1):
        first_row, end_row = int(run[0]), int(run[-1]) + 1
        words, codes, posting_ids = lists.read_rows(first_row, end_row)
        posting_rows, geometry = unpack_posting_ids(posting_ids)
        order, starts = group_by_key((posting_rows - first_row).clip(0), end_row - first_row)
        for offset in run - first_row:
            indices = order[starts[offset] : starts[offset + 1]]
            results.append(Entries(words[indices], codes.take(indices, axis=0), geometry[indices]))
    return results
