"""Sources, formats, orientation, size limits and repair."""

import io
import os
import struct
import threading
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps, PngImagePlugin

import ntnindex as ntn
from ntnindex.errors import ImageError, InputError
from ntnindex.media.images import decode_image
from ntnindex.media.pixel_limit import replace_pillow_limit
from tests.conftest import SAMPLES, make_scene

PHOTO = Image.open(SAMPLES / "coffee.png")


def encode_image(image, image_format, **options):
    image.save(buffer := io.BytesIO(), image_format, **options)
    return buffer.getvalue()


def render_reference(path):
    image = ImageOps.exif_transpose(Image.open(path))
    if image.mode.startswith("I"):
        values = np.asarray(image, float)
        white = {"i_trns.png": 255, "16bit.cropped.tif": 1023}.get(path.name, 65535)
        gray = np.rint(values * 255 / white)
        image = Image.fromarray(
            np.uint8(np.where(values == image.info.get("transparency"), 255, gray))
        )
        return image.convert("RGB")
    background = Image.new("RGBA", image.size, "white")
    background.alpha_composite(image.convert("RGBA"))
    return background.convert("RGB")


def test_search_of_each_format_equals_search_of_lossless_copy(data, tmp_path):
    paths = [path for path in sorted((data / "formats").glob("[ie]*/*")) if path.suffix]
    collection = ntn.Collection.build(paths, tmp_path / "index")
    assert len(collection) == len(paths) > 30
    for path in paths:
        assert collection.search(path, k=3) == collection.search(render_reference(path), k=3), path


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif", "heic"])
@pytest.mark.parametrize("orientation", [2, 3, 6, 7, 8])
def test_decode_image_applies_exif_orientation(tmp_path, suffix, orientation):
    pytest.importorskip("pillow_heif").register_heif_opener()
    upright, exif = PHOTO.resize((120, 80)), Image.Exif()
    stored = upright.copy()
    stored.getexif()[274] = {6: 8, 8: 6}.get(orientation, orientation)  # the inverse transform
    exif[274] = orientation
    ImageOps.exif_transpose(stored).save(tmp_path / f"x.{suffix}", exif=exif.tobytes(), quality=95)
    decoded = decode_image(tmp_path / f"x.{suffix}", box=(10, 20, 70, 60))
    assert decoded.size == (120, 80)
    assert np.abs(decoded.gray - np.float32(upright.convert("L"))[20:60, 10:70]).mean() < 3


