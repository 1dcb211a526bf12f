"""Bindings of the kernels that encode an image's words and scan inverted lists."""

from typing import Any

import numpy as np

from ntnindex._checks import MAX_DIM, Array, Bytes, Floats, Ints, Longs
from ntnindex._native import (
    INT32_MAX,
    LANES,
    as_index_pointer,
    as_pointer,
    as_rows_struct,
    check_equal,
    check_multiple,
    check_range,
    ffi,
    get_kernels,
    lib,
)


def group_by_key(keys: Ints, group_count: int) -> tuple[Ints, Longs]:
    """Return the stable argsort of `keys`, and the (group_count + 1,) offsets of the groups."""
    order, starts = np.empty(len(keys), np.int32), np.zeros(group_count + 2, np.int64)
    check_range(len(keys), "len(keys)", 0, INT32_MAX)
    get_kernels().matching.group_by_key(
        as_index_pointer(keys, 0, group_count, len(keys)),
        len(keys),
        group_count,
        as_pointer(starts, "int64_t"),
        as_pointer(order, "int32_t"),
    )
    return order, starts[:-1]


def sum_residuals(
    values: Array, centroids: Floats, words: Ints, members: Ints, starts: Longs, sizes: Longs
) -> tuple[Floats, Ints]:
    """Return each entry's sum of residuals, and its member nearest to the word.

    Entry e has the word words[e] and the rows members[starts[e] : starts[e] + sizes[e]].
    """
    entry_count, dim = len(words), values.shape[1]
    sums = np.empty((entry_count, dim), np.float32)
    nearest_members = np.empty(entry_count, np.int32)
    if entry_count:
        check_range(sizes.min(), "sizes.min()", 1, len(members))
        check_range(starts.min(), "starts.min()", 0, len(members))
        check_range((starts + sizes).max(), "(starts + sizes).max()", 1, len(members))
    get_kernels().matching.sum_residuals(
        as_rows_struct(values),
        as_pointer(centroids, "float", len(centroids), dim),
        as_index_pointer(words, 0, len(centroids)),
        as_index_pointer(members, 0, len(values)),
        as_pointer(starts, "int64_t", entry_count),
        as_pointer(sizes, "int64_t", entry_count),
        entry_count,
        as_pointer(sums, "float"),
        as_pointer(nearest_members, "int32_t"),
    )
    return sums, nearest_members


