"""Quantization of integer and floating-point samples of any range to 8 bits."""

import numpy as np
from PIL import Image

from ntnindex._checks import Array, Bytes

_WHITE_LEVELS = (1, *(2**bit_depth - 1 for bit_depth in (8, 10, 12, 14, 16, 32)))
_MIN_RANGE_FRACTION = 1 / 3  # data that spans less of its nominal range is stretched
_OUTLIER_PERCENT = 0.1  # at each end of the histogram
_HISTOGRAM_SAMPLE_COUNT = 1 << 16
_BLOCK_SAMPLE_COUNT = 1 << 20  # bounds the float64 temporaries


def quantize_samples(samples: Array, is_inverted: bool = False) -> Image.Image:
    """Convert (H, W) or (H, W, C) samples to an 8-bit image: L, LA, RGB or RGBA for C = 1 to 4.

    `is_inverted` means that 0 is white. NaN marks missing data and becomes black.
    """
    samples = np.atleast_3d(samples)
    channel_count = samples.shape[2]
    if samples.dtype != np.uint8 or is_inverted:
        color_count = 3 if channel_count >= 3 else 1
        color, alpha = samples[..., :color_count], samples[..., color_count:]
        black, white = _find_display_range(color)
        if color_count == 3 and color.dtype.kind == "u" and (black, white) == (0, 65535):
            samples = (color.clip(max=65535) >> 8).astype(np.uint8)  # equals Pillow's result
        else:
            samples = _rescale(color, *((white, black) if is_inverted else (black, white)))
        if alpha.size:
            opaque = _find_white_level(_find_extrema(alpha)[1])
            samples = np.dstack([samples, _rescale(alpha, 0, opaque)])
    return Image.fromarray(samples[..., 0] if channel_count == 1 else samples)


def _find_display_range(samples: Array) -> tuple[float, float]:
    """Return the values that map to 0 and 255.

    The sample type does not give the range: 16-bit files often hold 10 to 14 bits. The narrowest
    standard range that contains the data is used, unless the data fills too little of it.
    """
    if samples.dtype == np.uint8:
        return 0, 255
    low, high = _exclude_outliers(samples, *_find_extrema(samples))
    white = _find_white_level(high)
    tolerance = 1e-3 * white if samples.dtype.kind == "f" else 0
    is_nominal = low >= -tolerance and high - low >= _MIN_RANGE_FRACTION * white
    return (0, white) if is_nominal or low == high else (low, high)


def _find_white_level(maximum: float) -> float:
    """Return the lowest standard white level that `maximum` exceeds by rounding error at most."""
    return next((level for level in _WHITE_LEVELS if maximum <= level * 1.0001), maximum)


def _find_extrema(samples: Array) -> tuple[float, float]:
    low, high = float(samples.min()), float(samples.max())
    if np.isfinite(low) and np.isfinite(high):
        return low, high
    finite_samples = samples[np.isfinite(samples)]
    if not finite_samples.size:
        raise ValueError("every sample is NaN or infinite")
    return _find_extrema(finite_samples)


def _exclude_outliers(samples: Array, low: float, high: float) -> tuple[float, float]:
    """Narrow (low, high) if hot pixels or a no-data value would cost most of the gray levels."""
    # Random positions, because a fixed stride can alias with the image width.
    positions = np.random.default_rng(0).integers(samples.size, size=_HISTOGRAM_SAMPLE_COUNT)
    values = samples[np.unravel_index(positions, samples.shape)].astype(np.float64)
    values = values[(values > low) & (values < high)]
    if not values.size:
        return low, high
    inner_low, inner_high = np.percentile(values, [_OUTLIER_PERCENT, 100 - _OUTLIER_PERCENT])
    level_count = len(np.unique(values[(values >= inner_low) & (values <= inner_high)]))
    # An eighth of the range gets 32 output levels, so data that came from 8 bits never qualifies.
    if inner_high - inner_low < (high - low) / 8 and level_count > 40:
        return float(inner_low), float(inner_high)
    return low, high


def _rescale(samples: Array, black: float, white: float) -> Bytes:
    """Return round(255 (samples - black) / (white - black)), clipped to 0..255."""
    output = np.empty(samples.shape, np.uint8)
    row_count = max(_BLOCK_SAMPLE_COUNT // samples[0].size, 1)
    for start in range(0, len(samples), row_count):
        block = samples[start : start + row_count].astype(np.float64)
        block.clip(min(black, white), max(black, white), out=block)
        block -= black
        block *= 255 / (white - black)
        output[start : start + row_count] = np.rint(np.fmax(block, 0, out=block), out=block)
    return output
