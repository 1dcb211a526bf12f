"""Decoders for the sample formats that Pillow rejects or truncates to their 8 high bits.

tifffile and imagecodecs are imported on first use, so that 8-bit images do not pay for them.
"""

import math
import re
import struct
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image

from ntnindex._checks import Array
from ntnindex.media.pixel_limit import MAX_PIXELS, check_pixel_count
from ntnindex.media.repair import JPEG2000_CODESTREAM_SIGNATURE, strip_png_metadata
from ntnindex.media.samples import quantize_samples

_TAGS = ExifTags.Base
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2  # TIFF PhotometricInterpretation
_UNSIGNED = 1  # TIFF SampleFormat
_PREMULTIPLIED_ALPHA, _STRAIGHT_ALPHA = 1, 2  # TIFF ExtraSamples
_HEADER_BYTES = 1 << 16
_PPM_HEADER = re.compile(rb"P([36])(?:(?:\s|#[^\r\n]*+)++(\d++)){3}\s")


def decode_high_depth(image: Image.Image, file: IO[bytes]) -> Image.Image | None:
    """Decode `file`, whose header Pillow parsed as `image`; None if Pillow loses no precision."""
    if image.format == "TIFF":
        return decode_tiff(file) if _is_high_depth_tiff(image) else None
    if image.format not in _SAMPLE_DECODERS:
        return None
    file.seek(0)
    samples = _SAMPLE_DECODERS[image.format](image, file)
    if samples is None:
        return None
    # For a PNG, `getexif` decodes the image, because EXIF may follow the pixel data.
    return _set_orientation(quantize_samples(samples), image.getexif().get(_TAGS.Orientation, 1))


def quantize_pillow_image(image: Image.Image) -> Image.Image:
    """Convert an image of mode I, I;16 or F to mode L or LA."""
    samples = np.asarray(image)
    tags = getattr(image, "tag_v2", {})
    if tags and samples.dtype == np.int32 and tags.get(_TAGS.SampleFormat, (1,))[0] == _UNSIGNED:
        samples = samples.view(np.uint32)
    result = quantize_samples(samples, tags.get(_TAGS.PhotometricInterpretation) == _WHITE_IS_ZERO)
    if "transparency" in image.info:
        result.putalpha(Image.fromarray(samples != image.info["transparency"]))
    return result


def decode_tiff(file: IO[bytes]) -> Image.Image:
    """Decode the first page of a grayscale or RGB TIFF with any sample format."""
    import tifffile

    file.seek(0)
    with tifffile.TiffFile(file, name="image") as tiff:
        page = tiff.pages.first
        check_pixel_count((page.imagewidth, page.imagelength))
        check_pixel_count((page.tilewidth, page.tilelength))
        if page.photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB):
            raise OSError(f"TIFF PhotometricInterpretation={page.photometric} is not supported")
        if page.size > 4 * MAX_PIXELS:
            raise OSError(f"it has {page.size:,} samples; the limit is {4 * MAX_PIXELS:,}")
        if len(page.dataoffsets) < math.prod(page.chunked):  # tifffile would fill them with zeros
            raise OSError("some of its strips or tiles are missing")
        # The axes are (separate samples, depth, height, width, interleaved samples).
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        samples = planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, -1)
        alpha_type = next(iter(page.extrasamples), None)
        has_alpha = alpha_type in (_PREMULTIPLIED_ALPHA, _STRAIGHT_ALPHA)
        channel_count = (3 if page.photometric == _RGB else 1) + has_alpha
        if samples.dtype.kind not in "buif":
            raise OSError(f"expected real TIFF samples, got {samples.dtype}")
        image = quantize_samples(samples[..., :channel_count], page.photometric == _WHITE_IS_ZERO)
        if alpha_type == _PREMULTIPLIED_ALPHA:
            image = Image.frombytes(image.mode[:-1] + "a", image.size, image.tobytes())
        return _set_orientation(image, page.tags.valueof(_TAGS.Orientation, 1))


