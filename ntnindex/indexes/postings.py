"""Inverted lists: in FAISS's memory, memory-mapped, in sorted arrays, or lazily concatenated."""

import itertools
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from ntnindex import _faiss
from ntnindex._checks import Array, Bytes, Floats, Ints, Longs
from ntnindex._faiss.inverted_file import InvertedFile
from ntnindex._faiss.ivf_layout import (
    HEADER_BYTES,
    ID_BYTES,
    compute_list_offsets,
    pack_preamble,
    read_preamble_length,
    unpack_list_sizes,
)
from ntnindex._files.checksummed import ChecksummedFile, Sink
from ntnindex._native.matching import InvertedLists, ListCopyBuffer
from ntnindex._parallel import map_ordered
from ntnindex.errors import InputError
from ntnindex.indexes.rows import Column

T = TypeVar("T")
DIRECT_CHANGE_MESSAGE = "faiss_index was changed directly; use add, remove_ids or reset instead"
_CHUNK_BYTES = 8 << 20


def pack_posting_ids(row: int, geometry: Ints) -> Longs:
    return geometry.astype(np.int64) << 32 | row


def unpack_posting_ids(posting_ids: Longs) -> tuple[Ints, Ints]:
    """Return the rows and the packed geometry."""
    return posting_ids.astype(np.int32), (posting_ids >> 32).astype(np.int32)


class Postings:
    """Lists of (code, posting id) with these `sizes`, and each row's γ⁻² without idf."""

    def __init__(self, sizes: Longs, code_size: int, norms: Floats) -> None:
        self.sizes, self.code_size, self.norms = sizes, code_size, Column(norms)
        self._cache: dict[str, tuple[Hashable, Any]] = {}

    @property
    def row_count(self) -> int:
        return len(self.norms.values)

    def get_lists(self, words: Array | None = None) -> InvertedLists:
        """Return the lists for the C core, which may read those of `words`, or all if None."""
        raise NotImplementedError

    def write(self, sink: Sink) -> None:
        """Serialize as a FAISS `IndexBinaryIVF`."""
        ConcatenatedPostings([(self, np.ones(self.row_count, bool))]).write(sink)

    def get_cached(self, name: str, key: Hashable, compute: Callable[[], T]) -> T:
        """Return `compute()`, which is called again only when `key` or the postings change."""
        entry = self._cache.get(name)
        if entry is None or entry[0] != key:
            entry = self._cache[name] = (key, compute())
        value: T = entry[1]
        return value


class ConcatenatedPostings(Postings):
    """The selected rows of other postings, renumbered in order, and copied only when read."""

    def __init__(self, parts: Sequence[tuple[Postings, Array]]) -> None:
        self._parts, sizes, first_row = [], np.zeros_like(parts[0][0].sizes), 0
        for postings, keep_mask in parts:
            lists = postings.get_lists()
            new_rows = np.where(keep_mask, np.cumsum(keep_mask) - 1 + first_row, -1)
            self._parts.append((lists, new_rows.astype(np.int32)))
            if keep_mask.all():
                sizes += postings.sizes
            else:
                sizes += lists.count_live_postings(keep_mask, once_per_row=False)
            first_row += int(keep_mask.sum())
        norms = np.concatenate([postings.norms.values[keep_mask] for postings, keep_mask in parts])
        super().__init__(sizes, parts[0][0].code_size, norms)

    def _split_lists(self) -> list[slice]:
        """Return ranges of lists that each hold about `_CHUNK_BYTES`."""
        chunk_indices = np.cumsum(self.sizes) * (self.code_size + ID_BYTES) // _CHUNK_BYTES
        bounds = [0, *np.flatnonzero(np.diff(chunk_indices)).tolist(), len(self.sizes)]
        return list(itertools.starmap(slice, itertools.pairwise(bounds)))

    def _copy_lists(self, span: slice, offsets: Longs) -> Bytes:
        """Copy the lists of `span` to the (2, n) `offsets` of their codes and ids in a buffer."""
        target = ListCopyBuffer(offsets, self.sizes[span], self.code_size)
        for lists, new_rows in self._parts:
            lists.copy_lists(span.start, new_rows, target)
        if target.remaining_capacity.any():
            raise InputError("the postings refer to rows that the index does not have")
        return target.buffer

    def iter_chunks(self) -> Iterator[tuple[Ints, Bytes, Longs]]:
        """Yield words, codes and posting ids, in order of word."""
        for span in self._split_lists():
            sizes = self.sizes[span]
            starts, posting_count = np.cumsum(sizes) - sizes, int(sizes.sum())
            code_offset = ID_BYTES * posting_count  # the ids come first, so that they are aligned
            offsets = np.stack([code_offset + self.code_size * starts, ID_BYTES * starts])
            ids, codes = np.split(self._copy_lists(span, offsets), [code_offset])
            words = np.repeat(np.arange(span.start, span.stop, dtype=np.int32), sizes)
            yield words, codes.reshape(posting_count, self.code_size), ids.view(np.int64)

    def write(self, sink: Sink) -> None:
        def serialize_lists(span: slice) -> Bytes:
            return self._copy_lists(span, compute_list_offsets(self.sizes[span], self.code_size))

        sink(pack_preamble(self.sizes, self.code_size))
        for chunk in map_ordered(serialize_lists, self._split_lists(), 2):
            sink(chunk.data)


