"""Decoding of an image to upright, opaque 8-bit pixels, cropped and downscaled."""

import io
import math
import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np
from PIL import ExifTags, Image

from ntnindex import _checks
from ntnindex._checks import Array, Bytes
from ntnindex.errors import Error, ImageError, InputError
from ntnindex.media import documents, pdf, raw, tiff_pages
from ntnindex.media.documents import Page
from ntnindex.media.formats import open_image_file
from ntnindex.media.high_depth import quantize_pillow_image
from ntnindex.media.pixel_limit import check_pixel_count, replace_pillow_limit
from ntnindex.media.repair import repair_image_file
from ntnindex.media.samples import quantize_samples
from ntnindex.media.transparency import composite_on_background

Box: TypeAlias = tuple[float, float, float, float]

SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".tif", ".tiff", ".webp"),
    *(".avif", ".heic", ".heif", ".hif", ".bmp", ".gif", ".ppm", ".pgm", ".pbm", ".pnm"),
    *(".jp2", ".j2k", ".jpf", ".jpx", *documents.SUFFIXES, *raw.SUFFIXES),
}
_DRAFT_FORMATS = ("JPEG", "MPO")  # these can decode at a reduced scale
_MIN_DRAFT_PIXELS = 4_000_000  # a smaller JPEG decodes to the same pixels as its lossless copy
# A more elongated image keeps a short side of this many pixels, or its content would be lost.
_STRIP_ASPECT_RATIO, _MIN_STRIP_SIDE = 16, 96
_TRANSPOSES = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_AXIS_SWAPS = {_TRANSPOSES[orientation] for orientation in (5, 6, 7, 8)}


@dataclass(frozen=True)
class DecodedImage:
    """The region `box` of an upright image of `size` (width, height), possibly downscaled."""

    image: Image.Image
    box: Box
    size: tuple[int, int]

    @cached_property
    def gray(self) -> Bytes:
        """The (height, width) luma of `image`."""
        return np.asarray(self.image.convert("L"))


EncodedImage: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | Page
ImageLike: TypeAlias = EncodedImage | Image.Image | Array | DecodedImage


def decode_image(
    source: ImageLike,
    pixels: int | None = None,
    box: Sequence[float] | None = None,
    color: bool = False,
) -> DecodedImage:
    """Decode `source` to an upright, opaque 8-bit image.

    Parameters
    ----------
    source
        A path, encoded bytes, a binary file object, a PIL image, or an array of shape (H, W) or
        (H, W, C) with C from 1 to 4. A file object is read from its current position and stays
        open. A document gives its first page, unless it is given as a `Page`. A `DecodedImage`
        is returned unchanged.
    pixels
        The minimum area of the result. A larger image is downscaled by an integer factor.
    box
        The region (left, top, right, bottom) to decode, in pixels of the upright image.
    color
        Whether the result has mode RGB instead of L.

    Raises
    ------
    ImageError
        If `source` is unreadable or exceeds the pixel limit.
    InputError
        If `box` is invalid.
    """
    if isinstance(source, DecodedImage):
        return source
    mode = "RGB" if color else "L"
    with _translate_errors(source), replace_pillow_limit():
        if isinstance(source, Image.Image):
            return _extract_region(source, pixels, box, mode, can_draft=False)
        if not _is_encoded(source):
            return _extract_region(_convert_array(source), pixels, box, mode, can_draft=False)
        with _open_binary_file(source.path if isinstance(source, Page) else source) as file:
            if documents.is_pdf(file):
                page_number = source.number if isinstance(source, Page) else 1
                return _decode_pdf_page(file, page_number, pixels, box, mode)
            if isinstance(source, Page):
                with tiff_pages.open_page(*source) as page_file:
                    return _decode_file(page_file, pixels, box, mode)
            if (
                isinstance(source, str | os.PathLike)
                and Path(source).suffix.lower() in raw.SUFFIXES
            ):
                preview = raw.open_raw_preview(Path(source))
                return _extract_region(preview, pixels, box, mode, can_draft=True)
            return _decode_file(file, pixels, box, mode)


def count_pages(source: Path | bytes) -> int:
    """Return the number of pages of a PDF or TIFF, or else 1. Raise `ImageError` if unreadable."""
    with _translate_errors(source), _open_binary_file(source) as file:
        return documents.count_file_pages(file)


@contextmanager
def _translate_errors(source: object) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Exception as error:  # decoders raise many exception types on damaged files
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise ImageError(f"cannot read {_get_source_name(source)}: {reason}") from error


def validate_box(box: Sequence[float], width: int, height: int) -> Box:
    """Return `box` clipped to an image of `width` × `height`, or raise `InputError`."""
    values = _checks.validate_array(box, "the box")
    if values.shape != (4,):
        raise InputError(f"a box must be four numbers, X1,Y1,X2,Y2; got {box!r}")
    left, top, right, bottom = map(float, values)
    description = f"the box {left:g},{top:g},{right:g},{bottom:g}"
    if right <= left or bottom <= top:
        raise InputError(f"{description} has no area: give X1,Y1,X2,Y2 with X1 < X2 and Y1 < Y2")
    if right <= 0 or bottom <= 0 or left >= width or top >= height:
        raise InputError(
            f"{description} lies outside the image: give pixels within {width}×{height}"
        )
    return max(left, 0), max(top, 0), min(right, width), min(bottom, height)


