"""The neighborhood B(x) of Inoue and Shinoda: the possible successors of a descriptor on a path."""

from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from ntnindex._checks import Ints
from ntnindex.errors import InputError
from ntnindex.features.items import Features

_CUBE_OFFSETS = [offset for offset in product((-1, 0, 1), repeat=3) if any(offset)]
_FACE_OFFSETS = [offset for offset in _CUBE_OFFSETS if sum(map(abs, offset)) == 1]
_IN_FRAME_OFFSETS = [offset for offset in _CUBE_OFFSETS if not offset[0]]
_MAX_OFFSET = 2

# The (frame, row, column) offsets for each neighborhood size.
STENCILS: dict[int, list[tuple[int, ...]]] = {
    1: [(0, 0, 1)],
    2: [(0, 0, 1), (0, 1, 0)],
    4: [offset for offset in _FACE_OFFSETS if not offset[0]],
    8: _IN_FRAME_OFFSETS,
    12: [*_IN_FRAME_OFFSETS, (0, -2, 0), (0, 0, -2), (0, 0, 2), (0, 2, 0)],
    6: _FACE_OFFSETS,
    26: _CUBE_OFFSETS,
}


def build_neighbor_table(item: Features, neighborhood: int | str | ArrayLike) -> Ints:
    """Return the (n, degree) row indices of each descriptor's neighbors, padded with -1.

    `neighborhood` is a value of `Search.neighbours`. A layout of `item` may have the shape
    (T, H, W), for one grid over T frames.
    """
    if not np.isscalar(neighborhood):
        return _validate_neighbor_table(neighborhood, len(item))
    if neighborhood == "sequence" or not item.layouts:
        next_rows = np.arange(1, len(item) + 1, dtype=np.int32)[:, None]
        next_rows[-1:] = -1
        return next_rows
    offsets = STENCILS[int(np.asarray(neighborhood))]
    # Masked points have the row index -1, so they write to an extra last row.
    table = np.full((len(item) + 1, len(offsets)), -1, np.int32)
    for layout in item.layouts:
        volume = layout if layout.ndim == 3 else layout[None]
        padded = np.pad(volume, _MAX_OFFSET, constant_values=-1)
        for column, offset in enumerate(offsets):
            window = (
                slice(_MAX_OFFSET + shift, _MAX_OFFSET + shift + length)
                for shift, length in zip(offset, volume.shape, strict=True)
            )
            table[:, column][volume] = padded[tuple(window)]
    return table[:-1]


def _validate_neighbor_table(values: ArrayLike, row_count: int) -> Ints:
    try:
        table = np.asarray(values)
    except ValueError:
        raise InputError("rows of neighbours differ in length; pad them with -1") from None
    if table.ndim != 2 or len(table) != row_count or table.dtype.kind not in "iu":
        raise InputError(
            f"neighbours must be an integer array of shape ({row_count}, degree), "
            f"got {table.dtype} of shape {table.shape}"
        )
    if table.size and not -1 <= table.min() <= table.max() < row_count:
        raise InputError(
            f"neighbours must be rows from 0 to {row_count - 1}, or -1; "
            f"got values from {table.min()} to {table.max()}"
        )
    return np.ascontiguousarray(table, np.int32)
