"""The container format: a payload, named arrays, and a checksum for every 4 KB of both.

    payload | arrays, as an .npz | CRC-32 of each block | footer

The payload comes first, so that FAISS, which knows only the payload's format, can open the file.
"""

import io
import json
import mmap
import os
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from zlib_ng.zlib_ng import crc32  # three times as fast as zlib.crc32

from ntnindex._checks import Array, Bytes, Longs
from ntnindex._files.atomic import open_atomic, translate_os_errors
from ntnindex.errors import CorruptError, StoreError

FORMAT_VERSION = 3
_MAGIC = b"NTNINDEX"
_BLOCK_BYTES = 4096
_FOOTER_FIELDS = struct.Struct("<QQI8s")  # payload length, arrays length, version, magic
_FOOTER_BYTES = _FOOTER_FIELDS.size + 4  # plus the CRC-32 of the block checksums and the fields

Sink = Callable[[bytes | memoryview], int]
Payload = Callable[[Sink], None]  # writes the payload to a sink


class FileChecksum(NamedTuple):
    """Identifies the content of a file, so that a substituted file is detected."""

    size: int
    crc: int


class _ChecksumWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.length = file, 0
        self.checksums: list[int] = []

    def write(self, data: bytes | memoryview) -> int:
        self._file.write(data)
        view, head = memoryview(data), -self.length % _BLOCK_BYTES
        if head:
            self.checksums[-1] = crc32(view[:head], self.checksums[-1])
        offsets = range(head, len(view), _BLOCK_BYTES)
        self.checksums += [crc32(view[offset : offset + _BLOCK_BYTES]) for offset in offsets]
        self.length += len(view)
        return len(view)


def write_checksummed_file(
    path: Path,
    meta: dict[str, Any],
    arrays: dict[str, Array],
    payload: Payload | None = None,
) -> FileChecksum:
    """Write the file atomically. `meta` is stored as JSON, in the array "meta"."""
    archive = io.BytesIO()
    members: dict[str, Any] = {"meta": np.frombuffer(json.dumps(meta).encode(), np.uint8), **arrays}
    np.savez(archive, **members)
    with open_atomic(path) as file:
        writer = _ChecksumWriter(file)
        if payload:
            payload(writer.write)
        lengths = writer.length, writer.write(archive.getvalue())
        trailer = np.array(writer.checksums, "<u4").tobytes()
        trailer += _FOOTER_FIELDS.pack(*lengths, FORMAT_VERSION, _MAGIC)
        file.write(trailer + struct.pack("<I", crc32(trailer)))
    return FileChecksum(writer.length + len(trailer) + 4, crc32(trailer))


def check_format_version(version: object, path: Path) -> None:
    if version not in range(1, FORMAT_VERSION + 1):
        raise StoreError(
            f"{path} has format version {version}, and this ntnindex reads up to version "
            f"{FORMAT_VERSION}; upgrade ntnindex"
        )


class ChecksummedFile:
    """A memory-mapped file. Opening reads its checksums; each block is verified on first use."""

    def __init__(self, path: Path, expected: FileChecksum | None = None) -> None:
        self.path = path
        with translate_os_errors("read", path), path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size < _FOOTER_BYTES:
                raise self.make_corrupt_error("it is truncated")
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        with suppress(AttributeError, OSError):  # huge pages, where supported, save page faults
            mapping.madvise(mmap.MADV_HUGEPAGE)
        self._bytes = memoryview(mapping)
        self._payload_length, arrays_length, version, magic = _FOOTER_FIELDS.unpack(
            self._bytes[-_FOOTER_BYTES:-4]
        )
        if magic != _MAGIC:
            raise self.make_corrupt_error("it is truncated, or was not written by ntnindex")
        self._length = self._payload_length + arrays_length
        block_count = -(-self._length // _BLOCK_BYTES)
        actual = FileChecksum(size, crc32(self._bytes[self._length : -4]))
        recorded = FileChecksum(
            self._length + 4 * block_count + _FOOTER_BYTES, *struct.unpack("<I", self._bytes[-4:])
        )
        if actual != recorded or actual != (expected or recorded):
            raise self.make_corrupt_error("its size or checksum has changed")
        check_format_version(version, path)
        self._checksums = np.frombuffer(self._bytes, "<u4", block_count, self._length)
        self._is_unverified = np.ones(block_count, bool)

    def make_corrupt_error(self, reason: str) -> CorruptError:
        return CorruptError(f"{self.path} is damaged: {reason}")

    @property
    def payload(self) -> Bytes:
        """Unverified bytes: call `verify` on the ranges that are read."""
        return np.frombuffer(self._bytes, np.uint8, self._payload_length)

    def verify(self, starts: Longs | None = None, ends: Longs | None = None) -> None:
        """Verify the checksums of the byte ranges `starts[i]:ends[i]`, or of the whole file."""
        if starts is None or ends is None:
            blocks = np.flatnonzero(self._is_unverified.copy())  # other threads clear flags
        else:
            first, last = starts // _BLOCK_BYTES, -(-ends // _BLOCK_BYTES)
            counts = np.where(ends > starts, last - first, 0)
            blocks = np.repeat(last - np.cumsum(counts), counts) + np.arange(counts.sum())
            blocks = blocks[np.diff(blocks, prepend=-1) != 0]
            blocks = blocks[self._is_unverified[blocks]]
        content, offsets = self._bytes[: self._length], (blocks * _BLOCK_BYTES).tolist()
        actual = [crc32(content[offset : offset + _BLOCK_BYTES]) for offset in offsets]
        if not np.array_equal(actual, self._checksums[blocks]):
            raise self.make_corrupt_error("a checksum does not match")
        self._is_unverified[blocks] = False

    @cached_property
    def arrays(self) -> dict[str, Array]:
        self.verify(np.array([self._payload_length]), np.array([self._length]))
        try:
            with np.load(io.BytesIO(self._bytes[self._payload_length : self._length])) as archive:
                return dict(archive)
        except Exception as error:  # zipfile and NumPy raise many types
            raise self.make_corrupt_error(f"its arrays do not load ({error})") from error

    @property
    def meta(self) -> dict[str, Any]:
        return dict(json.loads(self.arrays["meta"].tobytes()))


def add_prefix(prefix: str, arrays: dict[str, Array]) -> dict[str, Array]:
    """Namespace the arrays of one component, so that several components can share a file."""
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def select_prefix(prefix: str, arrays: dict[str, Array]) -> dict[str, Array]:
    """Return the arrays that `add_prefix` put under `prefix`, by their original names."""
    start = f"{prefix}."
    return {name[len(start) :]: array for name, array in arrays.items() if name.startswith(start)}
