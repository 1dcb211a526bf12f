"""Adapts a user's function, given to `register_extractor`, to the extractor interface."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from ntnindex.errors import InputError, MismatchError, MissingExtractorError
from ntnindex.features.deep import GridFeatures
from ntnindex.features.items import Features
from ntnindex.media.images import DecodedImage

ExtractorFunction: TypeAlias = Callable[
    [Image.Image], Features | ArrayLike | tuple[ArrayLike, ArrayLike]
]
CUSTOM_FUNCTIONS: dict[str, dict[int, ExtractorFunction]] = {}  # by name, then by version


def get_custom_function(name: str, version: int) -> ExtractorFunction:
    versions = CUSTOM_FUNCTIONS.get(name, {})
    if version not in versions:
        registered = f" (registered: version {max(versions)})" if versions else ""
        raise MissingExtractorError(
            f"the index needs version {version} of the extractor {name!r}{registered}; first call "
            f'ntnindex.register_extractor("{name}", function, version={version})'
        )
    return versions[version]


def run_custom_function(name: str, version: int, image: DecodedImage) -> Features:
    function = get_custom_function(name, version)
    try:
        return _convert_output(function(image.image.convert("RGB")), image)
    except MemoryError:
        raise
    except Exception as error:  # reported as this image's failure, so that a batch continues
        raise InputError(
            f"the extractor {name!r} failed: {type(error).__name__}: {error}"
        ) from error


def _convert_output(output: Any, image: DecodedImage) -> Features:
    """Map keypoints from the decoded pixels to those of the original image."""
    if isinstance(output, tuple):
        output = Features(*output)
    elif not isinstance(output, Features):
        grid = np.asarray(output)
        return GridFeatures(lambda _: grid)(image) if grid.ndim == 3 else Features(grid)
    frames = output.frames
    if frames is not None:
        left, top, right, bottom = image.box
        scale_x, scale_y = (right - left) / image.image.width, (bottom - top) / image.image.height
        frames = frames * (scale_x, scale_y, scale_x, 1) + (left, top, 0, 0)
    return Features(output.descriptors, frames, image.size, output.layouts, output.strengths)


@dataclass(frozen=True)
class CustomExtractor:
    name: str
    version: int
    d: int
    pixels: None = None

    def __call__(self, image: DecodedImage) -> Features:
        features = run_custom_function(self.name, self.version, image)
        if features.d != self.d:
            raise MismatchError(
                f"the extractor {self.name!r} returned dimension {features.d}, expected {self.d}"
            )
        return features