def decode_jpeg(file: IO[bytes]) -> Image.Image:
    """Decode a JPEG with 12-bit samples, or a lossless one with up to 16 bits."""
    import imagecodecs

    file.seek(0)
    data, offset, exif = file.read(), 2, Image.Exif()
    while data[offset + 1] not in (0xC1, 0xC2, 0xC3):  # start of frame
        end = offset + 2 + int.from_bytes(data[offset + 2 : offset + 4])
        if data.startswith(b"Exif\0\0", offset + 4):
            exif.load(data[offset + 4 : end])
        offset = end
    height, width = struct.unpack_from(">HH", data, offset + 5)
    check_pixel_count((width, height))
    if data.find(b"\xff\xd9", offset) < 0:  # libjpeg would fill the missing rows with gray
        raise OSError("the JPEG data is truncated")
    image = quantize_samples(imagecodecs.jpeg8_decode(data))
    return _set_orientation(image, exif.get(_TAGS.Orientation, 1))


def _set_orientation(image: Image.Image, orientation: int) -> Image.Image:
    image.getexif()[_TAGS.Orientation] = orientation
    return image


def _is_high_depth_tiff(image: Any) -> bool:
    tags = image.tag_v2
    return tags.get(_TAGS.PhotometricInterpretation) in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB) and (
        max(tags.get(_TAGS.BitsPerSample, (1,))) > 8
        or tags.get(_TAGS.SampleFormat, (_UNSIGNED,))[0] != _UNSIGNED
    )


def _decode_png_samples(image: Image.Image, file: IO[bytes]) -> Array | None:
    header = file.read(26)
    bit_depth, color_type = header[24:]
    if bit_depth <= 8 or color_type == 0:  # Pillow keeps all 16 bits of plain grayscale
        return None
    import imagecodecs

    image.load()  # reports damaged data; libpng would also print to stderr
    file.seek(0)
    return imagecodecs.png_decode(strip_png_metadata(file.read()))


def _decode_jpeg2000_samples(image: Image.Image, file: IO[bytes]) -> Array | None:
    data = file.read()
    # Ssiz, at offset 42 of the codestream, is the bit depth minus 1, with the sign in bit 7.
    bit_depth = (data[data.index(JPEG2000_CODESTREAM_SIGNATURE) + 42] & 0x7F) + 1
    if bit_depth <= 8 or image.mode == "CMYK":
        return None
    import imagecodecs

    return imagecodecs.jpeg2k_decode(data, planar=False)


def _decode_ppm_samples(image: Image.Image, file: IO[bytes]) -> Array | None:
    header = _PPM_HEADER.match(file.read(_HEADER_BYTES))
    if not header or int(header[2]) <= 255:
        return None
    file.seek(header.end())
    sample_count = image.height * image.width * 3
    samples: Array
    if header[1] == b"6":
        samples = np.frombuffer(file.read(2 * sample_count), ">u2")
    else:
        samples = np.array(re.sub(rb"#[^\r\n]*", b"", file.read()).split()[:sample_count], int)
    if len(samples) < sample_count:
        raise OSError(f"it is truncated: expected {sample_count:,} samples, got {len(samples):,}")
    return samples.reshape(image.height, image.width, 3)


def _decode_avif_samples(image: Image.Image, file: IO[bytes]) -> Array | None:
    # Pillow passes its process-wide limit to the AV1 decoder, where it cannot be replaced.
    if Image.MAX_IMAGE_PIXELS is None or image.width * image.height <= Image.MAX_IMAGE_PIXELS // 2:
        return None
    import imagecodecs

    return imagecodecs.avif_decode(file.read(), index=0)


_SAMPLE_DECODERS = {
    "PNG": _decode_png_samples,
    "JPEG2000": _decode_jpeg2000_samples,
    "PPM": _decode_ppm_samples,
    "AVIF": _decode_avif_samples,
}
