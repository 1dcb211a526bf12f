"""Principal component analysis (PCA)."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ntnindex import _checks
from ntnindex._checks import Array, Floats
from ntnindex.errors import InputError
from ntnindex.features.items import Features, Item, as_features, as_items

MIN_RELATIVE_VARIANCE = 1e-6  # relative to the largest variance: the resolution of float32 products
_BLOCK_VALUES = 1 << 22  # centered at a time, which bounds the memory
_CHUNK_ROWS = 1024  # converted at a time, to fit the CPU cache


class PCA:
    """The affine projection (x - mean) @ projection of each descriptor x.

    Create one from its parameters, which are also its attributes, or with `PCA.train`.

    Parameters
    ----------
    mean : array_like of shape (input_dim,)
        The mean of the input descriptors.
    projection : array_like of shape (input_dim, d)
        The axes, as columns.

    Raises
    ------
    InputError
        If the shapes are inconsistent, or a value is not finite.
    """

    def __init__(self, mean: ArrayLike, projection: ArrayLike) -> None:
        self.projection = _checks.validate_matrix(projection, "projection").copy()
        self.mean = _checks.validate_array(mean, "mean").astype(np.float32)
        if self.mean.shape != self.projection.shape[:1]:
            raise InputError(
                f"mean must have shape ({len(self.projection)},), got {self.mean.shape}"
            )

    @classmethod
    def train(cls, items: Item | Iterable[Item], d: int, whiten: bool = False) -> "PCA":
        """Find the `d` axes of largest variance.

        Parameters
        ----------
        items : item or iterable of items
            Training descriptors. They are read once, in bounded memory.
        d : int
            The output dimension, at most the input dimension.
        whiten : bool, default False
            Scale each axis to unit variance.

        Returns
        -------
        PCA
            The trained projection.

        Raises
        ------
        InputError
            If an item is invalid, `d` is out of range, or there are at most `d` descriptors.
        """
        dtype = np.float64 if whiten else np.float32  # whitening amplifies errors in minor axes
        row_count, mean, covariance = _compute_moments(items, dtype)
        d = _checks.validate_int(d, "the PCA's dimension", 1, len(mean))
        if row_count <= d:
            raise InputError(f"{d} axes need more than {d} descriptors, got {row_count}")
        variances, axes = (array[..., :d] for array in decompose_covariance(covariance))
        # The sign of an eigenvector depends on the LAPACK build; make its largest entry positive.
        axes = axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(d)])
        if whiten:
            axes /= np.sqrt(np.maximum(variances, 1e-8 * variances[0] or 1))
        return cls(mean, axes)

    @property
    def d(self) -> int:
        """The output dimension."""
        return int(self.projection.shape[1])

    def __repr__(self) -> str:
        return f"<PCA: dimension {len(self.mean)} to {self.d}>"

    @overload
    def __call__(self, item: Features) -> Features: ...
    @overload
    def __call__(self, item: ArrayLike) -> Floats: ...
    def __call__(self, item: Item) -> Features | Floats:
        """Project the descriptors of one item.

        Parameters
        ----------
        item : Features, or array_like of shape (H, W, input_dim) or (n, input_dim)
            The descriptors.

        Returns
        -------
        Features or ndarray of float32
            `Features` with the same frames and grids, or an array of shape (H, W, d) or (n, d).

        Raises
        ------
        InputError
            If `item` is not finite or has another dimension.
        """
        features = as_features(item, len(self.mean))
        projected = np.empty((len(features), self.d), np.float32)
        for span in _iter_chunk_spans(features):
            np.matmul(features.descriptors[span] - self.mean, self.projection, out=projected[span])
        if isinstance(item, Features):
            return Features(projected, item.frames, item.size, item.layouts, item.strengths)
        return projected.reshape(*np.shape(item)[:-1], self.d)

    def to_arrays(self) -> dict[str, Array]:
        """Serialize the projection, for example for `numpy.savez`.

        Returns
        -------
        dict of str to ndarray
            The input of `from_arrays`.
        """
        return {"mean": self.mean, "projection": self.projection}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "PCA":
        """Restore a serialized projection.

        Parameters
        ----------
        arrays : mapping of str to ndarray
            The output of `to_arrays`.

        Returns
        -------
        PCA
            The same projection.

        Raises
        ------
        KeyError
            If a required array is missing.
        InputError
            If the arrays are invalid.
        """
        return cls(arrays["mean"], arrays["projection"])


def decompose_covariance(covariance: Array) -> tuple[Array, Array]:
    """Return the eigenvalues, descending and clipped at 0, and the eigenvectors as columns."""
    variances, axes = np.linalg.eigh(covariance.astype(float))
    return variances[::-1].clip(0), axes[:, ::-1]


def compute_principal_axes(rows: Array, mean: Floats, max_axes: int) -> tuple[Array, Floats]:
    """Return the m largest variances about `mean` and their (d, m) axes; m = min(max_axes, rank).

    With fewer rows than dimensions, the Gram matrix X Xᵀ is smaller than Xᵀ X. It has the same
    nonzero eigenvalues, and its eigenvector v gives the axis Xᵀ v.
    """
    use_gram_matrix = len(rows) < rows.shape[1]
    matrix_size = min(rows.shape)
    block_length = max(_BLOCK_VALUES // matrix_size, 1024)
    scale = np.float32(max(float(rows.max()) - float(rows.min()), np.abs(mean).max(), 1e-30))
    spans = [slice(i, i + block_length) for i in range(0, max(rows.shape), block_length)]

    def center_block(span: slice) -> Array:
        return ((rows[:, span] - mean[span]).T if use_gram_matrix else rows[span] - mean) / scale

    products = np.zeros((matrix_size, matrix_size))
    for block in map(center_block, spans):
        products += block.T @ block
    variances, eigenvectors = decompose_covariance(products)
    rank = min(max_axes, int(np.count_nonzero(variances > MIN_RELATIVE_VARIANCE * variances[0])))
    variances, axes = variances[:rank], eigenvectors[:, :rank].astype(np.float32)
    if use_gram_matrix:
        weights = axes / np.sqrt(variances).astype(np.float32)
        axes = np.concatenate([center_block(span) @ weights for span in spans])
    return variances * float(scale) ** 2 / len(rows), axes


def _iter_chunk_spans(features: Features) -> Iterator[slice]:
    return (slice(start, start + _CHUNK_ROWS) for start in range(0, len(features), _CHUNK_ROWS))


def _compute_moments(items: Item | Iterable[Item], dtype: DTypeLike) -> tuple[int, Array, Array]:
    """Return the row count, mean and covariance.

    Sums are centered on the mean of the first chunk, which avoids cancellation.
    """
    row_count, origin = 0, None
    sums: Any = 0
    products: Any = 0
    for item in as_items(items):
        features = as_features(item, None if origin is None else len(origin))
        for span in _iter_chunk_spans(features):
            rows = features.descriptors[span]
            origin = rows.mean(axis=0, dtype=dtype) if origin is None else origin
            rows = rows - origin
            row_count += len(rows)
            sums += (np.ones(len(rows), dtype) @ rows).astype(float)
            products += (rows.T @ rows).astype(float)
    if origin is None:
        raise InputError("there are no descriptors to train on")
    mean_offset = sums / row_count
    covariance = products / row_count - np.outer(mean_offset, mean_offset)
    return row_count, origin + mean_offset, covariance
