"""The four coders of Inoue and Shinoda (TPAMI 2016)."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from itertools import accumulate
from typing import ClassVar, NamedTuple, Self, Unpack

import numpy as np

from ntnindex import _checks
from ntnindex._checks import Floats, Ints
from ntnindex._native.coding import MAX_BASES, Accumulator, compute_llc_weights
from ntnindex.codebooks.bounds import find_nearest_with_bounds
from ntnindex.codebooks.codebook import DEFAULT_DELTA, Codebook
from ntnindex.codebooks.density import Density
from ntnindex.codebooks.mixture import DEFAULT_DELTA as DEFAULT_MIXTURE_DELTA
from ntnindex.codebooks.mixture import Mixture
from ntnindex.codebooks.search import Search, SearchOptions
from ntnindex.coding.clips import Clip, propagate_hints, stack_frames
from ntnindex.errors import InputError
from ntnindex.features.items import Features, Item, as_features


class Codes(NamedTuple):
    """The sparse codes of n descriptors, with the nearest or most probable word first.

    Attributes
    ----------
    words : ndarray of int32, shape (n, best)
        Word indices.
    weights : ndarray of float32, shape (n, best)
        The weight of each word.
    evaluated : int
        The total number of distances or likelihoods computed: n·|E| in the paper's notation.
    """

    words: Ints
    weights: Floats
    evaluated: int


class Coder(ABC):
    """Base class of the coders, which map each descriptor to weights on a few words.

    Attributes
    ----------
    centers : ndarray of float32, shape (K, d)
        The centroids of the codebook, or the means of the mixture.
    search : Search
        The search, with the coder's defaults applied.
    is_soft : bool
        Whether the weights are probabilities over all words.
    """

    is_soft = False
    _search_defaults: ClassVar[dict[str, float]] = {"delta": DEFAULT_DELTA}

    def __init__(
        self, centers: Floats, search: str | Search, **options: Unpack[SearchOptions]
    ) -> None:
        self.centers = centers
        self.search = Search.from_options(search, **options).with_defaults(**self._search_defaults)

    def with_search(self, search: str | Search, **options: Unpack[SearchOptions]) -> Self:
        """Return a copy of the coder that uses another search.

        Parameters
        ----------
        search : str or Search
            The search method; see `Search`.
        **options
            Fields of `Search`.

        Returns
        -------
        Coder
            A coder of the same class, which shares the model.

        Raises
        ------
        InputError
            If `search` or an option is invalid.
        """
        coder = copy(self)
        Coder.__init__(coder, self.centers, search, **options)
        return coder

    def __call__(self, item: Item) -> Codes:
        """Encode the descriptors of one item.

        Parameters
        ----------
        item : Features, or array_like of shape (H, W, d) or (n, d)
            The descriptors.

        Returns
        -------
        Codes
            The named tuple `(words, weights, evaluated)`, with one row per descriptor.

        Raises
        ------
        InputError
            If `item` is not finite or has another dimension.
        """
        return self._code(as_features(item, self.centers.shape[1]), None, None)

    def stream(self, frames: Clip | Iterable[Item]) -> Iterator[Codes]:
        """Encode the frames of a video lazily. The walk starts from the previous frame's words.

        Parameters
        ----------
        frames : Clip or iterable of items
            The descriptors of each frame.

        Yields
        ------
        Codes
            The codes of one frame. If a window of frames is encoded together, its first frame
            carries the entire `evaluated` count.

        Raises
        ------
        InputError
            If a frame is not finite or has another dimension.
        """
        clip = frames if isinstance(frames, Clip) else Clip(frames)
        for window, codes in self.encode_windows(clip):
            evaluated = codes.evaluated
            for frame, end in zip(window, accumulate(map(len, window)), strict=True):
                span = slice(end - len(frame), end)
                yield Codes(codes.words[span], codes.weights[span], evaluated)
                evaluated = 0

    def encode_windows(
        self,
        item: Item | Clip,
        prepare_accumulator: Callable[[Features], Accumulator | None] = lambda features: None,
    ) -> Iterator[tuple[list[Features], Codes]]:
        """Encode an item, or each window of a clip. Representations pool through this method.

        Parameters
        ----------
        item : item or Clip
            The descriptors.
        prepare_accumulator : callable, optional
            Receives the stacked frames of each window, and returns the accumulator for their codes.

        Yields
        ------
        frames : list of Features
            The frames of one window.
        codes : Codes
            Their concatenated codes. With an accumulator, soft codes list only the best word.

        Raises
        ------
        InputError
            If a frame is not finite or has another dimension.
        """
        clip = item if isinstance(item, Clip) else Clip([item])
        uses_hints = self.search.method in ("auto", "walk")
        previous: tuple[Ints, Features] | None = None
        for window in clip.iter_windows(self.centers.shape[1], self.search.crosses_frames):
            features = stack_frames(window)
            hints = propagate_hints(*previous, features) if previous else None
            codes = self._code(features, prepare_accumulator(features), hints)
            previous = (codes.words[:, 0], features) if uses_hints else None
            yield window, codes

    @abstractmethod
    def _code(self, item: Features, accumulator: Accumulator | None, hints: Ints | None) -> Codes:
        """Encode `item`, and add the codes to `accumulator`."""


class VQCoder(Coder):
    """Vector quantization (hard assignment): weight 1 on the nearest word.

    Parameters
    ----------
    codebook : Codebook
        The words.
    search : str or Search, default "auto"
        The search method; see `Search`.
    **options
        Fields of `Search`. The defaults are `agreement=0.99` and `delta=0.2`.

    Raises
    ------
    InputError
        If `codebook` is not a `Codebook`, or an option is invalid.
    """

    # Above the codebook's default: residual sums are more sensitive to wrong words than votes are.
    _search_defaults: ClassVar[dict[str, float]] = {"delta": DEFAULT_DELTA, "agreement": 0.99}

    def __init__(
        self, codebook: Codebook, search: str | Search = "auto", **options: Unpack[SearchOptions]
    ) -> None:
        _validate_model_type(codebook, Codebook)
        super().__init__(codebook.centroids, search, **options)
        self._codebook = codebook

    def _code(self, item: Features, accumulator: Accumulator | None, hints: Ints | None) -> Codes:
        nearest = self._codebook.nearest(item, 1, self.search, hints=hints)
        return _create_hard_codes(item, nearest.words, nearest.evaluated, accumulator)


class LLCCoder(Coder):
    """Locality-constrained linear coding (Wang et al., 2010).

    The weights sum to 1, and reconstruct the descriptor from its nearest words by least squares.

    Parameters
    ----------
    codebook : Codebook
        The words.
    search : str or Search, default "auto"
        The search method; see `Search`.
    best : int, default 5
        The number of words per descriptor.
    strict : bool, default False
        For "bounds": test the bounds against the `best`-th distance, which makes `delta=1` exact.
        Otherwise they are tested against one word's distance, as in Algorithm 3 of the paper.
    **options
        Fields of `Search`. The defaults are `agreement=0.99` and `delta=0.5`.

    Raises
    ------
    InputError
        If `codebook` is not a `Codebook`, or an option is invalid.
    """

    _search_defaults: ClassVar[dict[str, float]] = {"delta": 0.5, "agreement": 0.99}

    def __init__(
        self,
        codebook: Codebook,
        search: str | Search = "auto",
        *,
        best: int = 5,
        strict: bool = False,
        **options: Unpack[SearchOptions],
    ) -> None:
        _validate_model_type(codebook, Codebook)
        super().__init__(codebook.centroids, search, **options)
        self._codebook, self._is_strict = codebook, strict
        self._top_k = _checks.validate_int(best, "best", 1, min(len(codebook), MAX_BASES))

    def _code(self, item: Features, accumulator: Accumulator | None, hints: Ints | None) -> Codes:
        if self.search.method == "bounds" and not self._is_strict:
            nearest = find_nearest_with_bounds(
                item, self.centers, self._top_k, self.search, use_llc_rule=True
            )
        else:
            nearest = self._codebook.nearest(item, self._top_k, self.search, hints=hints)
        weights = compute_llc_weights(item.descriptors, self.centers, nearest.words)
        if accumulator:
            accumulator.add(item.descriptors, nearest.words, weights)
        return Codes(nearest.words, weights, nearest.evaluated)


class _DensityCoder(Coder):
    """A coder whose weights are the posteriors of a `Density`."""

    is_soft = True

    def __init__(
        self,
        density: Density,
        centers: Floats,
        best: int,
        search: str | Search,
        **options: Unpack[SearchOptions],
    ) -> None:
        super().__init__(centers, search, **options)
        self._density = density
        self._top_k = min(_checks.validate_int(best, "best", 1), len(centers))

    def _code(self, item: Features, accumulator: Accumulator | None, hints: Ints | None) -> Codes:
        if not self.is_soft:
            posteriors = self._density.encode(item, self.search, hints=hints, soft=False)
            return _create_hard_codes(item, posteriors.words, posteriors.evaluated, accumulator)
        top_k = 1 if accumulator else self._top_k
        posteriors = self._density.encode(item, self.search, top_k, accumulator, hints)
        return Codes(posteriors.words, posteriors.compute_weights(), posteriors.evaluated)


class GMMCoder(_DensityCoder):
    """Soft assignment by the posterior probabilities of a Gaussian mixture.

    Parameters
    ----------
    mixture : Mixture
        The components.
    search : str or Search, default "auto"
        The search method; see `Search`.
    best : int, default 8
        The number of largest posteriors returned per descriptor. Pooling uses all of them.
    log_max : bool, default False
        Use the log-max approximation: weight 1 on the most probable component.
    **options
        Fields of `Search`. The defaults are `agreement=0.99` and `delta=0.09`.

    Raises
    ------
    InputError
        If `mixture` is not a `Mixture`, or an option is invalid.
    """

    _search_defaults: ClassVar[dict[str, float]] = {"delta": DEFAULT_MIXTURE_DELTA}

    def __init__(
        self,
        mixture: Mixture,
        search: str | Search = "auto",
        *,
        best: int = 8,
        log_max: bool = False,
        **options: Unpack[SearchOptions],
    ) -> None:
        _validate_model_type(mixture, Mixture)
        super().__init__(mixture.density, mixture.means, best, search, **options)
        self.is_soft = not log_max


class KernelCoder(_DensityCoder):
    """The kernel codebook: soft assignment with weights ∝ exp(-γ |x - word|² / 2).

    Parameters
    ----------
    codebook : Codebook
        The words.
    search : str or Search, default "auto"
        The search method; see `Search`.
    gamma : float
        The inverse variance γ, in the units of the descriptors. For `DenseSIFT`, start at 0.01.
    best : int, default 8
        The number of largest weights returned per descriptor. Pooling uses all of them.
    **options
        Fields of `Search`. The defaults are `agreement=0.995` and `delta=0.2`.

    Raises
    ------
    InputError
        If `codebook` is not a `Codebook`, or `gamma` or an option is invalid.
    """

    _search_defaults: ClassVar[dict[str, float]] = {"delta": DEFAULT_DELTA, "agreement": 0.995}

    def __init__(
        self,
        codebook: Codebook,
        search: str | Search = "auto",
        *,
        gamma: float,
        best: int = 8,
        **options: Unpack[SearchOptions],
    ) -> None:
        _validate_model_type(codebook, Codebook)
        density = codebook.create_density(gamma)
        super().__init__(density, codebook.centroids, best, search, **options)


def _create_hard_codes(
    item: Features, words: Ints, evaluated: int, accumulator: Accumulator | None
) -> Codes:
    if accumulator:
        accumulator.add(item.descriptors, words)
    return Codes(words, np.ones(words.shape, np.float32), evaluated)


def _validate_model_type(model: object, expected_type: type) -> None:
    if not isinstance(model, expected_type):
        raise InputError(f"expected a {expected_type.__name__}, got {type(model).__name__}")
