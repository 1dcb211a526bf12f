"""`Features`, the descriptors of one image, and conversion from plain arrays."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ntnindex import _checks
from ntnindex._checks import Array, Floats, Ints
from ntnindex.errors import InputError


class Features:
    """The local descriptors of one image, with their optional geometry.

    The parameters are available as attributes. `len(features)` is the descriptor count n.

    Parameters
    ----------
    descriptors : array_like of shape (n, d)
        The descriptors, with d ≤ 2,048. uint8 is kept; any other type is converted to float32.
    frames : array_like of shape (n, 4) or (n, 2), optional
        Each keypoint's x, y, patch width in pixels, and angle in radians from the x axis toward
        the y axis. The origin is the top left corner of the image. With two columns, the widths
        and angles are 0.
    size : tuple of (int, int), optional
        The (width, height) of the image.
    layouts : sequence of int32 ndarray of shape (H, W), optional
        For each grid, the row index in `descriptors` of each grid point, or -1 for a masked point.
    strengths : ndarray of shape (n,), optional
        Each keypoint's contrast or detector score.

    Raises
    ------
    InputError
        If `descriptors` or `frames` is not finite, or has another shape.
    """

    def __init__(
        self,
        descriptors: ArrayLike,
        frames: ArrayLike | None = None,
        size: tuple[int, int] | None = None,
        layouts: Sequence[Ints] = (),
        strengths: Floats | None = None,
    ) -> None:
        self.descriptors = _checks.validate_array(descriptors, "descriptors")
        if self.descriptors.ndim != 2:
            raise InputError(f"descriptors must have shape (n, d), got {self.descriptors.shape}")
        _checks.validate_int(self.d, "the descriptors' dimension", 1, _checks.MAX_DIM)
        self.frames = None if frames is None else _validate_frames(frames, len(self))
        self.size = size
        self.layouts = list(layouts)
        self.strengths = strengths

    @classmethod
    def from_grid(cls, grid: ArrayLike, mask: ArrayLike | None = None) -> "Features":
        """Create features from a dense grid of descriptors.

        Parameters
        ----------
        grid : array_like of shape (H, W, d)
            One descriptor per grid point.
        mask : array_like of bool, shape (H, W), optional
            Points where it is false are excluded.

        Returns
        -------
        Features
            The descriptors in row-major order, with one layout and no frames.

        Raises
        ------
        InputError
            If `grid` or `mask` has another shape, or a descriptor is not finite.
        """
        array = np.asarray(grid)
        if array.ndim != 3:
            raise InputError(f"grid must have shape (H, W, d), got {array.shape}")
        height, width, dim = array.shape
        if mask is None:
            layout = np.arange(height * width, dtype=np.int32).reshape(height, width)
            return cls(array.reshape(height * width, dim), layouts=[layout])
        is_included = np.asarray(mask, bool)
        if is_included.shape != (height, width):
            raise InputError(f"mask must have shape {(height, width)}, got {is_included.shape}")
        row_indices = is_included.cumsum(dtype=np.int32).reshape(height, width) - 1
        return cls(array[is_included], layouts=[np.where(is_included, row_indices, -1)])

    def __len__(self) -> int:
        return len(self.descriptors)

    def __repr__(self) -> str:
        return (
            f"<Features: {len(self):,} descriptors of dimension {self.d}, "
            f"{len(self.layouts)} grids>"
        )

    @property
    def d(self) -> int:
        """The descriptor dimension."""
        return int(self.descriptors.shape[1])

    @cached_property
    def grids(self) -> list[Array]:
        """An (H, W, d) array of descriptors for each grid, with zeros at masked points."""
        padded = np.concatenate([self.descriptors, np.zeros((1, self.d), self.descriptors.dtype)])
        return [padded[layout] for layout in self.layouts]


Item: TypeAlias = Features | ArrayLike
"""The descriptors of one image: `Features`, an (H, W, d) grid or an (n, d) array."""


def _validate_frames(frames: ArrayLike, row_count: int) -> Floats:
    array = _checks.validate_matrix(frames, "frames")
    if array.shape not in ((row_count, 2), (row_count, 4)):
        raise InputError(
            f"frames must have shape ({row_count}, 2) or ({row_count}, 4), got {array.shape}"
        )
    return np.pad(array, ((0, 0), (0, 2))) if array.shape[1] == 2 else array


def as_features(item: Item, dim: int | None = None) -> Features:
    """Convert `item` to `Features` of dimension `dim`. No row of a plain array is masked."""
    if not isinstance(item, Features):
        array = (
            item if isinstance(item, np.ndarray) else _checks.validate_array(item, "descriptors")
        )
        if array.ndim not in (2, 3):
            raise InputError(
                f"an item must be Features, an (H, W, d) grid or an (n, d) array; "
                f"got shape {array.shape}"
            )
        item = Features.from_grid(array) if array.ndim == 3 else Features(array)
    if dim is not None and item.d != dim:
        raise InputError(f"descriptors must have dimension {dim}, got {item.d}")
    return item


def as_items(items: Item | Iterable[Item]) -> Iterable[Item]:
    """Wrap a single item in a list. A 3-D array is one grid, and a 4-D array is several."""
    if isinstance(items, Features) or (isinstance(items, np.ndarray) and items.ndim < 4):
        return [items]
    if not isinstance(items, Iterable) or isinstance(items, str | bytes):
        raise InputError(f"expected descriptors or a list of items, got {type(items).__name__}")
    return items
