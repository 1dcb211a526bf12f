"""`Codebook`: K visual words, and the selection of a nearest-word search."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from ntnindex import _checks
from ntnindex._checks import Array, Floats, Ints
from ntnindex._native.search import WALK_DEPTH, Graph
from ntnindex.codebooks.approximate import (
    ApproximateSearchModel,
    SearchStrategy,
    estimate_ranking_cost,
)
from ntnindex.codebooks.bounds import find_nearest_with_bounds
from ntnindex.codebooks.density import Density, KernelDensity
from ntnindex.codebooks.graph import MAX_DEGREE
from ntnindex.codebooks.kmeans import DEFAULT_ITERATIONS, train_kmeans, train_sketched_kmeans
from ntnindex.codebooks.sample import MIN_VALIDATION_ROWS, TrainingSample, draw_sample
from ntnindex.codebooks.search import Search, SearchOptions, reshape_like_item
from ntnindex.codebooks.sketch import should_use_sketches
from ntnindex.codebooks.words import NearestWords, QuantizationGrid, QuantizedWords
from ntnindex.errors import InputError
from ntnindex.features.items import Features, Item, as_features

MAX_WORDS = 1 << 20
DEFAULT_AGREEMENT = 0.97
DEFAULT_DELTA = 0.2  # the value of Inoue and Shinoda


class Codebook:
    """A vocabulary of K visual words, with exact and approximate nearest-word search.

    Create one from existing centroids, or with `Codebook.train`. `len(codebook)` is K.

    Parameters
    ----------
    centroids : array_like of shape (K, d)
        The words, with K ≤ 1,048,576 and d ≤ 2,048.
    sample : item or iterable of items, optional
        Representative descriptors, preferably with their grids, on which the approximate searches
        are trained and calibrated. Without a sample, `search="auto"` is the exact scan, and
        `"probe"` and `"walk"` are calibrated on synthetic descriptors on first use.

    Raises
    ------
    InputError
        If `centroids` is not a finite matrix within the limits, or `sample` has another dimension.
    """

    def __init__(self, centroids: ArrayLike, sample: Item | Iterable[Item] | None = None) -> None:
        matrix = _checks.validate_matrix(centroids, "centroids")
        word_count = _checks.validate_int(len(matrix), "the number of words", 1, MAX_WORDS)
        dim = _checks.validate_int(matrix.shape[1], "the dimension", 1, _checks.MAX_DIM)
        max_rows = _compute_sample_size(word_count)
        self._initialize(matrix, None if sample is None else draw_sample(sample, max_rows, dim=dim))

    def _initialize(
        self, centroids: Floats, sample: TrainingSample | None, with_graph: bool = True
    ) -> None:
        quantization_grid = QuantizationGrid.fit(centroids, sample.rows if sample else None)
        self._words = QuantizedWords(centroids, quantization_grid)
        self._calibrated_model: ApproximateSearchModel | None = None
        if sample is not None and len(sample.validation) >= MIN_VALIDATION_ROWS:
            self._calibrated_model = ApproximateSearchModel.train(self._words, sample, with_graph)

    @classmethod
    def train(
        cls,
        items: Item | Iterable[Item],
        word_count: int,
        seed: int = 0,
        iterations: int = DEFAULT_ITERATIONS,
    ) -> "Codebook":
        """Learn the words by k-means, and calibrate the approximate searches.

        Parameters
        ----------
        items : item or iterable of items
            Training descriptors. They are read once, into a uniform sample of at most 256 MB.
        word_count : int
            The number of words, K.
        seed : int, default 0
            Seed of the sampling and of the initial centroids.
        iterations : int, default 14
            The number of k-means iterations.

        Returns
        -------
        Codebook
            The trained codebook.

        Raises
        ------
        InputError
            If an argument is invalid, or there are fewer than `word_count` descriptors.
        """
        word_count = _checks.validate_int(word_count, "the number of words", 1, MAX_WORDS)
        seed = _checks.validate_int(seed, "seed", 0)
        sample = draw_sample(items, _compute_sample_size(word_count), word_count, seed)
        return cls.from_sample(sample, word_count, seed, iterations)

    @classmethod
    def from_sample(
        cls,
        sample: TrainingSample,
        word_count: int,
        seed: int,
        iterations: int,
        with_graph: bool = True,
        allow_sketches: bool = False,
    ) -> "Codebook":
        """Train on a sample that has already been drawn. Indexes use this instead of `train`.

        Parameters
        ----------
        sample : TrainingSample
            Training rows and validation descriptors.
        word_count, seed, iterations : int
            As in `train`.
        with_graph : bool, default True
            Whether to train the word graph. Without it, `search="auto"` never selects the walk.
        allow_sketches : bool, default False
            Whether k-means may run on descriptors of reduced dimension, where that is faster.

        Returns
        -------
        Codebook
            The trained codebook.

        Raises
        ------
        InputError
            If `sample` has fewer than `word_count` rows, or `iterations` is less than 1.
        """
        if len(sample.rows) < word_count:
            raise InputError(
                f"{word_count:,} words need at least as many descriptors, got "
                f"{len(sample.rows):,}; pass more descriptors, or reduce the number of words"
            )
        iterations = _checks.validate_int(iterations, "iterations", 1)
        use_sketches = allow_sketches and should_use_sketches(word_count, sample.rows.shape[1])
        train_centroids = train_sketched_kmeans if use_sketches else train_kmeans
        centroids = train_centroids(sample.rows, word_count, iterations, seed)
        codebook = cls.__new__(cls)
        codebook._initialize(centroids, sample, with_graph)
        return codebook

    @property
    def centroids(self) -> Floats:
        """The words, as a read-only (K, d) float32 array in the units of the descriptors."""
        return self._words.centroids

    @property
    def d(self) -> int:
        """The descriptor dimension."""
        return self._words.d

    def __len__(self) -> int:
        return len(self._words)

    def __repr__(self) -> str:
        return f"<Codebook: {len(self):,} words of dimension {self.d}>"

    def assign(
        self,
        item: Item,
        search: str | Search = "auto",
        *,
        best: int = 1,
        hints: ArrayLike | None = None,
        **options: Unpack[SearchOptions],
    ) -> Ints:
        """Return the index of each descriptor's nearest word.

        Parameters
        ----------
        item : Features, or array_like of shape (H, W, d) or (n, d)
            The descriptors.
        search : str or Search, default "auto"
            The search method; see `Search`.
        best : int, default 1
            The number of words per descriptor.
        hints : array_like of shape (n,), optional
            As in `nearest`.
        **options
            Fields of `Search`. The defaults are `agreement=0.97` and `delta=0.2`.

        Returns
        -------
        ndarray of int32
            Shape (H, W) for a grid, otherwise (n,). `best` > 1 appends an axis, nearest first.

        Raises
        ------
        InputError
            If `item` is not finite or has another dimension, or an option is invalid.
        """
        has_defaults = search in ("auto", "exact") and best == 1 and hints is None and not options
        if has_defaults and (words := self._words.search_small_batch(item)) is not None:
            return words
        words = self.nearest(item, best, search, hints=hints, **options).words
        return reshape_like_item(item, words[:, 0] if best == 1 else words)

    def nearest(
        self,
        item: Item,
        best: int = 1,
        search: str | Search = "auto",
        *,
        hints: ArrayLike | None = None,
        **options: Unpack[SearchOptions],
    ) -> NearestWords:
        """Return each descriptor's nearest words and their squared distances.

        Parameters
        ----------
        item : Features, or array_like of shape (H, W, d) or (n, d)
            The descriptors.
        best : int, default 1
            The number of words per descriptor.
        search : str or Search, default "auto"
            The search method; see `Search`.
        hints : array_like of shape (n,), optional
            An initial candidate word for each descriptor, or -1; for example, its word in the
            previous video frame. Only the walk uses hints.
        **options
            Fields of `Search`. The defaults are `agreement=0.97` and `delta=0.2`.

        Returns
        -------
        NearestWords
            The named tuple `(distances, words, evaluated)`: two (n, best) arrays, nearest first,
            and the total number of distances computed.

        Raises
        ------
        InputError
            If `item` is not finite or has another dimension, or another argument is invalid.
        """
        features = as_features(item, self.d)
        best = _checks.validate_int(best, "best", 1, len(self))
        hints = None if hints is None else _validate_hints(hints, len(features), len(self))
        search = Search.from_options(search, **options).with_defaults(
            agreement=DEFAULT_AGREEMENT, delta=DEFAULT_DELTA
        )
        if search.method == "bounds":
            return find_nearest_with_bounds(features, self.centroids, best, search)
        _, method, parameters = self._select_strategy(search, features, best)
        if method == "exact":
            return self._words.scan(features.descriptors, best)
        return self._get_search_model(method).search(method, parameters, features, best, hints)

    def _select_strategy(self, search: Search, item: Features, top_k: int) -> SearchStrategy:
        method, agreement = search.method, search.agreement or 0
        # The factor 0.9 requires an approximate search to save at least 10% of the cost.
        exact = SearchStrategy(0.9 * (len(self) + estimate_ranking_cost(item, top_k)), "exact")
        can_walk = bool(item.layouts) and top_k < WALK_DEPTH
        if method == "exact":
            return exact
        if method == "auto":
            model = self._calibrated_model
            if model is None or exact.cost <= model.min_cost:
                return exact
            methods = ("walk", "probe") if can_walk and model.graph else ("probe",)
            strategies = (model.select_strategy(name, item, top_k, agreement) for name in methods)
            return min([exact, *filter(None, strategies)])
        method = method if can_walk else "probe"
        if method == "walk" and search.effort:
            beam_width = min(-(-search.effort // MAX_DEGREE), WALK_DEPTH)
            return SearchStrategy(0, method, (search.effort // beam_width, beam_width))
        model = self._get_search_model(method)
        return model.select_strategy(method, item, top_k, agreement) or exact

    def _get_search_model(self, method: str) -> ApproximateSearchModel:
        """Return the calibrated model if it supports `method`, otherwise a fallback model."""
        model = self._calibrated_model
        if method == "probe":
            return model or self._fallback_probe_model
        return model if model and model.graph else self._fallback_walk_model

    # The fallback models are trained on synthetic descriptors, deterministically, and are never
    # stored. They are separate because the graph dominates the training time.
    @cached_property
    def _fallback_probe_model(self) -> ApproximateSearchModel:
        return ApproximateSearchModel.train(self._words, None, with_graph=False)

    @cached_property
    def _fallback_walk_model(self) -> ApproximateSearchModel:
        return ApproximateSearchModel.train(self._words, None)

    def _get_native_graph(self) -> Graph:
        graph = self._get_search_model("walk").graph
        assert graph
        return graph.native

    def create_density(self, gamma: float) -> Density:
        """Create the kernels exp(-γ |x - word|² / 2) that `KernelCoder` evaluates.

        Parameters
        ----------
        gamma : float
            The inverse variance γ, in the units of the descriptors.

        Returns
        -------
        Density
            One isotropic Gaussian per word.

        Raises
        ------
        InputError
            If `gamma` is outside [1e-30, 1e30].
        """
        gamma = _checks.validate_float(gamma, "gamma", 1e-30, 1e30)
        return KernelDensity(self._words, gamma, self._get_native_graph)

    def to_arrays(self) -> dict[str, Array]:
        """Serialize the codebook and its calibration, for example for `numpy.savez`.

        Returns
        -------
        dict of str to ndarray
            The input of `from_arrays`.
        """
        as_uint8 = self.centroids.clip(0, 255).astype(np.uint8)
        return {
            "centroids": as_uint8 if np.array_equal(as_uint8, self.centroids) else self.centroids,
            "offset": self._words.quantization_grid.offset,
            "step": np.array(self._words.quantization_grid.step),
            **(self._calibrated_model.to_arrays() if self._calibrated_model else {}),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "Codebook":
        """Restore a serialized codebook.

        Parameters
        ----------
        arrays : mapping of str to ndarray
            The output of `to_arrays`.

        Returns
        -------
        Codebook
            A codebook whose search results equal those of the original.

        Raises
        ------
        KeyError
            If a required array is missing.
        """
        quantization_grid = QuantizationGrid(arrays["offset"], float(arrays["step"]))
        codebook = cls.__new__(cls)
        codebook._words = words = QuantizedWords(arrays["centroids"], quantization_grid)
        codebook._calibrated_model = (
            ApproximateSearchModel.from_arrays(words, arrays) if "cells" in arrays else None
        )
        return codebook

    def __reduce__(self) -> tuple[object, ...]:
        return self.from_arrays, (self.to_arrays(),)


def _compute_sample_size(word_count: int) -> int:
    """Return 256 rows per word, as in FAISS, decreasing to 32 per word for large codebooks."""
    return min(max(256 * word_count, 1 << 16), max(32 * word_count, 1 << 20))


def _validate_hints(hints: ArrayLike, row_count: int, word_count: int) -> Ints:
    array = np.asarray(hints)
    if array.shape != (row_count,) or array.dtype.kind not in "iu":
        raise InputError(
            f"hints must be an integer array of shape ({row_count},), "
            f"got {array.dtype} of shape {array.shape}"
        )
    if array.size and not -1 <= array.min() <= array.max() < word_count:
        raise InputError(
            f"hints must be words from 0 to {word_count - 1}, or -1; "
            f"got values from {array.min()} to {array.max()}"
        )
    return array.astype(np.int32, copy=False)
