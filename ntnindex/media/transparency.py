"""Compositing of transparent images on a background that keeps their content visible."""

import math

import numpy as np
from PIL import Image

from ntnindex._checks import Array

_ANALYSIS_PIXELS = 256 * 256
# An edge is hidden if the opposite background makes it this many times stronger.
_HIDDEN_CONTRAST_RATIO = 3
_MAX_HIDDEN_FRACTION = 0.25  # of the image's total edge strength
_MIN_LIGHT_FRACTION = 0.2  # of the opaque area; less is a highlight or a fringe of a cutout


def composite_on_background(image: Image.Image) -> Image.Image:
    """Return `image` as opaque RGBA: on white, or on black or gray if white would hide it."""
    image = (image.convert("LA") if image.mode == "La" else image).convert("RGBA")
    alpha = image.getchannel("A")
    min_alpha, max_alpha = alpha.getextrema()
    if min_alpha == 255 or max_alpha == 0:  # an alpha channel of zeros is unused padding
        return image
    on_white = _composite(image, 255)
    gray_level = _select_background(on_white, alpha)
    return on_white if gray_level == 255 else _composite(image, gray_level)


def _composite(image: Image.Image, gray_level: int) -> Image.Image:
    return Image.alpha_composite(Image.new("RGBA", image.size, (gray_level,) * 3), image)


def _select_background(on_white: Image.Image, alpha: Image.Image) -> int:
    factor = max(math.isqrt(alpha.width * alpha.height // _ANALYSIS_PIXELS), 1)
    luma_on_white, opacity = (
        np.asarray(plane.reduce(factor), np.int16) for plane in (on_white.convert("L"), alpha)
    )
    # on_white = αL + 255 (1 - α) and on_black = αL.
    luma_on_black = luma_on_white - (255 - opacity)
    is_light = luma_on_black > _HIDDEN_CONTRAST_RATIO * (255 - luma_on_white)
    if opacity[is_light].sum() < _MIN_LIGHT_FRACTION * opacity.sum():
        return 255
    white_edges = _compute_edge_strengths(luma_on_white)
    black_edges = _compute_edge_strengths(luma_on_black)
    max_hidden = _MAX_HIDDEN_FRACTION * np.maximum(white_edges, black_edges).sum()
    if black_edges[black_edges > _HIDDEN_CONTRAST_RATIO * white_edges].sum() <= max_hidden:
        return 255
    if white_edges[white_edges > _HIDDEN_CONTRAST_RATIO * black_edges].sum() <= max_hidden:
        return 0
    return 128


def _compute_edge_strengths(luma: Array) -> Array:
    return np.concatenate([np.abs(np.diff(luma, axis=axis)).ravel() for axis in (0, 1)])
