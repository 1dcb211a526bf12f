"""Bindings to VLFeat's C library (Debian's libvlfeat-dev), and its PHOW descriptor."""

import ctypes
import ctypes.util
from collections.abc import Sequence
from ctypes import c_double, c_int, c_size_t, c_ssize_t, c_void_p
from functools import cache

import numpy as np


def is_available() -> bool:
    return ctypes.util.find_library("vl") is not None


@cache
def load_library() -> ctypes.CDLL:
    return ctypes.CDLL(ctypes.util.find_library("vl"))


class _DescriptorGeometry(ctypes.Structure):
    _fields_ = tuple(
        (name, c_int)
        for name in ("orientation_bins", "bins_x", "bins_y", "bin_width", "bin_height")
    )


class _DsiftFilter(ctypes.Structure):
    """The leading fields of VlDsiftFilter, whose setters are inline and so not exported."""

    _fields_ = (
        *((name, c_int) for name in ("w", "h", "step_x", "step_y", "x0", "y0", "x1", "y1")),
        ("geometry", _DescriptorGeometry),
        ("flat_window", c_int),
        ("window_size", c_double),
        ("frame_count", c_int),
        ("dimension", c_int),
        ("frames", ctypes.POINTER(c_double)),
        ("descriptors", ctypes.POINTER(ctypes.c_float)),
    )


def smooth_image(image: np.ndarray, sigma: float) -> np.ndarray:
    result, (height, width) = np.empty_like(image), image.shape
    load_library().vl_imsmooth_f(
        *(c_void_p(result.ctypes.data), c_size_t(width), c_void_p(image.ctypes.data)),
        *(c_size_t(width), c_size_t(height), c_ssize_t(width), c_double(sigma), c_double(sigma)),
    )
    return result


def extract_dsift(
    image: np.ndarray, step: int, bin_size: int, offset: int = 0, cells: int = 4
) -> tuple[np.ndarray, np.ndarray]:
    """Return the frames (x, y, unused, contrast) and fast dense SIFT of a float32 gray image."""
    library, (height, width) = load_library(), image.shape
    library.vl_dsift_new.restype = ctypes.POINTER(_DsiftFilter)
    handle = library.vl_dsift_new(width, height)
    state = handle.contents
    state.step_x = state.step_y = step
    state.x0 = state.y0 = offset
    state.geometry = _DescriptorGeometry(8, cells, cells, bin_size, bin_size)
    state.flat_window, state.window_size = 1, 1.5
    library._vl_dsift_update_buffers(handle)
    library.vl_dsift_process(handle, c_void_p(image.ctypes.data))
    frames = np.ctypeslib.as_array(state.frames, (state.frame_count, 4)).copy()
    shape = (state.frame_count, state.dimension)
    descriptors = np.ctypeslib.as_array(state.descriptors, shape).copy()
    library.vl_dsift_delete(handle)
    return frames, descriptors


def extract_phow(
    gray: np.ndarray, step: int = 4, sizes: Sequence[int] = (4, 6, 8, 10, 12), cells: int = 4
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return `vl_phow` of a uint8 image for each of `sizes`, without its contrast threshold."""
    image = np.ascontiguousarray(gray / np.float32(255))
    return [
        extract_dsift(
            smooth_image(image, size / 6), step, size, (cells - 1) * (max(sizes) - size) // 2, cells
        )
        for size in sizes
    ]