class SortedPostings(Postings):
    """Read-only postings, from arrays that are sorted by word."""

    def __init__(
        self, list_count: int, words: Ints, codes: Bytes, ids: Longs, norms: Floats
    ) -> None:
        super().__init__(np.bincount(words, minlength=list_count), codes.shape[1], norms)
        self._lists = InvertedLists.from_sorted(codes, ids, self.sizes, self.row_count)

    def get_lists(self, words: Array | None = None) -> InvertedLists:
        return self._lists


class MemoryPostings(Postings):
    """Writable postings, in the inverted lists of a FAISS index."""

    def __init__(self, list_count: int, code_size: int, norm_shape: tuple[int, ...] = ()) -> None:
        norms = np.empty((0, *norm_shape), np.float32)
        super().__init__(np.zeros(list_count, np.int64), code_size, norms)
        self._inverted_file, self._posting_count = InvertedFile(list_count, code_size), 0
        # Querying FAISS for a list's address is slow, so it is deferred until the list is read.
        self._addresses = np.zeros((2, list_count), np.uint64)
        self._is_stale, self._address_lock = np.zeros(list_count, bool), threading.Lock()

    def add(self, words: Ints, codes: Bytes, ids: Longs) -> None:
        """Append postings. The caller extends `norms` for any new rows."""
        self._inverted_file.add(words, codes, ids)
        added_counts = np.bincount(words, minlength=len(self.sizes))
        self.sizes += added_counts
        self._is_stale |= added_counts > 0
        self._posting_count += len(words)
        self._cache.clear()

    def append_rows(self, source: Postings, keep_mask: Array) -> None:
        selected = ConcatenatedPostings([(source, keep_mask)])
        for words, codes, ids in selected.iter_chunks():
            self.add(words, codes, ids + self.row_count)
        self.norms.extend(selected.norms.values)

    def write(self, sink: Sink) -> None:
        self.get_lists(np.empty(0, int))  # detects a direct change
        _faiss.write_index(self._inverted_file.index, sink)

    def expose_faiss_index(self) -> Any:
        """Return the FAISS index. The caller may reallocate its lists, so all become stale."""
        self._is_stale[:] = True
        return self._inverted_file.index

    def get_lists(self, words: Array | None = None) -> InvertedLists:
        with self._address_lock:
            stale_words = _select_flagged(self._is_stale, words)
            self._addresses[:, stale_words], sizes = self._inverted_file.locate_lists(stale_words)
            is_resized = (sizes != self.sizes[stale_words]).any()
            if is_resized or self._inverted_file.index.ntotal != self._posting_count:
                raise InputError(DIRECT_CHANGE_MESSAGE)
            self._is_stale[stale_words] = False
        return InvertedLists(
            self._addresses, self.sizes, self.row_count, self.code_size, self._inverted_file
        )


class MappedPostings(Postings):
    """Read-only postings in a mapped file. A list's checksums are verified on its first read."""

    def __init__(self, file: ChecksummedFile, list_count: int, code_size: int) -> None:
        file.verify(np.array([0]), np.array([HEADER_BYTES]))
        preamble = file.payload[: read_preamble_length(file.payload)]
        file.verify(np.array([0]), np.array([len(preamble)]))
        sizes = unpack_list_sizes(preamble, list_count)
        super().__init__(sizes, code_size, file.arrays["norms"])
        self._file, self._is_unverified = file, sizes > 0
        self._offsets = compute_list_offsets(sizes, code_size, len(preamble))
        self._lists = InvertedLists.from_buffer(
            file.payload, self._offsets, sizes, self.row_count, code_size
        )

    def get_lists(self, words: Array | None = None) -> InvertedLists:
        if len(unverified := _select_flagged(self._is_unverified, words)):
            code_offsets, id_offsets = self._offsets[:, unverified]
            self._file.verify(code_offsets, id_offsets + ID_BYTES * self.sizes[unverified])
            self._is_unverified[unverified] = False
        return self._lists


def _select_flagged(flags: Array, words: Array | None) -> Array:
    """Return the unique `words`, or all words if None, whose flag is set."""
    if words is None:
        return np.flatnonzero(flags.copy())  # other threads may clear flags concurrently
    return np.unique(words[flags[words]])
