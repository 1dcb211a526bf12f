"""`Mixture`: a Gaussian mixture model with diagonal covariances."""

from collections.abc import Iterable, Mapping
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ntnindex import _checks
from ntnindex._checks import Array, Floats, Ints
from ntnindex._native import copy_aligned
from ntnindex.codebooks.codebook import MAX_WORDS
from ntnindex.codebooks.density import MixtureDensity
from ntnindex.codebooks.em import MIN_VARIANCE, MixtureParameters, fit_mixture
from ntnindex.codebooks.sample import draw_sample
from ntnindex.codebooks.search import Search, SearchOptions, reshape_like_item
from ntnindex.errors import InputError
from ntnindex.features.items import Item, as_features

DEFAULT_DELTA = 0.09  # the value of Inoue and Shinoda
_TRAINING_ROWS_PER_COMPONENT = 1024


class Mixture:
    """A mixture of K Gaussians with diagonal covariances.

    Create one from its parameters, with `Mixture.train` or with `Mixture.from_sklearn`.
    `len(mixture)` is K.

    Parameters
    ----------
    weights : array_like of shape (K,)
        Non-negative component weights. They are normalized to sum to 1.
    means : array_like of shape (K, d)
        The component means.
    variances : array_like of shape (K, d)
        The diagonals of the covariance matrices, each at least 1e-30.

    Attributes
    ----------
    weights, means, variances : ndarray of float32
        Read-only copies of the parameters.

    Raises
    ------
    InputError
        If the shapes are inconsistent, or a value is not finite or is out of range.
    """

    def __init__(self, weights: ArrayLike, means: ArrayLike, variances: ArrayLike) -> None:
        self.means = _copy_read_only(_checks.validate_matrix(means, "means"))
        _checks.validate_int(len(self), "the number of components", 1, MAX_WORDS)
        _checks.validate_int(self.d, "the dimension", 1, _checks.MAX_DIM)
        self.weights = _copy_read_only(_validate_weights(weights, len(self)))
        self.variances = _copy_read_only(_validate_variances(variances, self.means.shape))
        self.density = MixtureDensity(self.weights, self.means, self.variances)

    @classmethod
    def train(
        cls,
        items: Item | Iterable[Item],
        components: "int | Mixture",
        seed: int = 0,
        iterations: int = 100,
        *,
        tolerance: float = 1e-3,
        floor: float = 1e-4,
    ) -> "Mixture":
        """Fit a mixture by expectation-maximization (EM).

        Parameters
        ----------
        items : item or iterable of items
            Training descriptors. They are read once, into a uniform sample of at most
            max(1,024 K, 65,536) rows.
        components : int or Mixture
            The number of components K, for a k-means initialization, or the initial mixture.
        seed : int, default 0
            Seed of the sampling and of k-means.
        iterations : int, default 100
            The maximum number of EM iterations.
        tolerance : float, default 1e-3
            EM stops when the mean log-likelihood changes by less than this.
        floor : float, default 1e-4
            The minimum variance, as a fraction of the data's variance in the same dimension.

        Returns
        -------
        Mixture
            The fitted mixture.

        Raises
        ------
        InputError
            If an argument is invalid, or there are fewer descriptors than components.
        """
        initial: int | MixtureParameters
        if isinstance(components, Mixture):
            initial = MixtureParameters(components.weights, components.means, components.variances)
            component_count, dim = components.means.shape
        else:
            initial = _checks.validate_int(components, "the number of components", 1, MAX_WORDS)
            component_count, dim = initial, None
        seed = _checks.validate_int(seed, "seed", 0)
        iterations = _checks.validate_int(iterations, "iterations", 1)
        tolerance = _checks.validate_float(tolerance, "tolerance", 0, np.inf)
        floor = _checks.validate_float(floor, "floor", 1e-12, 1)
        sample_size = max(_TRAINING_ROWS_PER_COMPONENT * component_count, 1 << 16)
        rows = draw_sample(items, sample_size, sample_size, seed, dim).rows
        if len(rows) < component_count:
            raise InputError(
                f"{component_count:,} components need at least as many descriptors, "
                f"got {len(rows):,}"
            )
        return cls(*fit_mixture(rows, initial, iterations, tolerance, floor, seed))

    @classmethod
    def from_sklearn(cls, fitted: Any) -> "Mixture":
        """Convert a scikit-learn mixture.

        Parameters
        ----------
        fitted : sklearn.mixture.GaussianMixture
            A fitted model whose `covariance_type` is "diag" or "spherical".

        Returns
        -------
        Mixture
            A mixture with the same parameters.

        Raises
        ------
        InputError
            If the model is not fitted, or has another covariance type.
        """
        if not hasattr(fitted, "covariances_"):
            raise InputError(f"expected a fitted scikit-learn mixture, got {fitted!r}")
        _checks.validate_choice(fitted.covariance_type, "covariance_type", ("diag", "spherical"))
        variances = np.reshape(fitted.covariances_, (len(fitted.means_), -1))
        return cls(fitted.weights_, fitted.means_, np.broadcast_to(variances, fitted.means_.shape))

    @property
    def d(self) -> int:
        """The descriptor dimension."""
        return int(self.means.shape[1])

    def __len__(self) -> int:
        return len(self.means)

    def __repr__(self) -> str:
        return f"<Mixture: {len(self):,} Gaussians of dimension {self.d}>"

    def assign(
        self, item: Item, search: str | Search = "auto", **options: Unpack[SearchOptions]
    ) -> Ints:
        """Return the index of each descriptor's most probable component.

        Parameters
        ----------
        item : Features, or array_like of shape (H, W, d) or (n, d)
            The descriptors.
        search : str or Search, default "auto"
            The search method; see `Search`.
        **options
            Fields of `Search`. The defaults are `agreement=0.99` and `delta=0.09`.

        Returns
        -------
        ndarray of int32
            Shape (H, W) for a grid, otherwise (n,).

        Raises
        ------
        InputError
            If `item` is not finite or has another dimension, or an option is invalid.
        """
        search = Search.from_options(search, **options).with_defaults(delta=DEFAULT_DELTA)
        posteriors = self.density.encode(as_features(item, self.d), search, soft=False)
        return reshape_like_item(item, posteriors.words[:, 0])

    def log_likelihood(self, item: Item) -> NDArray[np.float64]:
        """Return the exact log density of the mixture at each descriptor.

        Parameters
        ----------
        item : Features, or array_like of shape (H, W, d) or (n, d)
            The descriptors.

        Returns
        -------
        ndarray of float64
            Shape (H, W) for a grid, otherwise (n,).

        Raises
        ------
        InputError
            If `item` is not finite or has another dimension.
        """
        posteriors = self.density.scan(as_features(item, self.d).descriptors)
        return reshape_like_item(item, self.density.compute_log_likelihoods(posteriors))

    def to_arrays(self) -> dict[str, Array]:
        """Serialize the mixture and its search graph, for example for `numpy.savez`.

        Returns
        -------
        dict of str to ndarray
            The input of `from_arrays`.
        """
        return {
            "weights": self.weights,
            "means": self.means,
            "variances": self.variances,
            "edges": self.density.edges,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "Mixture":
        """Restore a serialized mixture.

        Parameters
        ----------
        arrays : mapping of str to ndarray
            The output of `to_arrays`.

        Returns
        -------
        Mixture
            A mixture whose results equal those of the original.

        Raises
        ------
        KeyError
            If a required array is missing.
        InputError
            If the parameters are invalid.
        """
        mixture = cls(arrays["weights"], arrays["means"], arrays["variances"])
        mixture.density.edges = arrays["edges"]
        return mixture

    def __reduce__(self) -> tuple[object, ...]:
        return self.from_arrays, (self.to_arrays(),)


def _copy_read_only(array: Array) -> Floats:
    copy = copy_aligned(array, np.float32)
    copy.flags.writeable = False
    return copy


def _validate_weights(weights: ArrayLike, component_count: int) -> Array:
    array = _checks.validate_array(weights, "weights").astype(float)
    if array.shape != (component_count,):
        raise InputError(f"weights must have shape ({component_count},), got {array.shape}")
    if array.min() < 0 or not array.any():
        raise InputError(
            f"weights must be non-negative with a positive sum, "
            f"got values from {array.min():g} to {array.max():g}"
        )
    # Normalized weights are left unchanged, so that serialization round-trips bit for bit.
    return array if abs(array.sum() - 1) < 1e-6 else np.asarray(array / array.sum())


def _validate_variances(variances: ArrayLike, shape: tuple[int, ...]) -> Array:
    array = _checks.validate_matrix(variances, "variances")
    if array.shape != shape:
        raise InputError(f"variances must have the means' shape {shape}, got {array.shape}")
    if array.min() < MIN_VARIANCE:
        component, dimension = np.unravel_index(array.argmin(), shape)
        raise InputError(
            f"component {component} has a variance of {array.min():g} in dimension {dimension}; "
            f"variances must be at least {MIN_VARIANCE:g}"
        )
    return array
