"""Atomic, durable file replacement."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from ntnindex.errors import Error, StoreError

# Returned by file systems that do not implement fsync for directories, such as CIFS and FUSE.
_FSYNC_UNSUPPORTED = {errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EBADF}


@contextmanager
def translate_os_errors(action: str, path: Path) -> Iterator[None]:
    """Reraise an `OSError` as a `StoreError` that names `action` and `path`."""
    try:
        yield
    except Error:
        raise
    except OSError as error:
        raise StoreError(f"cannot {action} {path}: {error.strerror or error}") from error


def fsync_directory(directory: Path) -> None:
    """Make the entries of `directory` durable. Windows has no such call."""
    if os.name != "posix":
        return
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _FSYNC_UNSUPPORTED:
            raise
    finally:
        os.close(descriptor)


@contextmanager
def open_atomic(path: Path) -> Iterator[IO[bytes]]:
    """Yield a temporary file that durably replaces `path` if the block succeeds."""
    path = Path(os.path.realpath(path))  # replace the target of a symlink, not the link
    temporary_path = path.parent / f".{uuid.uuid4().hex}.part"
    with translate_os_errors("write", path):
        if path.exists() and not path.is_file():
            raise StoreError(f"cannot write {path}: it is a directory or a device")
        try:
            with temporary_path.open("x+b") as file:
                with suppress(OSError):  # a private file stays private
                    shutil.copymode(path, temporary_path)
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)
        fsync_directory(path.parent)
