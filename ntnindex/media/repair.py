"""Repair of image files whose pixel data is complete but which decoders reject."""

import io
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from PIL.JpegImagePlugin import JpegImageFile

JPEG_SIGNATURE = b"\xff\xd8\xff"
JPEG2000_CODESTREAM_SIGNATURE = b"\xff\x4f\xff\x51"
_JP2_SIGNATURE = b"\0\0\0\x0cjP  "
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"

_START_OF_SCAN = b"\xff\xda"
_END_OF_IMAGE = b"\xff\xd9"
# Arbitrary entropy-coded data, with each of the 8 restart markers.
_JPEG_FILLER = b"".join(bytes([*range(37, 255, 3), 0xFF, 0xD0 + index]) for index in range(8))
_ZERO_TAIL_BYTES = 8
_PNG_RETAINED_CHUNKS = {b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"eXIf"}
_XMP_KEYWORD = b"XML:com.adobe.xmp\0"
_MAX_XMP_BYTES = 1 << 26


def repair_image_file(file: IO[bytes], error: Exception) -> bytes | None:
    """Return a copy of `file` without the possible cause of `error`, or None if there is none."""
    file.seek(0)
    signature = file.read(len(_PNG_SIGNATURE))
    if signature == _PNG_SIGNATURE:
        return strip_png_metadata(signature + file.read())
    if signature.startswith(JPEG_SIGNATURE) and "file is truncated" in str(error):
        return _append_jpeg_end_marker(signature + file.read())
    if signature.startswith((_JP2_SIGNATURE, JPEG2000_CODESTREAM_SIGNATURE)):
        # OpenJPEG still checks the length of each tile.
        return (signature + file.read()).removesuffix(b"\xff") + _END_OF_IMAGE
    return None


def check_jpeg_tail(file: IO[bytes]) -> None:
    """Raise if zeros replace the end of the scan data, which starts at the position of `file`."""
    scan_offset = file.tell()
    file.seek(-_ZERO_TAIL_BYTES, io.SEEK_END)
    if not any(file.read()):
        file.seek(scan_offset)
        if _END_OF_IMAGE not in file.read():
            raise OSError("image file is truncated")


def _append_jpeg_end_marker(data: bytes) -> bytes:
    """Return `data` with an end-of-image marker. Raise `OSError` if scan data is missing too."""
    # An interrupted copy can leave a zero-filled tail, which would decode as scan data.
    data = data[: len(data.rstrip(b"\0")) + 4].removesuffix(b"\xff")
    # libjpeg reads past the end of `data` only if the last scan is incomplete.
    checksums = {
        zlib.crc32(JpegImageFile(io.BytesIO(data + filler + _END_OF_IMAGE)).tobytes())
        for filler in (b"", _JPEG_FILLER)
    }
    if len(checksums) > 1 or not _has_all_scans(data):
        raise OSError("the JPEG data is truncated")
    return data + _END_OF_IMAGE


def _has_all_scans(data: bytes) -> bool:
    """Return whether the scans cover the last bit of all 64 coefficients of each component."""
    file = io.BytesIO(data)
    component_count = len(JpegImageFile(file).getbands())  # reads through the first scan header
    offset, coefficient_count = data.rfind(_START_OF_SCAN, 0, file.tell()), 0
    while offset >= 0:
        header_length, scan_component_count = struct.unpack_from(">HB", data, offset + 2)
        first, last, bit_positions = struct.unpack_from("BBB", data, offset + header_length - 1)
        if bit_positions & 0x0F == 0:
            coefficient_count += scan_component_count * (last - first + 1)
        offset = data.find(_START_OF_SCAN, offset + 2 + header_length)
    return coefficient_count >= 64 * component_count


def strip_png_metadata(data: bytes) -> bytes:
    """Return the PNG with only its pixel data and orientation, and with an end chunk."""
    chunks = []
    for chunk_type, payload, chunk in _split_png_chunks(data):
        if chunk_type in _PNG_RETAINED_CHUNKS:
            chunks.append(chunk)
        elif chunk_type == b"iTXt" and payload.startswith(_XMP_KEYWORD):
            with suppress(zlib.error, ValueError):
                chunks.append(_reduce_xmp_to_orientation(payload))
    return b"".join([_PNG_SIGNATURE, *chunks, _pack_png_chunk(b"IEND", b"")])


def _split_png_chunks(data: bytes) -> Iterator[tuple[bytes, bytes, bytes]]:
    """Yield the type, payload and full bytes of each chunk, up to the first incomplete one."""
    offset = len(_PNG_SIGNATURE)
    while offset + 12 <= len(data):
        length, chunk_type = struct.unpack_from(">I4s", data, offset)
        chunk = data[offset : offset + 12 + length]
        if chunk_type == b"IEND" or len(chunk) < 12 + length:
            return
        yield chunk_type, chunk[8:-4], chunk
        offset += len(chunk)


def _reduce_xmp_to_orientation(payload: bytes) -> bytes:
    is_compressed = payload.startswith(_XMP_KEYWORD + b"\1")
    _, _, text = payload[len(_XMP_KEYWORD) + 2 :].split(b"\0", 2)  # language, translated keyword
    if is_compressed:
        text = zlib.decompressobj().decompress(text, _MAX_XMP_BYTES)
    match = re.search(rb'tiff:Orientation(="|>)[1-8]', text)
    return _pack_png_chunk(b"iTXt", _XMP_KEYWORD + bytes(4) + match[0]) if match else b""


def _pack_png_chunk(chunk_type: bytes, payload: bytes) -> bytes:
    checksum = zlib.crc32(chunk_type + payload)
    return struct.pack(">I", len(payload)) + chunk_type + payload + struct.pack(">I", checksum)
