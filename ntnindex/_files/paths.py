"""Validation and normalization of path arguments."""

import os
from collections.abc import Iterable
from pathlib import Path, PurePath
from typing import TypeAlias
from urllib.parse import quote, urlencode

from ntnindex.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]
PathOrPaths: TypeAlias = PathLike | Iterable[PathLike]


def validate_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or not str(path) or "\0" in str(path):
        raise InputError(f"expected the path of a directory or a file, got {path!r:.60}")
    return Path(os.path.expanduser(path))


def normalize_path(path: object) -> Path:
    """Make `path` absolute and resolve its directories' symlinks. A file keeps its own name."""
    path = validate_path(path)
    if os.path.isdir(path):
        return Path(os.path.realpath(path))
    return Path(os.path.realpath(path.parent), path.name)


def list_paths(paths: PathOrPaths) -> list[PathLike]:
    if isinstance(paths, str | os.PathLike) or not isinstance(paths, Iterable):
        return [paths]
    return list(paths)


def normalize_paths(paths: PathOrPaths) -> list[Path]:
    return list(map(normalize_path, list_paths(paths)))


def get_file_identity(path: Path) -> tuple[int, ...] | str | None:
    """Return a key that all links to a file share, or None if the file cannot be accessed."""
    try:
        stat = path.stat()
    except OSError:
        return None
    # Some Windows and FUSE file systems report inode 0, so inodes are used only for hard links.
    if stat.st_ino and stat.st_nlink > 1:
        return stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns
    return os.path.realpath(path)


def make_sqlite_uri(path: PurePath, **parameters: object) -> str:
    """Return a URI for the absolute `path`. SQLite requires an empty authority, also for UNC."""
    text = quote(os.fsencode(path.as_posix()), safe="/:")
    return f"file://{'' if text.startswith('/') else '/'}{text}?{urlencode(parameters)}"


def get_sqlite_wal_path(database_path: Path) -> Path | None:
    """Return the write-ahead log or journal of an open database. It lies beside a link's target."""
    paths = (Path(f"{os.path.realpath(database_path)}-{kind}") for kind in ("wal", "journal"))
    return next(filter(os.path.exists, paths), None)
