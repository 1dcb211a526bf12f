"""Detects changed files: by `stat` where that suffices, and otherwise by content."""

import hashlib
import time
from pathlib import Path
from typing import NamedTuple

from ntnindex._files.paths import get_sqlite_wal_path

_TIMESTAMP_RESOLUTION_NS = 2 * 10**9  # of FAT, the coarsest in use


class FileFingerprint(NamedTuple):
    size: int
    mtime_ns: int
    digest: str  # empty for a video or descriptor file that was indexed before format version 3
    # A replacement can have the same size and mtime, but not the same ctime and inode.
    ctime_ns: int | None = None  # None if `stat` cannot show that the file is unchanged
    inode: int | None = None
    device: int | None = None

    def has_same_content(self, other: "FileFingerprint") -> bool:
        if self.digest and other.digest:
            return self.digest == other.digest
        return (self.size, self.mtime_ns) == (other.size, other.mtime_ns)


def compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def read_fingerprint(path: Path, known: FileFingerprint | None = None) -> FileFingerprint:
    """Hash the file, or return `known` if `stat` shows that it still applies."""
    stat = path.stat()
    wal_path = get_sqlite_wal_path(path) if path.suffix.lower() == ".db" else None
    if not path.is_file():
        raise OSError(0, "it is not a regular file")
    fingerprint = FileFingerprint(
        stat.st_size, stat.st_mtime_ns, "", stat.st_ctime_ns, stat.st_ino, stat.st_dev
    )
    if known and not wal_path and known._replace(digest="") == fingerprint:
        return known
    # A write within the same timestamp tick, or to a database's WAL, leaves `stat` unchanged.
    if wal_path or abs(time.time_ns() - stat.st_ctime_ns) < _TIMESTAMP_RESOLUTION_NS:
        fingerprint = fingerprint._replace(ctime_ns=None)
    hasher = hashlib.sha256()
    for part_path in filter(None, [path, wal_path]):
        with part_path.open("rb") as file:
            hashlib.file_digest(file, lambda: hasher)
    return fingerprint._replace(digest=hasher.hexdigest()[:32])


def is_unchanged(path: Path, known: FileFingerprint) -> bool:
    """Whether the file is readable and has the content that `known` describes."""
    try:
        return known.has_same_content(read_fingerprint(path, known))
    except OSError:
        return False