def binarize(vectors: Floats, projection: Floats, thresholds: Floats | None) -> Bytes:
    """Return vectors @ projection > thresholds, packed with the least significant bit first."""
    row_count, (dim, bit_count) = len(vectors), projection.shape
    check_multiple(bit_count, "projection.shape[1]", 32)
    codes = np.empty((row_count, bit_count // 8), np.uint8)
    get_kernels().matching.binarize_vectors(
        as_pointer(vectors, "float", row_count, dim),
        row_count,
        dim,
        as_pointer(projection, "float"),
        bit_count,
        as_pointer(thresholds, "float", row_count, bit_count),
        as_pointer(codes, "uint8_t"),
    )
    return codes


class Similarity:
    """The similarity function of two codes; see `ntn_similarity`.

    query_format: the length and C element type of a query's code.
    """

    def __init__(self, code_size: int, query_format: tuple[int, str], **fields: Any) -> None:
        if fields["type"] != lib.NTN_CODE_BINARY:
            check_range(query_format[0], "dim", 0, MAX_DIM)
        self.code_size, self.query_format, self._keepalive = code_size, query_format, fields
        self.struct = ffi.new("ntn_similarity *", fields)

    @classmethod
    def from_hamming_table(cls, votes: Floats, burstiness: bool = False) -> "Similarity":
        """Score codes of len(votes) - 1 bits as votes[Hamming distance]."""
        code_size = len(votes) // 8
        table = as_pointer(votes, "float", code_size // 4 * 32 + 1)
        fields = {"type": lib.NTN_CODE_BINARY, "table": table, "burstiness": burstiness}
        return cls(code_size, (code_size, "uint8_t"), **fields)

    @classmethod
    def from_float32(cls, dim: int, **selectivity: float) -> "Similarity":
        return cls(4 * dim, (dim, "float"), type=lib.NTN_CODE_FLOAT32, dim=dim, **selectivity)

    @classmethod
    def from_float16(cls, dim: int, **selectivity: float) -> "Similarity":
        check_multiple(dim, "dim", LANES)
        return cls(2 * dim, (dim, "float"), type=lib.NTN_CODE_FLOAT16, dim=dim, **selectivity)

    @classmethod
    def from_pq(cls, codewords: Floats, subvector_count: int, **selectivity: float) -> "Similarity":
        dim = len(codewords)
        check_multiple(dim, "len(codewords)", subvector_count)
        fields = {"dim": dim, "codewords": as_pointer(codewords, "float", dim, 256)}
        return cls(subvector_count, (dim, "float"), type=lib.NTN_CODE_PQ, **fields, **selectivity)

    def allocate_scratch(self) -> Any:
        """Return a pointer to a new buffer for the lookup table of a PQ query."""
        length = 256 * self.code_size if self.struct.type == lib.NTN_CODE_PQ else 1
        return as_pointer(np.empty(length, np.float32), "float")


class QueryBatch:
    """The entries of `query_count` queries. If sorted by word, they share the scan of each list."""

    def __init__(
        self,
        similarity: Similarity,
        words: Ints,
        codes: Array,
        weights: Floats,
        query_indices: Ints,
        query_count: int,
    ) -> None:
        self.similarity, self.words, self.query_count = similarity, words, query_count
        self.max_word = int(words.max(initial=-1))
        code_length, ctype = similarity.query_format
        self._keepalive = [
            as_index_pointer(words, 0, self.max_word + 1, len(words)),
            as_pointer(codes, ctype, len(words), code_length),
            as_pointer(weights, "float", len(words)),
            as_index_pointer(query_indices, 0, query_count, len(words)),
        ]
        self.struct = ffi.new("ntn_query_entries *", (*self._keepalive, len(words)))

    @classmethod
    def from_single_query(cls, similarity: Similarity, words: Ints, codes: Array) -> "QueryBatch":
        weights, query_indices = np.ones(len(words), np.float32), np.zeros(len(words), np.int32)
        return cls(similarity, words, codes, weights, query_indices, 1)


class ListCopyBuffer:
    """An output buffer for lists of `sizes`, whose codes and ids start at the (2, n) `offsets`."""

    def __init__(self, offsets: Longs, sizes: Longs, code_size: int) -> None:
        self.code_size, self.remaining_capacity = code_size, sizes.copy()
        self.buffer = np.empty(int(sizes.sum()) * (code_size + 8), np.uint8)
        _check_list_bounds(self.buffer, offsets, sizes, code_size)
        self._keepalive = [as_pointer(self.buffer, "uint8_t")]
        self._keepalive += [
            as_pointer(array, "int64_t", len(sizes))
            for array in (*offsets.copy(), self.remaining_capacity)
        ]
        self.struct = ffi.new("ntn_list_buffer *", (*self._keepalive, len(sizes)))


def _check_list_bounds(buffer: Bytes, offsets: Longs, sizes: Longs, code_size: int) -> None:
    check_range(offsets.min(initial=0), "the offset of a list", 0, len(buffer))
    for size in (sizes.min(initial=0), sizes.max(initial=0)):
        check_range(size, "the size of a list", 0, len(buffer))
    ends = offsets + sizes * np.array([[code_size], [8]])
    check_range(ends.max(initial=0), "the end offset of a list", 0, len(buffer))


class InvertedLists:
    """Inverted lists in memory that `owner` keeps alive and unmodified; see `ntn_inverted_lists`.

    addresses: (2, list_count), of each list's codes and ids. Empty lists are never dereferenced.
    """

    def __init__(
        self, addresses: Array, sizes: Longs, row_count: int, code_size: int, owner: object
    ) -> None:
        self.list_count, self.row_count = len(sizes), row_count
        self.code_size, self.sizes = code_size, sizes
        self._keepalive = [as_pointer(array, "uint64_t", self.list_count) for array in addresses]
        self._keepalive += [as_pointer(sizes, "int64_t"), owner]
        self.struct = ffi.new("ntn_inverted_lists *", (*self._keepalive[:3], row_count, code_size))

    @classmethod
    def from_buffer(
        cls, buffer: Bytes, offsets: Longs, sizes: Longs, row_count: int, code_size: int
    ) -> "InvertedLists":
        """Wrap the lists whose codes and ids start at the (2, list_count) `offsets` of `buffer`."""
        _check_list_bounds(buffer, offsets, sizes, code_size)
        pointer = as_pointer(buffer, "uint8_t")
        addresses = offsets.astype(np.uint64) + np.uint64(int(ffi.cast("uintptr_t", pointer)))
        return cls(addresses, sizes, row_count, code_size, pointer)

    @classmethod
    def from_sorted(cls, codes: Bytes, ids: Longs, sizes: Longs, row_count: int) -> "InvertedLists":
        """Copy the lists of `sizes`, concatenated in (n, code_size) `codes` and (n,) `ids`."""
        starts, code_size = np.cumsum(sizes) - sizes, codes.shape[1]
        buffer = np.concatenate([codes.ravel(), ids.view(np.uint8)])
        offsets = np.stack([starts * code_size, codes.size + 8 * starts])
        return cls.from_buffer(buffer, offsets, sizes, row_count, code_size)

    def _check_queries(self, queries: QueryBatch) -> None:
        check_equal(queries.similarity.code_size, "similarity.code_size", self.code_size)
        check_range(queries.max_word, "queries.max_word", -1, self.list_count - 1)

    def accumulate_votes(self, queries: QueryBatch) -> Floats:
        """Return the (query_count, row_count) scores Σ weight·similarity."""
        self._check_queries(queries)
        scores = np.zeros((queries.query_count, self.row_count), np.float32)
        get_kernels().matching.accumulate_votes(
            self.struct,
            queries.similarity.struct,
            queries.struct,
            as_pointer(scores, "float"),
            queries.similarity.allocate_scratch(),
        )
        return scores

    def find_matches(self, query: QueryBatch, rows: Ints) -> tuple[Ints, Longs, Floats]:
        """Return the entry index, posting id and vote of each match in the ascending `rows`."""
        self._check_queries(query)
        row_mask = np.zeros(self.row_count + 1, np.uint8)
        row_mask[:-1][rows] = 1
        capacity = len(query.words) * (len(rows) // 8 + 2)
        while True:
            entry_indices, ids = np.empty(capacity, np.int32), np.empty(capacity, np.int64)
            votes = np.empty(capacity, np.float32)
            match_count = get_kernels().matching.find_matches(
                self.struct,
                query.similarity.struct,
                query.struct,
                as_index_pointer(rows, 0, self.row_count),
                len(rows),
                as_pointer(row_mask, "uint8_t"),
                capacity,
                as_pointer(entry_indices, "int32_t"),
                as_pointer(ids, "int64_t"),
                as_pointer(votes, "float"),
                query.similarity.allocate_scratch(),
            )
            if match_count <= capacity:
                return entry_indices[:match_count], ids[:match_count], votes[:match_count]
            capacity = match_count

    def read_rows(self, start_row: int, end_row: int) -> tuple[Ints, Bytes, Longs]:
        """Return the words, codes and ids of the postings of [start_row, end_row), by word."""
        check_range(start_row, "start_row", 0, self.row_count - 1)
        check_range(end_row, "end_row", start_row + 1, self.row_count)
        capacity = 2 * (end_row - start_row) * int(self.sizes.sum()) // self.row_count + 1
        while True:
            words, ids = np.empty(capacity, np.int32), np.empty(capacity, np.int64)
            codes = np.empty((capacity, self.code_size), np.uint8)
            posting_count = get_kernels().matching.read_rows(
                self.struct,
                self.list_count,
                start_row,
                end_row,
                capacity,
                as_pointer(words, "int32_t"),
                as_pointer(codes, "uint8_t"),
                as_pointer(ids, "int64_t"),
            )
            if posting_count <= capacity:
                return words[:posting_count], codes[:posting_count], ids[:posting_count]
            capacity = posting_count

    def compute_self_similarity(self, similarity: Similarity, weights: Floats) -> Floats:
        """Return Σ weight·similarity of each row with itself."""
        check_equal(similarity.code_size, "similarity.code_size", self.code_size)
        norms = np.zeros(self.row_count, np.float32)
        get_kernels().matching.accumulate_self_similarity(
            self.struct,
            similarity.struct,
            as_pointer(weights, "float", self.list_count),
            self.list_count,
            as_pointer(norms, "float"),
            similarity.allocate_scratch(),
        )
        return norms

    def count_live_postings(self, live_mask: Array, once_per_row: bool) -> Longs:
        """Count each list's postings of live rows; with `once_per_row`, at most one per row."""
        counts = np.zeros(self.list_count, np.int64)
        get_kernels().matching.count_live_postings(
            self.struct,
            as_pointer(live_mask.view(np.uint8), "uint8_t", self.row_count),
            once_per_row,
            self.list_count,
            as_pointer(counts, "int64_t"),
        )
        return counts

    def copy_lists(self, start_word: int, new_rows: Ints, output: ListCopyBuffer) -> None:
        """Append the lists from `start_word` on to `output`, with row r renumbered to new_rows[r].

        Rows with a negative new index are dropped.
        """
        check_range(start_word, "start_word", 0, self.list_count - len(output.remaining_capacity))
        check_equal(output.code_size, "output.code_size", self.code_size)
        get_kernels().matching.copy_lists(
            self.struct, start_word, as_pointer(new_rows, "int32_t", self.row_count), output.struct
        )
