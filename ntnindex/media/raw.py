"""The embedded preview of a camera RAW file, through rawpy (the `raw` extra)."""

import io
from pathlib import Path

from PIL import ExifTags, Image

from ntnindex._extras import import_extra
from ntnindex.media.formats import open_image_file

# Most are TIFF containers, so only the extension tells them from a TIFF.
SUFFIXES = {
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".iiq", ".kdc", ".mos"),
    *(".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2", ".rwl", ".sr2", ".srf", ".srw"),
}
_EXIF_ORIENTATIONS = (1, 2, 4, 3, 5, 8, 6, 7)  # by LibRaw's `flip`


def open_raw_preview(path: Path) -> Image.Image:
    """Return the largest preview, or else the sensor data developed at half size."""
    rawpy = import_extra("rawpy", "raw")
    try:
        with rawpy.imread(str(path)) as raw:
            orientation = _EXIF_ORIENTATIONS[raw.sizes.flip & 7]
            try:
                preview = raw.extract_thumb().data
            except (rawpy.LibRawNoThumbnailError, rawpy.LibRawUnsupportedThumbnailError):
                preview = raw.postprocess(half_size=True, use_camera_wb=True, user_flip=0)
    except rawpy.LibRawError as error:
        reason = b"".join(a if isinstance(a, bytes) else str(a).encode() for a in error.args)
        raise OSError(f"it is a damaged or unsupported RAW file ({reason.decode()})") from error
    is_jpeg = isinstance(preview, bytes)
    image = open_image_file(io.BytesIO(preview)) if is_jpeg else Image.fromarray(preview)
    image.getexif().setdefault(ExifTags.Base.Orientation, orientation)
    return image
