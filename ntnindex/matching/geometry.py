"""Pack one descriptor's frame into the 31 spare bits of a posting id.

bits 0-8: x, 9-17: y, in 512ths of the image width and height
bits 18-23: the patch width, in sixths of an octave below the image diagonal; 0 if unknown
bits 24-30: the patch angle, in units of 2π / 128
"""

import math

import numpy as np

from ntnindex._checks import Array, Floats, Ints


def pack_frames(frames: Floats, image_size: tuple[int, int]) -> Ints:
    """Pack (n, 4) frames (x, y, width, angle) of an image of (width, height) pixels."""
    x, y = ((frames[:, i] * (512 / image_size[i])).clip(0, 511).astype(np.int32) for i in (0, 1))
    widths = frames[:, 2]
    octaves = np.log2(math.hypot(*image_size) / np.maximum(widths, 1e-6))
    scale = np.rint(6 * octaves).clip(1, 63).astype(np.int32) * (widths > 0)
    angle = np.rint(frames[:, 3] * (64 / math.pi) % 128).astype(np.int32) & 127
    packed: Ints = x | y << 9 | scale << 18 | angle << 24
    return packed


def unpack_frames(
    packed: Array, image_width: Array, image_height: Array
) -> tuple[Floats, Floats, Floats, Floats]:
    """Return x and y relative to the image center, the patch width, and the angle.

    All lengths, including `image_width` and `image_height`, are in units of the image diagonal.
    """
    position_table = (np.arange(512, dtype=np.float32) - 255.5) / 512
    width_table = np.exp2(-np.arange(64, dtype=np.float32) / 6) * (np.arange(64) > 0)
    x = position_table.take(packed & 511) * image_width
    y = position_table.take(packed >> 9 & 511) * image_height
    angles = (packed >> 24).astype(np.float32) * np.float32(math.pi / 64)
    return x, y, width_table.take(packed >> 18 & 63), angles
