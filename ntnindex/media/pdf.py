"""Renders PDF pages, through pypdfium2 (the `pdf` extra)."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import IO, Any

from PIL import Image

from ntnindex._extras import import_extra
from ntnindex.media.pixel_limit import check_pixel_count

SIGNATURE = b"%PDF-"
_PIXELS_PER_POINT = 300 / 72  # sizes, boxes and polygons of a page are in pixels at 300 dpi
_lock = threading.Lock()  # PDFium is not thread-safe, even across documents


@contextmanager
def _open_document(file: IO[bytes]) -> Iterator[Any]:
    pdfium = import_extra("pypdfium2", "pdf")
    with _lock:
        try:
            document = pdfium.PdfDocument(file)
        except pdfium.PdfiumError as error:
            is_encrypted = "password" in str(error).lower()
            reason = "it is encrypted, and needs a password" if is_encrypted else None
            raise OSError(reason or f"it is a damaged PDF ({error})") from error
        with closing(document):
            yield document


def count_pages(file: IO[bytes]) -> int:
    with _open_document(file) as document:
        return len(document)


def render_page(
    file: IO[bytes], page_number: int, choose_reduction: Callable[[int, int], int]
) -> tuple[Image.Image, tuple[int, int]]:
    """Return the page, reduced by `choose_reduction(width, height)`, and that full size."""
    with _open_document(file) as document:
        if page_number > len(document):
            raise OSError(f"it has only {len(document)} pages")
        document.init_forms()  # or the values of form fields are not drawn
        with closing(document[page_number - 1]) as page:
            width, height = (max(round(side * _PIXELS_PER_POINT), 1) for side in page.get_size())
            reduction = max(choose_reduction(width, height), 1)
            check_pixel_count((math.ceil(width / reduction), math.ceil(height / reduction)))
            with closing(page.render(_PIXELS_PER_POINT / reduction)) as bitmap:
                return bitmap.to_pil().convert("RGB"), (width, height)  # a copy
