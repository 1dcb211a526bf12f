"""`Representation`: pooling over spatial regions, and normalization."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ntnindex import _checks
from ntnindex._checks import Array, Floats
from ntnindex._native.coding import Accumulator
from ntnindex.codebooks.search import SearchOptions
from ntnindex.coding.clips import Clip
from ntnindex.coding.coders import Coder
from ntnindex.features.items import Features, Item
from ntnindex.pooling.pyramid import PyramidLevels, get_pyramid

_FLOAT32_MAX = float(np.finfo(np.float32).max)


class PoolingOptions(SearchOptions, total=False):
    """The keyword options of every representation: those of `Search` and of `Representation`."""

    power: float
    intra: bool
    l2: bool
    pyramid: PyramidLevels


_POOLING_OPTION_NAMES = PoolingOptions.__optional_keys__ - SearchOptions.__optional_keys__


class SufficientStatistics(NamedTuple):
    """Sums over the N descriptors x of a region, with codes c."""

    descriptor_count: float  # N, or 1 for an empty region
    counts: Array  # (K, 1): Σ c
    moments: Array  # (order, K, d): Σ c (x - center), then Σ c (x - center)²


class PooledDescriptor(NamedTuple):
    """A global descriptor, with the cost of computing it.

    Attributes
    ----------
    vector : ndarray of float32, shape (representation.d,)
        The global descriptor.
    descriptors : int
        The number of local descriptors pooled.
    evaluated : int
        The total number of distances or likelihoods computed.
    """

    vector: Floats
    descriptors: int
    evaluated: int


class Representation(ABC):
    """Base class of the global descriptors. Calling an instance pools an item into one vector.

    The vector of each region is normalized by `power`, `intra` and `l2`, in that order. Every
    subclass accepts these three and `pyramid` as keyword options.

    Parameters
    ----------
    coder : Coder
        The coder whose codes are pooled.
    block_shape : tuple of (int, int)
        The number of blocks per region, and the length of a block.
    power : float in [0.01, 1], default 0.5
        Power normalization: each value x becomes sign(x) |x|^power.
    intra : bool, default False
        Intra-normalization: scale each word's block to unit L2 norm.
    l2 : bool, default True
        Scale each region, and then the concatenated vector, to unit L2 norm.
    pyramid : sequence of int or of (int, int), default (1,)
        The levels of a spatial pyramid, each n × n or (rows, columns) regions, for example
        `[1, 2, (3, 1)]`. The regions are concatenated in row-major order.

    Attributes
    ----------
    coder : Coder
        The coder.
    d : int
        The length of the output vector.

    Raises
    ------
    InputError
        If `power` or `pyramid` is invalid.
    """

    _moment_order = 0  # the highest moment that `_compute_blocks` reads
    _uses_max_pooling = False

    def __init__(
        self,
        coder: Coder,
        block_shape: tuple[int, int],
        power: float = 0.5,
        intra: bool = False,
        l2: bool = True,
        pyramid: PyramidLevels = (1,),
    ) -> None:
        self.coder, self._pyramid = coder, get_pyramid(pyramid)
        self._power = _checks.validate_float(power, "power", 0.01, 1)
        self._intra, self._l2 = intra, l2
        self.d = len(self._pyramid.regions) * block_shape[0] * block_shape[1]

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: dimension {self.d:,}>"

    def __call__(self, item: Item | Clip) -> Floats:
        """Compute the global descriptor of an image or a clip.

        Parameters
        ----------
        item : Features, Clip, or array_like of shape (H, W, dim) or (n, dim)
            The local descriptors.

        Returns
        -------
        ndarray of float32, shape (d,)
            The global descriptor; zeros if `item` has no descriptors.

        Raises
        ------
        InputError
            If `item` is not finite, has another dimension than the model, or lacks the positions
            that a pyramid needs.
        """
        return self.describe(item).vector

    def describe(self, item: Item | Clip) -> PooledDescriptor:
        """Compute the global descriptor, and count the descriptors and distances.

        Parameters
        ----------
        item : Features, Clip, or array_like of shape (H, W, dim) or (n, dim)
            The local descriptors.

        Returns
        -------
        PooledDescriptor
            The named tuple `(vector, descriptors, evaluated)`.

        Raises
        ------
        InputError
            As for calling the representation.
        """
        pyramid = self._pyramid
        accumulator = Accumulator(
            self.coder.centers, self._moment_order, pyramid.cell_count, self._uses_max_pooling
        )
        cell_sizes = np.zeros(pyramid.cell_count, np.int64)

        def prepare_accumulator(features: Features) -> Accumulator:
            cells = accumulator.cell_indices = pyramid.assign_cells(features)
            cell_sizes[:] += (
                len(features) if cells is None else np.bincount(cells, minlength=len(cell_sizes))
            )
            return accumulator

        windows = self.coder.encode_windows(item, prepare_accumulator)
        evaluated = sum(codes.evaluated for _, codes in windows)
        region_vectors = []
        for cells in pyramid.regions:
            counts, moments = accumulator.reduce_cells(cells)
            descriptor_count = max(cell_sizes[cells].sum(), 1)
            statistics = SufficientStatistics(descriptor_count, counts[:, None], moments)
            region_vectors.append(self._normalize_blocks(self._compute_blocks(statistics)))
        vector = region_vectors[0] if len(region_vectors) == 1 else np.concatenate(region_vectors)
        if not self._l2:
            vector = vector.clip(-_FLOAT32_MAX, _FLOAT32_MAX)
        elif len(region_vectors) > 1:
            vector = _normalize_l2(vector)
        return PooledDescriptor(vector.astype(np.float32), int(cell_sizes.sum()), evaluated)

    @abstractmethod
    def _compute_blocks(self, statistics: SufficientStatistics) -> Array:
        """Return one region's unnormalized float64 vector, with one row per block."""

    def _normalize_blocks(self, blocks: Array) -> Array:
        if self._power != 1:
            magnitudes = np.abs(blocks)
            magnitudes **= self._power
            blocks = np.copysign(magnitudes, blocks, out=magnitudes)
        if self._intra:
            blocks = _normalize_l2(blocks)
        return _normalize_l2(blocks.ravel()) if self._l2 else blocks.ravel()


def split_options(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split keyword options into those of the coder and those of `Representation`."""
    pooling = {name: value for name, value in options.items() if name in _POOLING_OPTION_NAMES}
    return {name: value for name, value in options.items() if name not in pooling}, pooling


def _normalize_l2(rows: Array) -> Array:
    """Scale the last axis to unit norm, in place. Zero rows remain zero."""
    rows *= 1 / np.sqrt(np.einsum("...i,...i->...", rows, rows)[..., None] + 1e-300)
    return rows