def _is_encoded(source: object) -> bool:
    is_path_or_buffer = isinstance(
        source, str | os.PathLike | Page | bytes | bytearray | memoryview
    )
    return is_path_or_buffer or hasattr(source, "read")


def _get_source_name(source: object) -> str:
    if isinstance(source, Page):
        return str(source)
    name = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    return os.fspath(name) if isinstance(name, str | os.PathLike) else "the image"


def _open_binary_file(source: Any) -> IO[bytes]:
    """Return a new seekable file with the encoded bytes of `source`."""
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        if path.exists() and not path.is_file():  # opening a FIFO would block
            raise OSError("it is a directory" if path.is_dir() else "it is not a regular file")
        return path.open("rb")
    if hasattr(source, "read"):
        if isinstance(source, io.TextIOBase) or isinstance(source.read(0), str):
            raise OSError('the file object is in text mode; open it with mode "rb"')
        source = source.read()
    return io.BytesIO(bytes(source))


def _convert_array(source: object) -> Image.Image:
    array = np.asarray(source)
    if not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)) or not array.size:
        received = f"shape {array.shape}" if array.ndim else type(source).__name__
        raise ImageError(
            "an image must be a path, encoded bytes, a binary file, a PIL image, or an array of "
            f"shape (H, W) or (H, W, C) with C from 1 to 4; got {received}"
        )
    if array.dtype.kind not in "buif":
        raise ImageError(f"an image array must hold real numbers, got {array.dtype} values")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise ImageError("found NaN or infinity in the image array; replace those values")
    return quantize_samples(array)


def _decode_file(
    file: IO[bytes], pixels: int | None, box: Sequence[float] | None, mode: str
) -> DecodedImage:
    try:
        return _extract_region(open_image_file(file), pixels, box, mode, can_draft=True)
    except Error:
        raise
    except (OSError, SyntaxError, ValueError) as error:
        if (data := repair_image_file(file, error)) is None:
            raise
        with suppress(OSError):  # the repair did not help, so the first error names the cause
            repaired = open_image_file(io.BytesIO(data))
            return _extract_region(repaired, pixels, box, mode, can_draft=True)
        raise


def _resolve_box(box: Sequence[float] | None, width: int, height: int) -> Box:
    return (0, 0, width, height) if box is None else validate_box(box, width, height)


def _choose_reduction(box: Box, pixels: int | None) -> int:
    """Keeping twice the requested area leaves the last, antialiased resampling to the caller."""
    short_side, long_side = sorted((box[2] - box[0], box[3] - box[1]))
    reduction = int(math.sqrt(short_side * long_side / (2 * pixels))) if pixels else 1
    if long_side > _STRIP_ASPECT_RATIO * short_side:
        reduction = min(reduction, int(short_side // _MIN_STRIP_SIDE))
    return reduction


def _decode_pdf_page(
    file: IO[bytes], page_number: int, pixels: int | None, box: Sequence[float] | None, mode: str
) -> DecodedImage:
    image, size = pdf.render_page(
        file, page_number, lambda *size: _choose_reduction(_resolve_box(box, *size), pixels)
    )
    scales = np.tile(np.divide(size, image.size), 2)
    region = _extract_region(image, None, (_resolve_box(box, *size) / scales).tolist(), mode, False)
    left, top, right, bottom = np.multiply(region.box, scales).tolist()
    return DecodedImage(region.image, (left, top, right, bottom), size)


def _extract_region(
    image: Image.Image, pixels: int | None, box: Sequence[float] | None, mode: str, can_draft: bool
) -> DecodedImage:
    """Orient, crop and downscale `image`. `can_draft` allows modifying it in place."""
    if not image.width * image.height:
        raise OSError("it has no pixels")
    check_pixel_count(image.size)
    if image.format not in _DRAFT_FORMATS:
        image.load()  # TIFF applies its orientation on load; PNG may store EXIF after the pixels
        can_draft = False
    transpose = None
    with suppress(SyntaxError, ValueError, OSError, struct.error):  # viewers ignore invalid EXIF
        transpose = _TRANSPOSES.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    width, height = image.size[::-1] if transpose in _AXIS_SWAPS else image.size
    left, top, right, bottom = _resolve_box(box, width, height)
    reduction, draft_scale = _choose_reduction((left, top, right, bottom), pixels), 1.0
    if can_draft and reduction > 1 and width * height > _MIN_DRAFT_PIXELS:
        stored_width = image.width
        draft_size = (max(image.width // reduction, 1), max(image.height // reduction, 1))
        if draft := image.draft(mode, draft_size):
            draft_scale = stored_width / draft[1][2]
    image = _convert_mode(image, mode)
    if transpose is not None:
        image = image.transpose(transpose)
    x0, y0 = (math.floor(edge / draft_scale) for edge in (left, top))
    x1, y1 = (math.ceil(edge / draft_scale) for edge in (right, bottom))
    image = image.reduce(max(int(reduction // draft_scale), 1), (x0, y0, x1, y1))
    decoded_box = (
        x0 * draft_scale,
        y0 * draft_scale,
        min(x1 * draft_scale, width),
        min(y1 * draft_scale, height),
    )
    return DecodedImage(image, decoded_box, (width, height))


def _convert_mode(image: Image.Image, mode: str) -> Image.Image:
    if image.mode == "F" or image.mode.startswith("I"):  # `convert` would clip these to 0..255
        image = quantize_pillow_image(image)
    if image.has_transparency_data:
        image = composite_on_background(image)
    elif image.mode == "LAB":
        image = image.convert("RGB")
    return image.convert(mode)
