"""Files that can have several pages: PDF and TIFF."""

from pathlib import Path
from typing import IO, NamedTuple

from ntnindex.media import pdf, tiff_pages

SUFFIXES = {".pdf", ".tif", ".tiff"}


class Page(NamedTuple):
    """A page of a file, counted from 1. `decode_image` takes it in place of a path."""

    path: Path
    number: int

    def __str__(self) -> str:
        return f"{self.path}#page={self.number}"


def is_pdf(file: IO[bytes]) -> bool:
    file.seek(0)
    return file.read(len(pdf.SIGNATURE)) == pdf.SIGNATURE


def count_file_pages(file: IO[bytes]) -> int:
    """Return 1 for any other format."""
    if is_pdf(file):
        return pdf.count_pages(file)
    file.seek(0)
    is_tiff = file.read(4) in tiff_pages.SIGNATURES
    return max(len(tiff_pages.list_page_offsets(file)), 1) if is_tiff else 1
