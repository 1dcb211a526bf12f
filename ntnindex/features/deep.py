"""Dense features from a neural network. `DINOv2` requires the `deep` extra."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from ntnindex import _checks
from ntnindex._checks import Array
from ntnindex._extras import import_extra
from ntnindex._parallel import get_thread_count
from ntnindex.errors import InputError
from ntnindex.features.items import Features
from ntnindex.media.images import DecodedImage, ImageLike, decode_image

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_MAX_PATCHES_PER_SIDE = 128
_load_lock = threading.Lock()


@dataclass(frozen=True)
class GridFeatures:
    """An extractor that wraps a function from an image to a grid of descriptors.

    Parameters
    ----------
    function : callable
        Maps an RGB `PIL.Image.Image`, with its EXIF orientation applied, to an (H, W, d) array
        whose grid points cover the image uniformly.
    """

    function: Callable[[Image.Image], ArrayLike]

    def __call__(self, image: ImageLike) -> Features:
        """Extract the features of one image.

        Parameters
        ----------
        image : path, bytes, binary file, PIL image or ndarray
            The image.

        Returns
        -------
        Features
            H·W descriptors on one grid, with their frames in image coordinates.

        Raises
        ------
        ImageError
            If the image cannot be decoded.
        InputError
            If `function` does not return a finite (H, W, d) array.
        """
        decoded = decode_image(image, color=True)
        return _create_grid_features(self.function(decoded.image.convert("RGB")), decoded)


@dataclass(frozen=True)
class DINOv2:
    """An extractor of L2-normalized DINOv2 features. It uses a CUDA device if one is available.

    Parameters
    ----------
    model : str, default "facebook/dinov2-small"
        A Hugging Face model name, or the path of a directory written by `save_pretrained()`.
    pixels : int, default 150528
        The area in pixels to which each image is resized.
    whole : bool, default False
        Return one global descriptor, the class token, instead of the grid of patch tokens.

    Raises
    ------
    InputError
        If `pixels` is outside [1024, 4,000,000].
    """

    model: str = "facebook/dinov2-small"
    pixels: int = 150_528
    whole: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "model", str(self.model))
        _checks.validate_int(self.pixels, "pixels", 1024, 4_000_000)

    @property
    def _network(self) -> Any:
        with _load_lock:
            return _load_network(self.model)

    @property
    def d(self) -> int:
        """The descriptor dimension. Reading it loads the model."""
        return int(self._network.config.hidden_size)

    def __call__(self, image: ImageLike) -> Features:
        """Extract the features of one image.

        Parameters
        ----------
        image : path, bytes, binary file, PIL image or ndarray
            The image.

        Returns
        -------
        Features
            One float32 descriptor per patch, or a single one if `whole` is true. A blank image,
            or one smaller than a patch, has no descriptors.

        Raises
        ------
        ImageError
            If the image cannot be decoded.
        InputError
            If the model cannot be loaded.
        MissingExtraError
            If the `deep` extra is not installed.
        """
        decoded = decode_image(image, self.pixels, color=True)
        network, torch = self._network, import_extra("torch", "deep")
        patch_size, scale = network.config.patch_size, math.sqrt(self.pixels / decoded.gray.size)
        if min(decoded.image.size) < patch_size or np.ptp(decoded.gray) < 4:  # too small, or blank
            return Features(np.empty((0, self.d), np.float32), size=decoded.size)
        grid_width, grid_height = (
            min(max(round(side * scale / patch_size), 1), _MAX_PATCHES_PER_SIDE)
            for side in decoded.image.size
        )
        input_size = grid_width * patch_size, grid_height * patch_size
        rgb = np.asarray(decoded.image.convert("RGB").resize(input_size))
        standardized = (rgb / 255 - _IMAGENET_MEAN) / _IMAGENET_STD
        batch = torch.from_numpy(standardized).permute(2, 0, 1)[None]
        torch.set_num_threads(get_thread_count())
        with torch.inference_mode():
            output = network(pixel_values=batch.to(network.device, network.dtype))
            tokens: Array = output.last_hidden_state[0].float().cpu().numpy()
        tokens = tokens / np.linalg.norm(tokens, axis=1, keepdims=True)
        if self.whole:
            return Features(tokens[:1], size=decoded.size)
        patch_tokens = tokens[-grid_height * grid_width :]
        return _create_grid_features(patch_tokens.reshape(grid_height, grid_width, -1), decoded)


@cache
def _load_network(model: str) -> Any:
    torch, transformers = import_extra("torch", "deep"), import_extra("transformers", "deep")
    transformers.utils.logging.disable_progress_bar()
    try:
        # Safetensors only and no remote code, so that loading cannot execute the model's files.
        network = transformers.AutoModel.from_pretrained(
            model, use_safetensors=True, trust_remote_code=False
        )
        _ = network.config.patch_size, network.config.hidden_size
    except Exception as error:  # the hub, the files and the configuration raise unrelated types
        raise InputError(
            f"cannot load the model {model!r}: {str(error).splitlines()[0]} "
            f"Pass a DINOv2 name on Hugging Face or, offline, a directory from save_pretrained()"
        ) from error
    if torch.cuda.is_available():
        return network.eval().cuda()
    # bfloat16 doubles the speed on CPUs that implement it.
    has_bfloat16 = getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
    return network.eval().to(torch.bfloat16 if has_bfloat16 else torch.float32)


def _create_grid_features(grid: ArrayLike, decoded: DecodedImage) -> Features:
    """Attach frames to an (H, W, d) `grid` that covers `decoded.box` uniformly."""
    features = Features.from_grid(grid)
    (grid_height, grid_width), (left, top, right, bottom) = features.layouts[0].shape, decoded.box
    rows, columns = np.indices((grid_height, grid_width)).reshape(2, -1) + 0.5
    cell_width = (right - left) / max(grid_width, 1)
    cell_height = (bottom - top) / max(grid_height, 1)
    # The receptive field exceeds one cell, so the patch width is four cells, as in dense SIFT.
    widths, angles = np.full_like(rows, 4 * cell_width), np.zeros_like(rows)
    frames = np.transpose([left + columns * cell_width, top + rows * cell_height, widths, angles])
    return Features(features.descriptors, frames, decoded.size, features.layouts)
