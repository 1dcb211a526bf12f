"""Dense RootSIFT extractors: `DenseSIFT` on an image pyramid, and upright `PHOW`."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ntnindex import _checks
from ntnindex._checks import Array, Floats
from ntnindex._native import allocate_aligned
from ntnindex._native.sift import ORIENTATION_BINS, Grid, OrientationPlanes, Plane
from ntnindex.features.items import Features
from ntnindex.media.images import DecodedImage, ImageLike, decode_image

# Lengths are in pixels of a pyramid level.
_CELL_SIZE = 4
_POOLING_STRIDE = 2
_MIN_STRIP_SIDE = 32  # pixels of the first level
_MARGIN = 8  # from the edge of a level to its first grid point
_LEVEL_SIGMA = 0.6  # the blur of every level
_POOLING_SIGMA = 2.2  # the spatial weighting within a cell
_WINDOW_SIGMA = 2.0  # the spatial weighting of a patch, in cells

_Scale = tuple[OrientationPlanes, Grid]
_Vector = tuple[float, float]


@dataclass(frozen=True)
class DenseSIFT:
    """An extractor of RootSIFT descriptors on a dense grid at each level of an image pyramid.

    Successive levels differ in scale by √2.

    Parameters
    ----------
    oriented : bool, default True
        Rotate each patch to its mean gradient, which makes the descriptors rotation invariant.
    step : int, default 4
        The grid spacing in pixels of a level: an even number from 2 to 32.
    pixels : int, default 153600
        The maximum area of the first level. Smaller images are not upscaled.
    min_contrast : float, default 6
        A patch whose mean gradient, in gray levels per pixel, is below this threshold is masked.
        For a low-contrast level, the threshold drops to 0.7 times the level's mean gradient, but
        not below `min_contrast / 6`.

    Raises
    ------
    InputError
        If an argument is out of range.
    """

    oriented: bool = True
    step: int = 4
    pixels: int = 153_600
    min_contrast: float = 6.0

    def __post_init__(self) -> None:
        _checks.validate_choice(self.step, "step", range(2, 33, 2))
        _checks.validate_int(self.pixels, "pixels", 1024, 16_000_000)
        _checks.validate_float(self.min_contrast, "min_contrast", 0, 255)

    @staticmethod
    def phow(step: int = 4, sizes: Sequence[int] = (4, 6, 8, 10, 12), cells: int = 4) -> "PHOW":
        """Create an extractor of upright descriptors on the grids of VLFeat's `vl_phow`.

        Parameters
        ----------
        step : int, default 4
            The grid spacing in pixels.
        sizes : sequence of int, default (4, 6, 8, 10, 12)
            The cell sizes in pixels; each gives one grid.
        cells : {4, 2}, default 4
            Cells per side of a patch, for 128 or 32 dimensions.

        Returns
        -------
        PHOW
            The extractor.

        Raises
        ------
        InputError
            If an argument is out of range.
        """
        return PHOW(step, tuple(sizes), cells)

    @property
    def d(self) -> int:
        """The descriptor dimension, 128."""
        return 128

    def __call__(self, image: ImageLike) -> Features:
        """Extract the features of one image.

        Parameters
        ----------
        image : path, bytes, binary file, PIL image or ndarray
            The image.

        Returns
        -------
        Features
            (n, 128) uint8 descriptors with values from 0 to 127, on one grid per level. A blank or
            very small image has no descriptors.

        Raises
        ------
        ImageError
            If the image cannot be decoded.
        """
        decoded = decode_image(image, self.pixels)
        levels = list(self._iter_levels(decoded))
        point_count = sum(grid.height * grid.width for _, grid in levels)
        return _compute_features(levels, point_count, self.d, decoded)

    def _compute_contrast_threshold(self, planes: OrientationPlanes) -> float:
        return min(max(0.7 * planes.mean_gradient, self.min_contrast / 6), self.min_contrast)

    def _iter_levels(self, decoded: DecodedImage) -> Iterator[_Scale]:
        level, input_sigma = Plane.from_pixels(decoded.gray), 0.5  # the assumed camera blur
        scale = math.sqrt(self.pixels / decoded.gray.size)
        # A long strip may take up to 16 times the area, or it would be too narrow for a patch.
        scale = min(max(scale, _MIN_STRIP_SIDE / min(decoded.gray.shape)), 4 * scale, 1.0)
        height, width = level.height * scale, level.width * scale
        step, margin = self.step // _POOLING_STRIDE, _MARGIN // _POOLING_STRIDE
        cell_size = _CELL_SIZE // _POOLING_STRIDE
        while min(height, width) >= 2 * _MARGIN + 8:
            # Gaussian variances add: input_sigma² + σ² = (_LEVEL_SIGMA / scale)².
            sigma = math.sqrt(max((_LEVEL_SIGMA / scale) ** 2 - input_sigma**2, 0.1))
            level = level.resample(round(height), round(width), sigma)
            taps = _compute_gaussian_taps(_POOLING_SIGMA)
            planes = OrientationPlanes(level, taps, 0, _POOLING_STRIDE)
            grid_height, grid_width = (
                (side - 1 - 2 * margin) // step + 1 for side in (planes.height, planes.width)
            )
            grid = Grid(
                *(grid_height, grid_width, step, cell_size, 4, self.oriented, margin, margin),
                self._compute_contrast_threshold(planes),
                _compute_cell_weights(4, _WINDOW_SIGMA, _CELL_SIZE),
                *_compute_image_mapping(decoded, level, 0, _POOLING_STRIDE),
            )
            yield planes, grid
            scale, input_sigma = math.sqrt(0.5), _LEVEL_SIGMA
            height, width = height * scale, width * scale


@dataclass(frozen=True)
class PHOW:
    """An extractor of upright RootSIFT descriptors, with one grid per cell size.

    Parameters
    ----------
    step, sizes, cells
        As in `DenseSIFT.phow`.
    pixels : int, optional
        The maximum area; larger images are downscaled. By default, the full resolution is used.

    Raises
    ------
    InputError
        If an argument is out of range.
    """

    step: int = 4
    sizes: tuple[int, ...] = (4, 6, 8, 10, 12)
    cells: int = 4
    pixels: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "sizes", tuple(self.sizes))
        _checks.validate_int(self.step, "step", 1, 256)
        _checks.validate_int(len(self.sizes), "the number of sizes", 1)
        for cell_size in self.sizes:
            _checks.validate_int(cell_size, "a cell size", 1, 128)
        _checks.validate_choice(self.cells, "cells", (2, 4))

    @property
    def d(self) -> int:
        """The descriptor dimension: 128, or 32 with `cells=2`."""
        return self.cells**2 * ORIENTATION_BINS

    def __call__(self, image: ImageLike) -> Features:
        """Extract the features of one image.

        Parameters
        ----------
        image : path, bytes, binary file, PIL image or ndarray
            The image.

        Returns
        -------
        Features
            (n, d) uint8 descriptors with values from 0 to 127. Low-contrast points are masked.

        Raises
        ------
        ImageError
            If the image cannot be decoded.
        """
        decoded = decode_image(image, self.pixels)
        if self.pixels and decoded.gray.size > self.pixels:
            scale = math.sqrt(self.pixels / decoded.gray.size)
            width, height = (max(round(side * scale), 1) for side in decoded.image.size)
            decoded = replace(decoded, image=decoded.image.resize((width, height)))
        point_count = sum(math.prod(self._compute_grid_shape(decoded, size)) for size in self.sizes)
        return _compute_features(self._iter_scales(decoded), point_count, self.d, decoded)

    def _compute_origin(self, cell_size: int) -> int:
        """Return the pixel offset of the first cell that aligns the patch centers of all sizes."""
        return (self.cells - 1) * (max(self.sizes) - cell_size) // 2

    def _compute_grid_shape(self, decoded: DecodedImage, cell_size: int) -> list[int]:
        extent = self._compute_origin(cell_size) + (self.cells - 1) * cell_size
        return [max((side - 1 - extent) // self.step + 1, 0) for side in decoded.gray.shape]

    def _iter_scales(self, decoded: DecodedImage) -> Iterator[_Scale]:
        plane = Plane.from_pixels(decoded.gray)
        for cell_size in self.sizes:
            grid_height, grid_width = self._compute_grid_shape(decoded, cell_size)
            if not grid_height * grid_width:
                continue
            origin, stride = self._compute_origin(cell_size), math.gcd(self.step, cell_size)
            offsets = np.arange(1 - cell_size, cell_size, dtype=np.float32)
            triangle_taps = (cell_size - np.abs(offsets)) / cell_size**2
            smoothed = plane.resample(plane.height, plane.width, cell_size / 6)
            step, cell_step = self.step // stride, cell_size // stride
            margin = (self.cells - 1) * cell_step / 2
            grid = Grid(
                *(grid_height, grid_width, step, cell_step, self.cells, False, margin, margin),
                _compute_phow_threshold(self.cells, cell_size),
                _compute_cell_weights(self.cells, 1.5, cell_size),
                *_compute_image_mapping(decoded, plane, origin, stride),
            )
            yield OrientationPlanes(smoothed, triangle_taps, origin, stride), grid


def _compute_image_mapping(
    decoded: DecodedImage, plane: Plane, origin: int, stride: int
) -> tuple[_Vector, _Vector]:
    """Return the origin and spacing, in image coordinates, of the pixels origin + p·stride."""
    left, top, right, bottom = decoded.box
    x_scale, y_scale = (right - left) / plane.width, (bottom - top) / plane.height
    image_origin = (left + (origin + 0.5) * x_scale, top + (origin + 0.5) * y_scale)
    return image_origin, (stride * x_scale, stride * y_scale)


def _compute_phow_threshold(cells: int, cell_size: int) -> float:
    """Convert the 0.005 of `vl_phow`, for gray in [0, 1] and a weighted sum over the patch."""
    area = ((cells - 1) * cell_size + 1) ** 2
    window_sum = _compute_window(cells, 1.5, cell_size).sum()
    return float(0.005 * 255 * area / (cell_size * window_sum) ** 2)


@cache
def _compute_gaussian_taps(sigma: float) -> Floats:
    radius = int(2.5 * sigma)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return np.asarray(taps / taps.sum(), np.float32)


@cache
def _compute_window(cells: int, sigma: float, cell_size: int) -> Array:
    """Return the mean of a 1-D Gaussian window over each cell's pixels. `sigma` is in cells."""
    cell_centers = np.arange(cells) - (cells - 1) / 2
    positions = cell_centers[:, None] + np.arange(1 - cell_size, cell_size) / cell_size
    return np.asarray(np.exp(-0.5 * (positions / sigma) ** 2).mean(axis=1))


@cache
def _compute_cell_weights(cells: int, sigma: float, cell_size: int) -> tuple[float, ...]:
    """Return cells² weights that sum to 1, so that a histogram sums to the mean gradient."""
    window = _compute_window(cells, sigma, cell_size)
    return tuple((np.outer(window, window) / window.sum() ** 2).ravel().tolist())


def _compute_features(
    scales: Iterable[_Scale], point_count: int, dim: int, decoded: DecodedImage
) -> Features:
    """Compute the descriptors of all `scales`. `point_count` includes the masked grid points."""
    descriptors = allocate_aligned((point_count, dim), np.uint8)
    frames, contrasts = np.empty((point_count, 4), np.float32), np.empty(point_count, np.float32)
    layouts, row_count = [], 0
    for planes, grid in scales:
        layout, new_row_count = planes.compute_descriptors(
            grid, descriptors, frames, contrasts, row_count
        )
        layouts.append(layout)
        row_count += new_row_count
    rows = slice(row_count)
    return Features(descriptors[rows], frames[rows], decoded.size, layouts, contrasts[rows])
