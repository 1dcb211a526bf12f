"""Opaque codes in the inverted lists of an `IndexBinaryIVF`."""

from typing import Any

import numpy as np

from ntnindex._checks import Array, Bytes, Ints, Longs
from ntnindex._faiss import get_faiss


class InvertedFile:
    """The coarse quantizer is empty: the caller assigns each posting to its list."""

    def __init__(self, list_count: int, code_size: int) -> None:
        faiss, bit_count = get_faiss(), 8 * code_size
        quantizer = faiss.IndexBinaryFlat(bit_count)
        self.index: Any = faiss.IndexBinaryIVF(quantizer, bit_count, list_count)
        self.index.is_trained = True
        self._list_count, self._code_size = list_count, code_size

    def add(self, words: Ints, codes: Bytes, ids: Longs) -> None:
        """Append postings, which is fastest in order of word. May reallocate their lists."""
        count, faiss = len(words), get_faiss()
        if not count:
            return
        # add_core validates none of this, and would crash.
        is_valid = (
            codes.shape == (count, self._code_size)
            and ids.shape == (count,)
            and 0 <= words.min() <= words.max() < self._list_count
            and ids.min() >= 0
        )
        if not is_valid:
            raise ValueError(
                f"expected {count} codes of {self._code_size} bytes, as many non-negative ids, and "
                f"words below {self._list_count}; got codes {codes.shape} and ids {ids.shape}"
            )
        arrays = [
            np.ascontiguousarray(array, dtype)
            for array, dtype in ((codes, np.uint8), (ids, np.int64), (words, np.int64))
        ]
        self.index.add_core(count, *map(faiss.swig_ptr, arrays))

    def locate_lists(self, words: Array) -> tuple[Array, Longs]:
        """Return the (2, n) addresses of the codes and ids of these lists, and their sizes."""
        lists = self.index.invlists
        sizes = np.fromiter(map(lists.list_size, words.tolist()), np.int64, len(words))
        nonempty_words = words[sizes > 0].tolist()
        addresses = np.zeros((2, len(words)), np.uint64)
        for row, get_pointer in zip(addresses, (lists.get_codes, lists.get_ids), strict=True):
            pointers = map(int, map(get_pointer, nonempty_words))
            row[sizes > 0] = np.fromiter(pointers, np.uint64, len(nonempty_words))
        return addresses, sizes
