"""Bindings of the dense SIFT kernels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ntnindex._checks import Array, Bytes, Floats, Ints
from ntnindex._native import (
    INT32_MAX,
    LANES,
    allocate_aligned,
    as_pointer,
    check_precondition,
    check_range,
    ffi,
    get_kernels,
    lib,
    round_up,
)

ORIENTATION_BINS = 8


class Plane:
    """A float32 grayscale image, with both sides padded to multiples of LANES."""

    def __init__(self, height: int, width: int) -> None:
        check_range(height, "height", 1, INT32_MAX)
        check_range(width, "width", 1, INT32_MAX)
        self.height, self.width = height, width
        self._data = allocate_aligned((round_up(height, LANES), round_up(width, LANES)), np.float32)
        self.struct = ffi.new("ntn_plane *", (as_pointer(self._data, "float"), height, width))

    @classmethod
    def from_pixels(cls, pixels: Array) -> "Plane":
        plane = cls(*pixels.shape)
        plane.pixels[...] = pixels
        plane._data[:, plane.width :] = 0
        return plane

    @property
    def pixels(self) -> Floats:
        return self._data[: self.height, : self.width]

    def resample(self, height: int, width: int, sigma: float) -> "Plane":
        """Return the plane smoothed by a Gaussian of `sigma` input pixels, and resized."""
        check_range(sigma, "sigma", 0.1, lib.NTN_MAX_TAPS / 6)
        output, scratch = Plane(height, width), Plane(self.width, height)
        get_kernels().sift.resample_plane(self.struct, output.struct, sigma, scratch.struct.data)
        return output


@dataclass(frozen=True)
class Grid:
    """The sampling grid of the descriptors, in pooled positions; see `ntn_sift_grid`."""

    height: int
    width: int
    step: int
    cell_size: int
    cells_per_side: int
    is_oriented: bool
    top: float
    left: float
    min_contrast: float
    cell_weights: tuple[float, ...]
    origin: tuple[float, float]
    spacing: tuple[float, float]


class OrientationPlanes:
    """Gradient histograms at pixels origin + stride·(row, column), pooled separably by `taps`."""

    def __init__(self, image: Plane, taps: Floats, origin: int, stride: int) -> None:
        check_range(len(taps), "len(taps)", 1, lib.NTN_MAX_TAPS)
        check_precondition(len(taps) % 2, "len(taps) must be odd, got {}", len(taps))
        check_range(stride, "stride", 1, INT32_MAX)
        check_range(origin, "origin", 0, min(image.height, image.width) - 1)
        self.height = (image.height - 1 - origin) // stride + 1
        self.width = (image.width - 1 - origin) // stride + 1
        # The kernels load two pixels at a time, so the last one is followed by padding.
        self._data = allocate_aligned((self.height * self.width + 1, ORIENTATION_BINS), np.float32)
        self._data[-1] = 0
        self._struct: Any = ffi.new(
            "ntn_pooled_gradients *",
            (as_pointer(self._data, "float"), self.height, self.width, origin, stride),
        )
        scratch = allocate_aligned(
            (len(taps) + 2, round_up(image.width, LANES) + len(taps), ORIENTATION_BINS), np.float32
        )
        self.mean_gradient: float = get_kernels().sift.pool_gradients(
            image.struct,
            as_pointer(taps, "float"),
            len(taps) // 2,
            self._struct,
            as_pointer(scratch, "float"),
        )

    @property
    def planes(self) -> Floats:
        return self._data[:-1].reshape(self.height, self.width, ORIENTATION_BINS)

    def _check_grid(self, grid: Grid) -> None:
        check_precondition(
            grid.cells_per_side == 4 or (grid.cells_per_side == 2 and not grid.is_oriented),
            "cells_per_side must be 4, or 2 for upright descriptors, got {}",
            grid,
        )
        check_precondition(
            min(grid.height, grid.width, grid.step, grid.cell_size) > 0,
            "height, width, step and cell_size must be positive, got {}",
            grid,
        )
        margin = (grid.cells_per_side - 1) * grid.cell_size / 2
        for name, start, point_count, size in (
            ("grid.top", grid.top, grid.height, self.height),
            ("grid.left", grid.left, grid.width, self.width),
        ):
            check_range(start, name, margin, size - 1 - margin - (point_count - 1) * grid.step)

    def compute_descriptors(
        self, grid: Grid, descriptors: Bytes, frames: Floats, contrasts: Floats, start_index: int
    ) -> tuple[Ints, int]:
        """Write the outputs from row `start_index` on. Return the layout and the row count."""
        self._check_grid(grid)
        rows = slice(start_index, start_index + grid.height * grid.width)
        layout = np.empty((grid.height, grid.width), np.int32)
        dim = grid.cells_per_side**2 * ORIENTATION_BINS
        patch_size = grid.cells_per_side * grid.cell_size * grid.spacing[0]
        row_count = get_kernels().sift.compute_descriptors(
            self._struct,
            ffi.new("ntn_sift_grid *", vars(grid) | {"patch_size": patch_size}),
            start_index,
            as_pointer(layout, "int32_t"),
            as_pointer(descriptors[rows], "uint8_t", layout.size, dim),
            as_pointer(frames[rows], "float", layout.size, 4),
            as_pointer(contrasts[rows], "float", layout.size),
        )
        return layout, row_count
