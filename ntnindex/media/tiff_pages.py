"""The pages of a TIFF file."""

import io
import os
import struct
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def list_page_offsets(file: IO[bytes]) -> list[int]:
    """Return the offset of each page's directory. Thumbnails, overviews and masks are no pages."""
    import tifffile

    file.seek(0)
    try:
        tiff = tifffile.TiffFile(file, name="image", is_lsm=False, is_ndpi=False)
    except tifffile.TiffFileError:
        return []  # decoding the first page names the cause
    with tiff:
        pages = (page.aspage() for page in tiff.pages)
        offsets = [page.offset for page in pages if not page.is_reduced and not page.is_mask]
        # tifffile stops without an error at a directory that lies past the end of the file.
        file.seek(tiff.pages.next_page_offset or 0)
        (next_offset,) = struct.unpack(tiff.tiff.offsetformat, file.read(tiff.tiff.offsetsize))
        return offsets + [next_offset] * (next_offset >= tiff.filehandle.size)


@lru_cache(maxsize=16)
def _get_page_offsets(path: Path, file_version: tuple[int, ...]) -> list[int]:
    """Cached, since finding a page reads the directories of all the pages before it."""
    with path.open("rb") as file:
        return list_page_offsets(file)


def open_page(path: Path, page_number: int) -> IO[bytes]:
    """Open `path` as a TIFF whose first page is `page_number`, so that every decoder reads it."""
    stat = path.stat()
    offsets = _get_page_offsets(path, (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    if page_number > len(offsets):
        raise OSError(f"it has only {len(offsets)} pages")
    if offsets[page_number - 1] >= stat.st_size:
        raise OSError(f"it is truncated after page {page_number - 1}")
    return io.BufferedReader(_RebasedFile(path, offsets[page_number - 1]))


class _RebasedFile(io.FileIO):
    """Reads as if the header pointed to the directory at `directory_offset`."""

    def __init__(self, path: Path, directory_offset: int) -> None:
        super().__init__(os.fspath(path))
        header = self.read(8)
        byte_order, is_bigtiff = "<" if header[:2] == b"II" else ">", b"+" in header[2:4]
        pointer = struct.pack(byte_order + ("Q" if is_bigtiff else "I"), directory_offset)
        self._header = header[: len(pointer)] + pointer
        self.seek(0)

    def readinto(self, buffer: Any) -> int | None:
        position, byte_count = self.tell(), super().readinto(buffer)
        patch = self._header[position:][:byte_count]
        memoryview(buffer).cast("B")[: len(patch)] = patch
        return byte_count
