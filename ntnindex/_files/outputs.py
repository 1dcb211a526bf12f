"""The guard that every output path passes before anything is written to it."""

import os
import re
import stat
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from ntnindex._files.layout import is_collection_directory
from ntnindex._files.paths import PathLike, normalize_path, validate_path
from ntnindex.errors import InputError

_SQLITE_SIDECAR_PATTERN = re.compile(r"(.+\.db)-(?:wal|shm|journal)", re.IGNORECASE | re.DOTALL)


class OutputKind(NamedTuple):
    """A type of output. `matches` tells whether an existing file is of this type."""

    description: str
    matches: Callable[[Path], bool]


def check_outside_collections(path: Path) -> None:
    """Raise if `path` is inside a collection, or is a symlink that leads into one."""
    for directory in (*normalize_path(path).parents, *Path(os.path.realpath(path)).parents):
        if is_collection_directory(directory):
            raise InputError(f"cannot write {path}: it is inside the index {directory}")


def validate_output(
    path: PathLike,
    kind: OutputKind,
    overwrite: bool,
    inputs: Iterable[Path] = (),
    is_indexed: Callable[[Path], bool] = lambda path: False,
) -> Path:
    """Return `path` if writing it destroys nothing, or raise `InputError`.

    It is never one of `inputs` (files or collections), an indexed file, a path inside an index or
    a database's log, also through links. Any other existing file is replaced only if it is empty
    or of `kind`, or with `overwrite`.
    """
    path = validate_path(path)
    target = Path(os.path.realpath(path))
    check_outside_collections(path)
    if not os.path.isdir(target.parent) or not os.access(target.parent, os.W_OK):
        raise InputError(f"cannot write {path}: its directory is missing or read-only")
    sidecar = _SQLITE_SIDECAR_PATTERN.fullmatch(target.name)
    if sidecar and os.path.exists(database_path := target.with_name(sidecar[1])):
        raise InputError(f"cannot write {path}: it is part of the database {database_path}")
    if is_indexed(path):
        raise InputError(f"cannot write {path}: it is an indexed file; choose another name")
    if not os.path.exists(target):
        return path
    if not target.is_file():
        raise InputError(f"cannot write {path}: it is a directory or a device")
    if _is_among(target, inputs):
        raise InputError(f"cannot write {path}: it is one of the inputs; choose another name")
    if not overwrite and target.stat().st_size and not _is_of_kind(path, kind):
        raise InputError(
            f"{path} exists and is not {kind.description}; choose another name, or replace it "
            f"with --overwrite (overwrite=True)"
        )
    return path


def _is_among(target: Path, inputs: Iterable[Path]) -> bool:
    """Compare inodes, which also covers bind mounts and file systems that ignore letter case."""
    target_stat = target.stat()
    for path in inputs:
        try:
            input_stat = path.stat()
        except OSError:
            continue
        if stat.S_ISDIR(input_stat.st_mode):
            if is_collection_directory(path) and _is_among(target, path.iterdir()):
                return True
        # Some Windows and FUSE file systems report inode 0 for every file.
        elif os.path.samestat(input_stat, target_stat) and (
            input_stat.st_ino or Path(os.path.realpath(path)) == target
        ):
            return True
    return False


def _is_of_kind(path: Path, kind: OutputKind) -> bool:
    try:
        return kind.matches(path)
    except Exception:  # each parser has its own errors for a file of another type
        return False
