"""Spatial pyramids (Lazebnik et al., 2006)."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from ntnindex import _checks
from ntnindex._checks import Array, Ints
from ntnindex.errors import InputError
from ntnindex.features.items import Features

PyramidLevels: TypeAlias = Sequence[int | tuple[int, int]]
_MAX_DIVISIONS = 16  # per axis of a level


class Pyramid:
    """A spatial pyramid whose levels divide the image into (rows, columns) regions.

    The boundaries of all levels together partition the image into cells, so each descriptor is
    accumulated only once. `regions` lists the cells of each region, by level and then row-major.
    """

    def __init__(self, *level_shapes: tuple[int, ...]) -> None:
        # The top and left edges of the cells, as fractions of the image.
        self._y_edges, self._x_edges = (
            np.array(sorted({index / count for count in divisions for index in range(count)}))
            for divisions in zip(*level_shapes, strict=True)
        )
        self.cell_count = len(self._y_edges) * len(self._x_edges)
        self.regions: list[Array] = []
        for row_count, column_count in level_shapes:
            region_rows = (self._y_edges * row_count + 1e-9).astype(int)
            region_columns = (self._x_edges * column_count + 1e-9).astype(int)
            cell_regions = (region_rows[:, None] * column_count + region_columns).ravel()
            for region in range(row_count * column_count):
                self.regions.append(np.flatnonzero(cell_regions == region))

    def assign_cells(self, item: Features) -> Ints | None:
        """Return each descriptor's cell index, or None for a single cell or an empty item."""
        if self.cell_count == 1 or not len(item):
            return None
        x, y = _compute_relative_positions(item)
        rows = np.searchsorted(self._y_edges[1:], y, "right")
        columns = np.searchsorted(self._x_edges[1:], x, "right")
        return np.asarray(rows * len(self._x_edges) + columns, np.int32)


_get_cached_pyramid = lru_cache(maxsize=16)(Pyramid)


def get_pyramid(levels: PyramidLevels) -> Pyramid:
    """Validate `levels`, and return their cached `Pyramid`."""
    if not isinstance(levels, Sequence) or not levels:
        raise InputError(f"pyramid must list its levels, as in [1, 2, (3, 1)]; got {levels!r}")
    return _get_cached_pyramid(*map(_validate_level, levels))


def _validate_level(level: int | tuple[int, int]) -> tuple[int, ...]:
    shape = level if isinstance(level, Sequence) and len(level) == 2 else (level, level)
    name = "the row or column count of a pyramid level"
    return tuple(_checks.validate_int(count, name, 1, _MAX_DIVISIONS) for count in shape)


def _compute_relative_positions(item: Features) -> Array:
    """Return the (2, n) x and y coordinates, as fractions of the image or else of the grid."""
    if item.frames is not None and item.size is not None:
        return np.asarray(item.frames[:, :2] / item.size).T
    if not item.layouts:
        raise InputError("a pyramid needs a grid, or Features with both frames and size")
    positions = np.zeros((2, len(item) + 1))  # masked points (-1) write to an extra last column
    for layout in item.layouts:
        height, width = layout.shape[-2:]
        positions[0, layout] = (np.arange(width) + 0.5) / width
        positions[1, layout] = (np.arange(height)[:, None] + 0.5) / height
    return positions[:, :-1]
