"""Thumbnails as data URIs."""

import base64
import io
from functools import partial
from typing import NamedTuple

from ntnindex.media.images import DecodedImage, decode_image
from ntnindex.sources.image_source import ImageSource
from ntnindex.sources.loading import IMAGE_ERRORS

_MAX_SIDE = 440  # pixels
_PLACEHOLDER_SIZE = (4, 3)


class Thumbnail(NamedTuple):
    size: tuple[int, int]  # of the full image, in whose pixels polygons are given
    uri: str | None  # None if the image cannot be shown


def make_thumbnail(
    source: ImageSource | None, expected_size: tuple[int, int] | None = None
) -> Thumbnail:
    """Return a placeholder for descriptors, and for an image that is unreadable or was resized."""
    decode = partial(decode_image, pixels=_MAX_SIDE**2 // 2, color=True)
    try:
        content = source.load(decode) if source else None
    except IMAGE_ERRORS:
        content = None
    if not isinstance(content, DecodedImage) or expected_size not in (None, content.size):
        size = expected_size or (content.size if content is not None else None)
        return Thumbnail(size if size and min(size) else _PLACEHOLDER_SIZE, None)
    scale, output = min(_MAX_SIDE / max(content.image.size), 1), io.BytesIO()
    width, height = (max(round(side * scale), 1) for side in content.image.size)
    image = content.image.resize((width, height))
    image.info = {}  # reports get shared, and a photo's comments must not travel with them
    image.save(output, "JPEG", quality=80)
    return Thumbnail(
        content.size, f"data:image/jpeg;base64,{base64.b64encode(output.getvalue()).decode()}"
    )
