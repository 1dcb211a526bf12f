"""The asmk package on precomputed descriptors, with its own defaults."""

from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Self

import numpy as np

if TYPE_CHECKING:  # the peer's startup is timed, so it must not import ntnindex
    from ntnindex.indexes.postings import ConcatenatedPostings


def is_available() -> bool:
    return find_spec("asmk") is not None


class Index:
    def __init__(
        self, centroids: np.ndarray, is_binary: bool = True, use_idf: bool = False
    ) -> None:
        from asmk import codebook, index, inverted_file, kernel

        self.codebook = codebook.Codebook(index.initialize_index(gpu_id=None), size=len(centroids))
        self.codebook.index(np.array(centroids))
        self.kernel = kernel.ASMKKernel(self.codebook, binary=is_binary)
        self.inverted_file = inverted_file.IVF.initialize_empty(
            codebook_size=len(centroids), use_idf=use_idf
        )

    @classmethod
    def from_postings(cls, postings: "ConcatenatedPostings") -> Self:
        """Copy ntnindex's binary `postings` into the package's inverted file, for `score` only."""
        index = cls(np.zeros((len(postings.sizes), 8 * postings.code_size), np.float32))
        inverted_file = index.inverted_file
        inverted_file.counts, inverted_file.n_images = postings.sizes, postings.row_count
        inverted_file.norm_factor = postings.norms.values.astype(float)
        for words, codes, posting_ids in postings.iter_chunks():
            unique_words, offsets = np.unique(words, return_index=True)
            code_lists = np.split(codes.view(np.uint32), offsets[1:])
            row_lists = np.split(posting_ids & 0xFFFFFFFF, offsets[1:])
            for word, list_codes, rows in zip(unique_words, code_lists, row_lists, strict=True):
                inverted_file.ivf_vecs[word], inverted_file.ivf_image_ids[word] = list_codes, rows
        return index

    def encode(self, item: np.ndarray, assignments: int) -> tuple[np.ndarray, np.ndarray]:
        return self.kernel.aggregate_image(
            *self.codebook.quantize(item, multiple_assignment=assignments)
        )

    def add(self, items: list[np.ndarray]) -> None:
        """Add `items` in one batch, as the package's idf is correct only then."""
        codes, words = zip(*(self.encode(item, 1) for item in items), strict=True)
        image_ids = np.arange(len(items)) + self.inverted_file.n_images
        posting_image_ids = np.repeat(image_ids, list(map(len, words)))
        self.inverted_file.add(np.vstack(codes), np.hstack(words), posting_image_ids)

    def score(self, codes: np.ndarray, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        similarity = partial(self.kernel.similarity, alpha=3, similarity_threshold=0)
        return self.inverted_file.search(codes, words, similarity_func=similarity, topk=None)

    def search(self, item: np.ndarray, assignments: int = 5) -> tuple[np.ndarray, np.ndarray]:
        """Return the ids of all images by descending score, and their scores."""
        return self.score(*self.encode(item, assignments))
