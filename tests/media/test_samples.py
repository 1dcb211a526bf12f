"""Every sample type and range decodes to the 8-bit image that it was made from."""

import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from ntnindex.errors import ImageError
from ntnindex.media.images import decode_image
from tests.conftest import make_scene

GRAY = np.asarray(make_scene(1))
RGB = np.dstack([make_scene(seed) for seed in range(3)])
SAMPLE_RANGES = [
    ("u2", 0, 255),
    ("u2", 0, 1023),
    ("u2", 0, 4095),
    (">u2", 0, 16383),
    ("u2", 0, 65535),
    ("u2", 30000, 30510),
    ("i1", -128, 127),
    ("i2", -1000, 3000),
    ("u4", 0, 2**32 - 1),
    ("u4", 2**31 - 500, 2**31 + 500),
    ("i4", -(2**31), 2**31 - 1),
    ("u8", 0, 2**40),
    ("f2", 0, 1),
    ("f4", -1, 1),
    ("f4", 0, 1e-6),
    ("f4", 0, 1e30),
    ("f8", 1e9, 1e9 + 1),
]


def scale_samples(pixels, dtype, low, high):
    values = low + pixels / 255 * (high - low)
    return (values if "f" in dtype else np.rint(values)).astype(dtype)


def encode_tiff(samples, **options):
    options.setdefault("photometric", "rgb" if samples.ndim == 3 else "minisblack")
    tifffile.imwrite(buffer := io.BytesIO(), samples, **options)
    return buffer.getvalue()


def assert_decodes_to(source, expected, tolerance=1):
    decoded = decode_image(source, color=expected.ndim == 3)
    np.testing.assert_allclose(np.float32(decoded.image), expected, atol=tolerance)


@pytest.mark.parametrize("pixels", [GRAY, RGB], ids=["gray", "rgb"])
@pytest.mark.parametrize("sample_range", SAMPLE_RANGES, ids=str)
def test_decode_image_scales_array_and_tiff_samples(pixels, sample_range):
    samples = scale_samples(pixels, *sample_range)
    assert_decodes_to(samples, pixels)
    assert_decodes_to(encode_tiff(samples), pixels)
    assert_decodes_to(encode_tiff(samples, compression="lzw", byteorder=">"), pixels)


@pytest.mark.parametrize("pixels", [GRAY, RGB], ids=["gray", "rgb"])
@pytest.mark.parametrize("low, high", [(0, 1023), (0, 65535), (30000, 30510)])
def test_decode_image_keeps_low_bits_of_png_jpeg2000_and_ppm(pixels, low, high):
    samples = scale_samples(pixels, "u2", low, high)
    assert_decodes_to(imagecodecs.png_encode(samples), pixels)
    assert_decodes_to(imagecodecs.jpeg2k_encode(samples, reversible=True), pixels)
    binary_magic, text_magic = (b"P6", b"P3") if pixels.ndim == 3 else (b"P5", b"P2")
    header = b"\n# 1 comment\n160 120\n65535\n"
    assert_decodes_to(binary_magic + header + samples.astype(">u2").tobytes(), pixels)
    assert_decodes_to(text_magic + header + " ".join(map(str, samples.flat)).encode(), pixels)


def test_decode_image_reads_12_bit_jpeg():
    samples = scale_samples(GRAY, "u2", 0, 4095)
    assert_decodes_to(imagecodecs.jpeg8_encode(samples, level=100, bitspersample=12), GRAY)


@pytest.mark.parametrize("encode", [encode_tiff, imagecodecs.png_encode, imagecodecs.jpeg2k_encode])
def test_decode_image_rejects_truncated_16_bit_file(encode):
    encoded = encode(scale_samples(RGB, "u2", 0, 65535))
    with pytest.raises(ImageError):
        decode_image(encoded[: len(encoded) // 2])


@pytest.mark.parametrize("sample_range", [("u1", 0, 255), ("u2", 0, 4095), ("f4", 0, 1)], ids=str)
def test_decode_image_inverts_white_is_zero(sample_range):
    encoded = encode_tiff(scale_samples(255 - GRAY, *sample_range), photometric="miniswhite")
    assert_decodes_to(encoded, GRAY)
    assert_decodes_to(Image.open(io.BytesIO(encoded)), GRAY)


def test_decode_image_reads_pil_images_of_wide_modes():
    for mode in ("I", "F", "I;16"):
        assert_decodes_to(make_scene(1).convert(mode), GRAY, tolerance=0)
    encoded = encode_tiff(scale_samples(GRAY, "u4", 0, 2**32 - 1))
    assert_decodes_to(Image.open(io.BytesIO(encoded)), GRAY)


def test_decode_image_applies_layout_and_orientation_of_16_bit_tiff():
    samples = scale_samples(RGB, "u2", 0, 4095)
    assert_decodes_to(encode_tiff(np.moveaxis(samples, 2, 0), planarconfig="separate"), RGB)
    assert_decodes_to(encode_tiff(samples, tile=(32, 32)), RGB)
    assert_decodes_to(encode_tiff(np.rot90(samples), extratags=[(274, "H", 1, 6)]), RGB)


@pytest.mark.parametrize("alpha_type", ["unassalpha", "assocalpha"])
def test_decode_image_scales_alpha_separately(alpha_type):
    alpha = np.where(np.arange(160) < 150, 65535, 0) * np.ones((120, 1), int)
    samples = np.dstack([scale_samples(RGB, "u2", 0, 1023) * (alpha > 0)[..., None], alpha])
    expected = np.where(alpha[..., None], RGB, 255)
    assert_decodes_to(encode_tiff(np.uint16(samples), extrasamples=[alpha_type]), expected)


@pytest.mark.parametrize("outlier, row_count", [(65535, 1), (-9999, 30), (np.nan, 30)])
def test_decode_image_keeps_contrast_despite_outliers(outlier, row_count):
    samples = scale_samples(GRAY, "f4", 1500, 1900)
    samples[:row_count] = outlier
    decoded = decode_image(encode_tiff(samples)).gray
    np.testing.assert_allclose(np.float32(decoded[row_count:]), GRAY[row_count:], atol=2)


@pytest.mark.parametrize("value, expected", [(0.0, 0), (True, 255), (128, 128), (4095.0, 255)])
def test_decode_image_reads_constant_array(value, expected):
    assert (decode_image(np.full((9, 9), value)).gray == expected).all()
