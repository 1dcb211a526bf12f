"""The global descriptors. Equation numbers refer to Inoue and Shinoda (TPAMI 2016)."""

from typing import Unpack

import numpy as np

from ntnindex import _checks
from ntnindex._checks import Array, Floats
from ntnindex.codebooks.codebook import Codebook
from ntnindex.codebooks.mixture import Mixture
from ntnindex.codebooks.search import Search
from ntnindex.coding.clips import Clip
from ntnindex.coding.coders import GMMCoder, KernelCoder, LLCCoder, VQCoder
from ntnindex.features.items import Item
from ntnindex.pooling.base import (
    PoolingOptions,
    Representation,
    SufficientStatistics,
    split_options,
)

_MIN_FISHER_WEIGHT = 1e-6  # a component of lower weight has zero blocks, as in VLFeat


class HistogramOptions(PoolingOptions, total=False):
    """The keyword options of `Histogram`."""

    best: int


class LLCOptions(PoolingOptions, total=False):
    """The keyword options of `LLC`."""

    best: int
    strict: bool


class MixtureOptions(PoolingOptions, total=False):
    """The keyword options of `FisherVector` and `GMMSupervector`."""

    best: int
    log_max: bool


class Histogram(Representation):
    """The bag-of-words histogram (Eq. 38), of length K per region.

    Parameters
    ----------
    codebook : Codebook
        The K words, of dimension d.
    search : str or Search, default "auto"
        The search method; see `Search`.
    gamma : float, optional
        If given, sum the soft codes of a `KernelCoder` with this γ instead of counting words.
    **options
        Fields of `Search`, and `power`, `intra`, `l2` and `pyramid` of `Representation`.
        With `gamma`, `best` is passed to `KernelCoder`.

    Raises
    ------
    InputError
        If `codebook` is not a `Codebook`, or another argument is invalid.
    """

    def __init__(
        self,
        codebook: Codebook,
        search: str | Search = "auto",
        *,
        gamma: float | None = None,
        **options: Unpack[HistogramOptions],
    ) -> None:
        coder_options, pooling_options = split_options(options)
        coder = (
            VQCoder(codebook, search, **coder_options)
            if gamma is None
            else KernelCoder(codebook, search, gamma=gamma, **coder_options)
        )
        super().__init__(coder, (1, len(codebook)), **pooling_options)

    def _compute_blocks(self, statistics: SufficientStatistics) -> Array:
        return statistics.counts.T


class LLC(Representation):
    """Max-pooled locality-constrained linear codes (Eq. 41), of length K per region.

    Each value is the largest weight of one word, or 0.

    Parameters
    ----------
    codebook : Codebook
        The K words, of dimension d.
    search : str or Search, default "auto"
        The search method; see `Search`.
    **options
        Fields of `Search`, and `power`, `intra`, `l2` and `pyramid` of `Representation`.
        `power` defaults to 1. `best` and `strict` are passed to `LLCCoder`.

    Raises
    ------
    InputError
        If `codebook` is not a `Codebook`, or another argument is invalid.
    """

    _uses_max_pooling = True

    def __init__(
        self, codebook: Codebook, search: str | Search = "auto", **options: Unpack[LLCOptions]
    ) -> None:
        coder_options, pooling_options = split_options({"power": 1, **options})
        coder = LLCCoder(codebook, search, **coder_options)
        super().__init__(coder, (1, len(codebook)), **pooling_options)

    def _compute_blocks(self, statistics: SufficientStatistics) -> Array:
        return statistics.counts.T


class VLAD(Representation):
    """The vector of locally aggregated descriptors (Jégou et al., 2010), of length K d per region.

    Each word's block is the sum of the residuals x - word of its descriptors.

    Parameters
    ----------
    codebook : Codebook
        The K words, of dimension d.
    search : str or Search, default "auto"
        The search method; see `Search`.
    **options
        Fields of `Search`, and `power`, `intra`, `l2` and `pyramid` of `Representation`.

    Raises
    ------
    InputError
        If `codebook` is not a `Codebook`, or another argument is invalid.
    """

    _moment_order = 1

    def __init__(
        self, codebook: Codebook, search: str | Search = "auto", **options: Unpack[PoolingOptions]
    ) -> None:
        coder_options, pooling_options = split_options(options)
        coder = VQCoder(codebook, search, **coder_options)
        super().__init__(coder, (len(codebook), codebook.d), **pooling_options)

    def _compute_blocks(self, statistics: SufficientStatistics) -> Array:
        return np.asarray(statistics.moments[0])


class SuperVector(Representation):
    """The super-vector (Eq. 43), of length K (d + 1) per region.

    The block of a word with a fraction p of the N descriptors is s √p, then Σ (x - word) / (N √p).

    Parameters
    ----------
    codebook : Codebook
        The K words, of dimension d.
    search : str or Search, default "auto"
        The search method; see `Search`.
    s : float, default 1
        The weight of the histogram term, in the units of the descriptors.
    **options
        Fields of `Search`, and `power`, `intra`, `l2` and `pyramid` of `Representation`.

    Raises
    ------
    InputError
        If `codebook` is not a `Codebook`, or another argument is invalid.
    """

    _moment_order = 1

    def __init__(
        self,
        codebook: Codebook,
        search: str | Search = "auto",
        *,
        s: float = 1,
        **options: Unpack[PoolingOptions],
    ) -> None:
        coder_options, pooling_options = split_options(options)
        coder = VQCoder(codebook, search, **coder_options)
        super().__init__(coder, (len(codebook), codebook.d + 1), **pooling_options)
        self._s = _checks.validate_float(s, "s", 0, _checks.MAX_VALUE)

    def _compute_blocks(self, statistics: SufficientStatistics) -> Array:
        descriptor_count, counts, moments = statistics
        residuals = moments[0] / np.sqrt(descriptor_count * np.maximum(counts, 1))
        return np.hstack([self._s * np.sqrt(counts / descriptor_count), residuals])


