"""`MatchKernelIndex`: an inverted file for any match kernel."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from ntnindex import _checks
from ntnindex._checks import Array, Bytes, Floats, Ints, Longs
from ntnindex._files.checksummed import add_prefix, select_prefix
from ntnindex._native.matching import group_by_key
from ntnindex._parallel import map_ordered, split_range
from ntnindex.codebooks.codebook import DEFAULT_AGREEMENT, MAX_WORDS, Codebook
from ntnindex.codebooks.sample import draw_sample
from ntnindex.coding.clips import propagate_hints
from ntnindex.errors import InputError
from ntnindex.features.items import Features, Item, as_features
from ntnindex.indexes.base import Index, Purpose, check_option_names
from ntnindex.indexes.batches import as_item_batch
from ntnindex.indexes.postings import MemoryPostings, Postings, SortedPostings, pack_posting_ids
from ntnindex.indexes.ranking import select_top_rows
from ntnindex.indexes.scoring import Scorer, count_words, get_query_batch_size
from ntnindex.indexes.storage import PostingsFormat
from ntnindex.matching.budget import select_words
from ntnindex.matching.embedding import Embedding
from ntnindex.matching.entries import Entries, compute_self_similarity, make_entries
from ntnindex.matching.kernels import (
    ASMK,
    MatchKernel,
    deserialize_kernel,
    override_settings,
    serialize_kernel,
)
from ntnindex.matching.training import train_embedding

DEFAULT_MAX_WORDS = 16384
_SEARCH_METHODS = ("auto", "exact", "walk", "probe")
# Stored values of "words_to_learn", besides a positive vocabulary size.
_GIVEN_CODEBOOK, _AUTO_SIZE = 0, -1
_MAX_SKETCH_AGREEMENT = 0.9  # a probe this inexact gains nothing from an exact k-means
_APPEND_BATCH_BYTES = 8 << 20  # of codes that are sorted into the lists together


class VocabularySizing(NamedTuple):
    """How closely the visual words fit the training descriptors."""

    descriptors_per_word: int = 24  # with fewer, the words overfit and the residuals vanish
    iterations: int = 6  # of k-means; more did not improve retrieval


class EncodedImage(NamedTuple):
    """An item as a query, and as stored: with one assignment, and within the kernel's budget."""

    query: Entries
    stored: Entries | None  # None if it was encoded only for a search

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self.stored or ())


