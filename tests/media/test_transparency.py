import numpy as np
import pytest
from PIL import Image

from ntnindex.media.images import decode_image
from tests.conftest import make_scene

MASK = np.asarray(make_scene(1)) > 128


def create_artwork(gray_level, mode):
    gray, alpha = np.full(MASK.shape, gray_level, np.uint8), np.uint8(MASK) * 255
    if mode == "P":
        image = Image.fromarray(np.uint8(MASK))
        image.putpalette([gray_level] * 6)
        image.info["transparency"] = 0
    elif mode in ("L", "RGB", "I;16"):
        scale = 257 if mode == "I;16" else 1
        samples = np.where(MASK, gray_level, 100) * scale
        image = Image.fromarray(np.uint16(samples) if scale > 1 else np.uint8(samples))
        image = image.convert(mode)
        image.info["transparency"] = (100, 100, 100) if mode == "RGB" else 100 * scale
    else:
        channels = [gray] * (len(mode) - 1)
        image = Image.fromarray(np.dstack([*channels, alpha])).convert(mode)
    return image


@pytest.mark.parametrize("mode", ["RGBA", "RGBa", "LA", "La", "P", "L", "RGB", "I;16"])
@pytest.mark.parametrize("gray_level, background", [(255, 0), (220, 0), (0, 255)])
def test_decode_image_selects_contrasting_background(mode, gray_level, background):
    decoded = decode_image(create_artwork(gray_level, mode))
    np.testing.assert_array_equal(decoded.gray, np.where(MASK, gray_level, background))


def test_decode_image_keeps_white_and_black_artwork_visible():
    gray = np.where(np.arange(160) < 80, 255, 0) * np.ones((120, 1))
    decoded = decode_image(np.uint8(np.dstack([gray, MASK * 255])))
    np.testing.assert_array_equal(decoded.gray, np.where(MASK, gray, 128))


def test_decode_image_composites_photo_with_white_border_on_white():
    gray, alpha = np.full((140, 180), 255), np.zeros((140, 180))
    gray[10:-10, 10:-10], alpha[5:-5, 5:-5] = make_scene(1), 255
    np.testing.assert_array_equal(decode_image(np.uint8(np.dstack([gray, alpha]))).gray, gray)


def test_decode_image_ignores_alpha_channel_of_zeros():
    image = make_scene(1)
    image.putalpha(0)
    np.testing.assert_array_equal(decode_image(image).gray, make_scene(1))
