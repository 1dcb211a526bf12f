"""Detection of an image file's format from its content, and selection of the decoder."""

from typing import IO

from PIL import Image

from ntnindex._extras import import_extra
from ntnindex.media import high_depth, tiff_pages
from ntnindex.media.pixel_limit import check_pixel_count
from ntnindex.media.repair import JPEG_SIGNATURE, check_jpeg_tail

# Not all of Pillow's formats: it would pass a PostScript file with an image suffix to Ghostscript.
_PILLOW_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "AVIF", "BMP", "GIF", "PPM", "JPEG2000")
_HEIF_BRANDS = {
    *(b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"hevm", b"hevs", b"mif1", b"msf1"),
}
_AVIF_BRANDS = {b"avif", b"avis"}
_PREFIX_BYTES = 64


def open_image_file(file: IO[bytes]) -> Image.Image:
    """Open a seekable `file` from offset 0. An 8-bit JPEG stays undecoded, so `draft` applies."""
    file.seek(0)
    prefix = file.read(_PREFIX_BYTES)
    file.seek(0)
    try:
        image = _parse_header(file, prefix)
    except SyntaxError as error:  # Pillow's error for a header that it does not support
        if prefix.startswith(tiff_pages.SIGNATURES):
            return high_depth.decode_tiff(file)
        if prefix.startswith(JPEG_SIGNATURE) and "-bit layers" in str(error):
            return high_depth.decode_jpeg(file)
        raise OSError(f"its header is damaged or not supported ({error})") from error
    check_pixel_count(image.size)
    if image.format == "JPEG":
        check_jpeg_tail(file)
    return high_depth.decode_high_depth(image, file) or image


def _parse_header(file: IO[bytes], prefix: bytes) -> Image.Image:
    if _is_heif(prefix):
        image: Image.Image = import_extra("pillow_heif", "heic").HeifImageFile(file)
        return image
    # `Image.open` would replace the decoder's error message with "cannot identify image file".
    for register_plugins in (Image.preinit, Image.init):  # `init` is slow and seldom needed
        register_plugins()
        for opener, accepts in (Image.OPEN[name] for name in _PILLOW_FORMATS if name in Image.OPEN):
            if accepts and accepts(prefix) is True:
                return opener(file, "")
    raise OSError("it is not an image in a supported format" if prefix else "it is empty")


def _is_heif(prefix: bytes) -> bool:
    """AVIF uses the same container, and may name itself only among the compatible brands."""
    if prefix[4:8] != b"ftyp":
        return False
    box = prefix[: int.from_bytes(prefix[:4])]
    brands = {box[offset : offset + 4] for offset in range(8, len(box), 4)}
    return bool(brands & _HEIF_BRANDS) and not brands & _AVIF_BRANDS
