"""Small JPEGs that the catalog keeps of upserted images, for reports and duplicates."""

import io
from dataclasses import dataclass
from pathlib import Path

from ntnindex.errors import ImageError, StoreError
from ntnindex.features.content import Content
from ntnindex.media.images import DecodedImage
from ntnindex.sources.image_source import Decoder, ImageSource
from ntnindex.storage.catalog import open_catalog

_MAX_SIDE = 400  # pixels
_JPEG_QUALITY = 70


def encode_preview(decoded: DecodedImage) -> bytes:
    # An integer factor is several times faster than resampling.
    preview, output = decoded.image.reduce(-(-max(decoded.image.size) // _MAX_SIDE)), io.BytesIO()
    preview.info = {}  # no comments or EXIF from the original
    preview.save(output, "JPEG", quality=_JPEG_QUALITY)
    return output.getvalue()


def read_preview(directory: Path, image_id: int) -> bytes | None:
    with open_catalog(directory) as catalog:
        return catalog.read_preview(image_id)


@dataclass(frozen=True)
class PreviewSource(ImageSource):
    """Loads as the original image of `size`, at the preview's resolution."""

    directory: Path
    image_id: int
    image_name: str
    size: tuple[int, int]
    path = None

    @property
    def name(self) -> str:
        return self.image_name

    def load(self, decode: Decoder) -> Content:
        try:
            jpeg = read_preview(self.directory, self.image_id)
        except StoreError as error:
            raise ImageError(f"cannot read the preview of {self.name!r}: {error}") from error
        if jpeg is None:
            raise ImageError(f"{self.name!r} has no preview, or it has been replaced or removed")
        return DecodedImage(decode(jpeg).image, (0, 0, *self.size), self.size)
