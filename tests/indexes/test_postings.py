import faiss
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ntnindex.indexes.postings import ConcatenatedPostings, MemoryPostings


def make_postings(rng, list_count, row_count, posting_count, code_size=8):
    """Return random postings, and their words, codes and ids in order of word and row."""
    columns = [rng.integers(limit, size=posting_count) for limit in (list_count, row_count)]
    order = np.lexsort(columns[::-1])
    words, rows = (column[order] for column in columns)
    codes = rng.integers(256, size=(posting_count, code_size), dtype=np.uint8)
    ids = rng.integers(2**31, size=posting_count) << 32 | rows
    postings = MemoryPostings(list_count, code_size)
    postings.add(words, codes, ids)
    postings.norms.extend(np.ones(row_count, np.float32))
    return postings, words, codes, ids


def serialize_postings(postings):
    chunks = []
    postings.write(lambda data: chunks.append(bytes(data)) or len(data))
    return b"".join(chunks)


@given(st.integers(1, 40), st.lists(st.integers(0, 90), min_size=1, max_size=4), st.integers(1, 9))
def test_concatenated_postings_serialize_like_faiss(isa, list_count, posting_counts, code_size):
    rng, parts, first_row = np.random.default_rng(list_count), [], 0
    reference = MemoryPostings(list_count, code_size)
    for posting_count in posting_counts:
        postings, words, codes, ids = make_postings(rng, list_count, 6, posting_count, code_size)
        parts.append((postings, keep_mask := rng.random(6) < 0.7))
        is_kept, new_rows = keep_mask[ids & 7], first_row + np.cumsum(keep_mask) - 1
        new_ids = ids >> 32 << 32 | new_rows[ids & 7]
        reference.add(words[is_kept], codes[is_kept], new_ids[is_kept])
        first_row += keep_mask.sum()
    expected = bytes(faiss.serialize_index_binary(reference.expose_faiss_index()))
    assert serialize_postings(ConcatenatedPostings(parts)) == expected


@given(st.integers(1, 300), st.integers(0, 3000), st.data())
def test_read_rows_returns_postings_of_any_range(isa, row_count, posting_count, data):
    rng = np.random.default_rng(posting_count)
    postings, words, codes, ids = make_postings(rng, 5, row_count, posting_count)
    first_row = data.draw(st.integers(0, row_count - 1))
    end_row = data.draw(st.integers(first_row + 1, row_count))
    is_in_range = (first_row <= ids % 2**32) & (ids % 2**32 < end_row)
    actual_columns = postings.get_lists().read_rows(first_row, end_row)
    for actual, column in zip(actual_columns, (words, codes, ids), strict=True):
        np.testing.assert_array_equal(actual, column[is_in_range])