class FisherVector(Representation):
    """The Fisher vector (Eq. 44), of length 2 K d per region.

    With posteriors c and z = (x - μ) / σ, it holds Σ c z / (N √w) for all components, then
    Σ c (z² - 1) / (N √(2w)) for all components. This is the order of VLFeat.

    Parameters
    ----------
    mixture : Mixture
        The K components, of dimension d.
    search : str or Search, default "auto"
        The search method; see `Search`.
    **options
        Fields of `Search`, and `power`, `intra`, `l2` and `pyramid` of `Representation`.
        `best` and `log_max` are passed to `GMMCoder`.

    Raises
    ------
    InputError
        If `mixture` is not a `Mixture`, or another argument is invalid.
    """

    _moment_order = 2

    def __init__(
        self, mixture: Mixture, search: str | Search = "auto", **options: Unpack[MixtureOptions]
    ) -> None:
        coder_options, pooling_options = split_options(options)
        coder = GMMCoder(mixture, search, **coder_options)
        super().__init__(coder, (2 * len(mixture), mixture.d), **pooling_options)
        self._mixture = mixture

    def _compute_blocks(self, statistics: SufficientStatistics) -> Array:
        weights, variances = self._mixture.weights[:, None], self._mixture.variances
        normalizers = statistics.descriptor_count * np.sqrt(weights.clip(_MIN_FISHER_WEIGHT))
        scales = (weights >= _MIN_FISHER_WEIGHT) / normalizers
        # In place, because these operations dominate the time for a small item.
        mean_gradients, variance_gradients = blocks = statistics.moments
        mean_gradients /= np.sqrt(variances)
        variance_gradients /= variances
        variance_gradients -= statistics.counts
        blocks *= np.stack([scales, scales / np.sqrt(2)])
        return blocks.reshape(-1, blocks.shape[-1])


class GMMSupervector(Representation):
    """The GMM supervector (Eq. 46), of length K d per region.

    Each block is the normalized MAP shift of a mean: √w Σ c (x - μ) / (σ (τ + Σ c)).

    Parameters
    ----------
    mixture : Mixture
        The K components, of dimension d.
    search : str or Search, default "auto"
        The search method; see `Search`.
    tau : float, default 20
        The relevance factor τ of the maximum a posteriori (MAP) adaptation.
    **options
        Fields of `Search`, and `power`, `intra`, `l2` and `pyramid` of `Representation`.
        `best` and `log_max` are passed to `GMMCoder`.

    Raises
    ------
    InputError
        If `mixture` is not a `Mixture`, or another argument is invalid.
    """

    _moment_order = 1

    def __init__(
        self,
        mixture: Mixture,
        search: str | Search = "auto",
        *,
        tau: float = 20,
        **options: Unpack[MixtureOptions],
    ) -> None:
        coder_options, pooling_options = split_options(options)
        coder = GMMCoder(mixture, search, **coder_options)
        super().__init__(coder, (len(mixture), mixture.d), **pooling_options)
        self._mixture, self._tau = mixture, _checks.validate_float(tau, "tau", 0, _checks.MAX_VALUE)

    def _compute_blocks(self, statistics: SufficientStatistics) -> Array:
        scales = np.sqrt(self._mixture.weights[:, None] / self._mixture.variances)
        denominators = np.maximum(self._tau + statistics.counts, 1e-30)
        return np.asarray(statistics.moments[0] * scales / denominators)


def vlad(
    item: Item | Clip,
    codebook: Codebook,
    search: str | Search = "auto",
    **options: Unpack[PoolingOptions],
) -> Floats:
    """Compute the VLAD of one item, as `VLAD(codebook, search, **options)(item)`.

    Parameters
    ----------
    item : Features, Clip, or array_like of shape (H, W, d) or (n, d)
        The local descriptors.
    codebook : Codebook
        The K words, of dimension d.
    search : str or Search, default "auto"
        The search method; see `Search`.
    **options
        Fields of `Search`, and `power`, `intra`, `l2` and `pyramid` of `Representation`.

    Returns
    -------
    ndarray of float32
        K d values per region, by default power- and L2-normalized.

    Raises
    ------
    InputError
        If `codebook` is not a `Codebook`, or another argument is invalid.
    """
    return VLAD(codebook, search, **options)(item)


def fisher_vector(
    item: Item | Clip,
    mixture: Mixture,
    search: str | Search = "auto",
    **options: Unpack[MixtureOptions],
) -> Floats:
    """Compute the Fisher vector of one item, as `FisherVector(mixture, search, **options)(item)`.

    Parameters
    ----------
    item : Features, Clip, or array_like of shape (H, W, d) or (n, d)
        The local descriptors.
    mixture : Mixture
        The K components, of dimension d.
    search : str or Search, default "auto"
        The search method; see `Search`.
    **options
        Fields of `Search`, and `power`, `intra`, `l2` and `pyramid` of `Representation`.
        `best` and `log_max` are passed to `GMMCoder`.

    Returns
    -------
    ndarray of float32
        2 K d values per region, by default power- and L2-normalized.

    Raises
    ------
    InputError
        If `mixture` is not a `Mixture`, or another argument is invalid.
    """
    return FisherVector(mixture, search, **options)(item)