class MatchKernelIndex(Index[Postings]):
    """An inverted file that scores images by a match kernel. Larger scores are better.

    Parameters
    ----------
    codebook : Codebook, int or None
        The visual words; or the number of words for `train` to learn; or None to let `train`
        choose that number from the amount of training data.
    kernel : MatchKernel, optional
        By default ``ASMK()``.
    search : {"auto", "exact", "walk", "probe"}
        The nearest-word search; see `Search`.
    agreement : float
        The fraction of descriptors that must get their exact nearest word.
    d : int, optional
        The descriptor dimension. Required unless `codebook` is a `Codebook`.
    max_words : int
        The largest vocabulary that `train` may choose if `codebook` is None.

    Attributes
    ----------
    codebook : Codebook or None
        The visual words, once they are known.
    kernel : MatchKernel
        The kernel's default settings.

    Raises
    ------
    InputError
        If an argument is invalid, or the kernel's codes do not suit the dimension.
    """

    _kind = "match kernel"
    larger_is_better = True

    def __init__(
        self,
        codebook: Codebook | int | None,
        kernel: MatchKernel | None = None,
        search: str = "auto",
        agreement: float = DEFAULT_AGREEMENT,
        *,
        d: int | None = None,
        max_words: int = DEFAULT_MAX_WORDS,
    ) -> None:
        self.kernel = ASMK() if kernel is None else kernel
        if not isinstance(self.kernel, MatchKernel):
            raise InputError(f"kernel must be a match kernel such as ASMK(), got {kernel!r}")
        _checks.validate_choice(search, "search", _SEARCH_METHODS)
        self._search_method = search
        self._agreement = _checks.validate_float(agreement, "agreement", 0, 1)
        self._max_words = _checks.validate_int(max_words, "max_words", 1, MAX_WORDS)
        self._sizing = VocabularySizing()
        self.codebook = codebook if isinstance(codebook, Codebook) else None
        if isinstance(codebook, Codebook):
            if d is not None and d != codebook.d:
                raise InputError(f"d must be the codebook's dimension, {codebook.d}, got {d!r}")
            d, self._words_to_learn = codebook.d, _GIVEN_CODEBOOK
        elif codebook is None:
            self._words_to_learn = _AUTO_SIZE
        else:
            self._words_to_learn = _checks.validate_int(
                codebook, "codebook, if it is not a Codebook,", 1, MAX_WORDS
            )
        super().__init__(_checks.validate_int(d, "d", 1, _checks.MAX_DIM))
        self._embedding = Embedding.from_kernel(self.kernel, self.d)

    @property
    def is_trained(self) -> bool:
        """Whether the index has its codebook, and any medians or codewords of its kernel."""
        return self.codebook is not None and self._embedding.is_trained

    @property
    def has_auto_vocabulary_size(self) -> bool:
        """Whether `train` chooses the number of visual words."""
        return self._words_to_learn == _AUTO_SIZE

    def with_codebook(self, codebook: Codebook) -> Self:
        """Create an empty index with these settings and other visual words.

        Parameters
        ----------
        codebook : Codebook
            The visual words.

        Returns
        -------
        MatchKernelIndex
            The new index. It needs training only if its kernel has medians or PQ storage.
        """
        index = type(self)(codebook, self.kernel, self._search_method, self._agreement)
        index.recipe = self.recipe
        return index

    def with_vocabulary_sizing(self, sizing: VocabularySizing) -> Self:
        """Create an empty copy that trains its visual words with other settings.

        Parameters
        ----------
        sizing : VocabularySizing
            The training descriptors per word, and the k-means iterations.

        Returns
        -------
        MatchKernelIndex
            The copy.
        """
        index = self.empty_copy()
        index._sizing = sizing
        return index

    @property
    def _codebook(self) -> Codebook:
        assert self.codebook is not None
        return self.codebook

    @property
    def _storage_format(self) -> PostingsFormat:
        return PostingsFormat(len(self._codebook), self._embedding.code_size)

    def _choose_word_count(self, descriptor_count: int) -> int:
        """Return the vocabulary size that results from training on that many descriptors."""
        if self._words_to_learn == _GIVEN_CODEBOOK:
            return len(self._codebook)
        if self._words_to_learn == _AUTO_SIZE:
            word_count = descriptor_count // self._sizing.descriptors_per_word
            return min(max(word_count, 1), self._max_words)
        return self._words_to_learn

    def _train(self, items: Item | Iterable[Item]) -> None:
        """Only descriptors are sampled, so either reading of a 3-D array trains a valid model."""
        is_auto, seed = self.has_auto_vocabulary_size, self.kernel.seed
        max_words = self._max_words if is_auto else self._choose_word_count(0)
        max_rows = max(
            self._sizing.descriptors_per_word * max_words, min(256 * max_words, 1 << 18), 1 << 17
        )
        min_rows = self._words_to_learn if self._words_to_learn > 0 else 4 * self._max_words
        sample = draw_sample(items, max_rows, min_rows, seed, self.d)
        word_count = self._choose_word_count(len(sample.rows))
        if is_auto and not len(sample.rows):  # blank images: no descriptor will use the one word
            sample = sample._replace(rows=np.zeros((1, self.d), np.uint8))
        if self._words_to_learn == _GIVEN_CODEBOOK:
            codebook = self._codebook
        else:
            needs_graph = self._search_method in ("auto", "walk")
            use_sketches = (
                self._search_method == "probe" and self._agreement <= _MAX_SKETCH_AGREEMENT
            )
            codebook = Codebook.from_sample(
                sample, word_count, seed, self._sizing.iterations, needs_graph, use_sketches
            )
        embedding = Embedding.from_kernel(self.kernel, self.d)
        if not embedding.is_trained:
            words = codebook.assign(sample.rows, self._search_method, agreement=self._agreement)
            embedding = train_embedding(embedding, sample.rows, words, codebook.centroids)
        self.codebook, self._embedding = codebook, embedding

    def _encode(
        self, items: Any, purpose: Purpose, item_count: int | None, **options: Any
    ) -> list[EncodedImage]:
        check_option_names(options, ("assignments", "consecutive"))
        codebook, embedding = self._codebook, self._embedding
        assignments = _checks.validate_int(options.get("assignments", 1), "assignments", 1)
        assignments, consecutive = min(assignments, len(codebook)), options.get("consecutive")
        previous_frame: tuple[Ints, Features] | None = None

        def encode_item(item: Item) -> EncodedImage:
            nonlocal previous_frame
            features = as_features(item, self.d)
            hints = propagate_hints(*previous_frame, features) if previous_frame else None
            distances, words, _ = codebook.nearest(
                features, assignments, self._search_method, hints=hints, agreement=self._agreement
            )
            if consecutive:
                previous_frame = (words[:, 0], features)
            stored = None
            if purpose != "search":
                selected = select_words(features, words[:, 0], distances[:, 0], self.kernel)
                stored = make_entries(
                    features, words[:, :1], codebook.centroids, embedding, selected
                )
                if purpose == "add" or (assignments == 1 and selected is None):
                    return EncodedImage(stored, stored)
            query = make_entries(features, words, codebook.centroids, embedding)
            return EncodedImage(query, stored)

        batch = as_item_batch(items, item_count)
        return list((map if consecutive else map_ordered)(encode_item, batch))

    def _append(self, storage: Postings, codes: list[EncodedImage]) -> None:
        assert isinstance(storage, MemoryPostings)
        byte_count = sum(image.stored.codes.nbytes for image in codes if image.stored)
        batch_size = _APPEND_BATCH_BYTES * len(codes) // (byte_count + 1) + 1
        for span in split_range(len(codes), batch_size, batch_size):
            words, stored_codes, ids, norms = self._make_postings(codes[span], storage.row_count)
            storage.add(words, stored_codes, ids)
            storage.norms.extend(norms)

    def _create_segment_storage(self, codes: list[EncodedImage]) -> Postings:
        return SortedPostings(len(self._codebook), *self._make_postings(codes, 0))

    def _make_postings(
        self, images: list[EncodedImage], first_row: int
    ) -> tuple[Ints, Bytes, Longs, Floats]:
        """Return words, stored codes and posting ids in order of word, and each row's norm."""
        words, codes, ids, norms = [], [], [], []
        for row, (_, entries) in enumerate(images, first_row):
            assert entries is not None
            words.append(entries.words)
            codes.append(self._embedding.compress_codes(entries.codes))
            ids.append(pack_posting_ids(row, entries.geometry))
            norms.append(
                compute_self_similarity(self._embedding, self.kernel, words[-1], codes[-1], True)
            )
        all_words = np.concatenate(words)
        order, _ = group_by_key(all_words, len(self._codebook))
        return (
            all_words[order],
            np.concatenate(codes).take(order, axis=0),
            np.concatenate(ids)[order],
            np.array(norms, np.float32),
        )

    def _validate_search_options(self, options: dict[str, Any]) -> None:
        check_option_names(options, ("alpha", "tau", "idf", "assignments"))
        override_settings(self.kernel, **options | {"assignments": None})

    def _search(
        self, codes: list[EncodedImage], k: int, allowed_mask: Array | None, **options: Any
    ) -> tuple[Floats, Longs]:
        kernel, postings, ids = override_settings(self.kernel, **options), self._storage, self.ids
        word_counts = count_words(postings, np.ones(len(ids), bool)) if kernel.idf else None
        scores, rows = np.zeros((len(codes), k), np.float32), np.full((len(codes), k), -1)

        def search_batch(span: slice) -> None:
            queries = [image.query for image in codes[span]]
            scorer = Scorer(self._embedding, kernel, queries, word_counts)
            for index, row_scores in enumerate(scorer.compute_scores(postings), span.start):
                if len(codes[index].query.words):  # a query without descriptors has no results
                    top_rows = select_top_rows(row_scores, ids, k, allowed_mask)
                    scores[index, : len(top_rows)] = row_scores[top_rows]
                    rows[index, : len(top_rows)] = top_rows

        list(map_ordered(search_batch, split_range(len(codes), get_query_batch_size(len(ids)))))
        return scores, rows

    def _serialize_model(self) -> tuple[dict[str, Any], dict[str, Array]]:
        settings = {
            "d": self.d,
            "kernel": serialize_kernel(self.kernel),
            "search": self._search_method,
            "agreement": self._agreement,
            "words_to_learn": self._words_to_learn,
            "most_words": self._max_words,
        }
        arrays = add_prefix("kernel", self._embedding.arrays)
        if self.codebook is not None:
            arrays |= add_prefix("codebook", self.codebook.to_arrays())
        return settings, arrays

    @classmethod
    def _deserialize_model(cls, settings: dict[str, Any], arrays: dict[str, Array]) -> Self:
        kernel = deserialize_kernel(settings["kernel"])
        codebook_arrays = select_prefix("codebook", arrays)
        index = cls(
            Codebook.from_arrays(codebook_arrays) if codebook_arrays else None,
            kernel,
            settings["search"],
            settings["agreement"],
            d=settings["d"],
            max_words=settings.get("most_words", DEFAULT_MAX_WORDS),  # not in format version 1
        )
        index._words_to_learn = settings["words_to_learn"]
        index._embedding = Embedding(kernel, index.d, select_prefix("kernel", arrays))
        return index