@pytest.mark.parametrize("size", [(11000, 9200), (30000, 700)])
def test_search_returns_original_coordinates_of_large_image(tmp_path, size):
    width = 480 * size[0] // size[1]
    query = (
        make_scene(1, (width, 480))
        .resize((width // 4, 120))
        .resize((width, 480), Image.Resampling.BICUBIC)
    )
    query.resize(size, Image.Resampling.NEAREST).save(tmp_path / "large.jpg", quality=60)
    collection = ntn.Collection.build(tmp_path / "large.jpg", tmp_path / "index")
    (hit,) = collection.search(query)
    assert hit.verified
    np.testing.assert_allclose(hit.polygon[2], size, atol=0.02 * max(size))


@pytest.mark.parametrize("size", [(60000, 1), (1, 60000), (2000, 3), (60000, 200)])
def test_decode_image_keeps_short_side_of_thin_image(size):
    decoded = decode_image(encode_image(Image.new("L", size, 90), "JPEG"), pixels=100)
    assert decoded.size == size
    assert min(decoded.gray.shape) >= min(*size, 96) and (decoded.gray == 90).all()


def test_decode_image_ignores_invalid_exif():
    encoded = encode_image(PHOTO, "PNG", exif=b"Exif\0\0not a TIFF header")
    assert decode_image(encoded).size == PHOTO.size


def test_decode_image_rejects_size_above_limit_from_header():
    encoded = bytearray(encode_image(Image.new("L", (1, 1)), "PNG"))
    encoded[16:24] = struct.pack(">II", 60000, 60000)
    encoded[29:33] = struct.pack(">I", zlib.crc32(encoded[12:29]))
    with pytest.raises(ImageError, match="3,600 megapixels"):
        decode_image(encoded)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "image_format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "BMP", "GIF", "PPM", "JPEG2000"]
)
def test_decode_image_is_independent_of_pillow_limit(monkeypatch, image_format):
    encoded = encode_image(PHOTO.resize((150, 100)), image_format)
    expected = decode_image(encoded).gray
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    np.testing.assert_allclose(decode_image(encoded).gray, np.float32(expected), atol=2)
    with pytest.raises(Image.DecompressionBombError):
        Image.open(io.BytesIO(encoded))


def test_replace_pillow_limit_does_not_affect_other_threads(monkeypatch):
    encoded = encode_image(PHOTO, "JPEG")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    is_replaced, is_checked = threading.Event(), threading.Event()

    def hold_replaced_limit():
        with replace_pillow_limit():
            is_replaced.set()
            is_checked.wait(60)

    threading.Thread(target=hold_replaced_limit, daemon=True).start()
    assert is_replaced.wait(60)
    with pytest.raises(Image.DecompressionBombError):
        Image.open(io.BytesIO(encoded))
    is_checked.set()


def test_decode_image_reads_arrays_and_does_not_modify_pil_images():
    rgb, expected = np.asarray(PHOTO), decode_image(SAMPLES / "coffee.png").gray
    for image in (PHOTO, rgb, rgb / 255, np.float32(rgb), np.uint16(rgb) * 257, rgb.astype(int)):
        np.testing.assert_array_equal(decode_image(image).gray, expected)
    jpeg = Image.open(SAMPLES / "retina.jpg")
    decode_image(jpeg, pixels=2000)
    assert (jpeg.mode, jpeg.size) == ("RGB", (1411, 1411))


def test_decode_image_drafts_buffers_files_and_mpo_like_jpeg_path(tmp_path):
    large = PHOTO.resize((2700, 1800))
    encoded = encode_image(large, "JPEG")
    (tmp_path / "x.jpg").write_bytes(encoded)
    expected = decode_image(tmp_path / "x.jpg", 20000)
    assert expected.image != decode_image(Image.open(tmp_path / "x.jpg"), 20000).image
    file = io.BytesIO(b"prefix" + encoded)
    file.seek(6)
    mpo = encode_image(large, "MPO", save_all=True, append_images=[PHOTO])
    for source in (encoded, bytearray(encoded), memoryview(encoded), file, mpo):
        decoded = decode_image(source, 20000)
        assert decoded.box == expected.box
        np.testing.assert_array_equal(decoded.gray, expected.gray)
    assert not file.closed


def test_decode_image_reads_pipe():
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(write_descriptor, "wb") as pipe:
        pipe.write(encode_image(make_scene(1, (30, 24)), "PNG"))
    with os.fdopen(read_descriptor, "rb") as pipe:
        np.testing.assert_array_equal(decode_image(pipe).gray, make_scene(1, (30, 24)))


@pytest.mark.parametrize("major_brand", [b"heic", b"mif1"])
def test_decode_image_detects_heif_by_content(tmp_path, major_brand):
    pytest.importorskip("pillow_heif").from_pillow(make_scene(1)).save(buffer := io.BytesIO())
    (tmp_path / "x.jpg").write_bytes(buffer.getvalue()[:8] + major_brand + buffer.getvalue()[12:])
    assert np.abs(decode_image(tmp_path / "x.jpg").gray - np.float32(make_scene(1))).mean() < 5


@pytest.mark.parametrize(
    "options", [{}, {"progressive": True}, {"restart_marker_rows": 1}, {"subsampling": 0}]
)
def test_decode_image_distinguishes_missing_end_marker_from_truncation(options):
    encoded = encode_image(PHOTO.resize((96, 64)), "JPEG", quality=90, **options)
    expected = decode_image(encoded).gray
    for source in (encoded[:-2], encoded[:-1], encoded[:-2] + bytes(100)):
        np.testing.assert_array_equal(decode_image(source).gray, expected)
    marker_offsets = [offset for offset in range(len(encoded) - 20) if encoded[offset] == 0xFF]
    for length in [*marker_offsets, *range(700, len(encoded) - 20, 97)]:
        for padding in (b"", bytes(len(encoded) - length)):
            with pytest.raises(ImageError):
                decode_image(encoded[:length] + padding)


@pytest.mark.parametrize("image_format, marker_length", [("PNG", 12), ("GIF", 1), ("JPEG2000", 2)])
def test_decode_image_accepts_missing_end_marker(image_format, marker_length):
    encoded = encode_image(make_scene(1), image_format)
    np.testing.assert_array_equal(decode_image(encoded[:-marker_length]).gray, make_scene(1))
    with pytest.raises(ImageError):
        decode_image(encoded[: len(encoded) // 2])


@pytest.mark.parametrize("chunk", ["xmp", "text", "icc_profile", "invalid_checksum"])
def test_decode_image_skips_png_metadata_that_pillow_rejects(chunk):
    metadata, filler, exif = PngImagePlugin.PngInfo(), " " * 3_000_000, Image.Exif()
    if chunk == "xmp":
        metadata.add_itxt("XML:com.adobe.xmp", filler + 'tiff:Orientation="3"', zip=True)
    else:
        exif[274] = 3
        metadata.add_text("comment", filler if chunk == "text" else "value", zip=chunk == "text")
    icc_profile = filler.encode() if chunk == "icc_profile" else None
    encoded = encode_image(
        make_scene(1), "PNG", pnginfo=metadata, icc_profile=icc_profile, exif=exif
    )
    if chunk == "invalid_checksum":
        encoded = encoded.replace(b"value", b"other")
    np.testing.assert_array_equal(decode_image(encoded).gray, make_scene(1).rotate(180))


@pytest.mark.parametrize("image_format", ["JPEG", "WEBP", "TIFF"])
def test_decode_image_accepts_large_icc_profile(image_format):
    encoded = encode_image(make_scene(1), image_format, icc_profile=bytes(8_000_000))
    expected = decode_image(encode_image(make_scene(1), image_format)).gray
    np.testing.assert_array_equal(decode_image(encoded).gray, expected)


@pytest.mark.parametrize(
    "image, box, message",
    [
        (np.zeros((3, 50, 50)), None, r"got shape \(3, 50, 50\)"),
        (np.full((9, 9), np.nan), None, "NaN"),
        (np.zeros((9, 9), complex), None, "real numbers, got complex128"),
        (None, None, "got NoneType"),
        (b"", None, "is empty"),
        (io.StringIO("text"), None, "text mode"),
        (SAMPLES, None, "is a directory"),
        ("missing.jpg", None, "missing.jpg: No such file"),
        (PHOTO, (50, 50, 50, 90), "has no area"),
        (PHOTO, (700, 0, 800, 90), "outside the image: give pixels within 600×400"),
        (PHOTO, (1, 2, 3), "four numbers"),
    ],
)
def test_decode_image_names_cause_of_invalid_input(image, box, message):
    with pytest.raises(InputError, match=message):
        decode_image(image, box=box)
