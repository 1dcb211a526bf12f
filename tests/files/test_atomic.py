import errno
import os
import stat

import pytest

from ntnindex._files.atomic import open_atomic
from ntnindex.errors import StoreError


def fail_fsync(monkeypatch, error_number, is_affected):
    def fsync(descriptor):
        if is_affected(os.fstat(descriptor).st_mode):
            raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(os, "fsync", fsync)


def write_atomically(path, content):
    with open_atomic(path) as file:
        file.write(content)


def test_open_atomic_syncs_file_before_rename_and_directory_after(tmp_path, monkeypatch):
    path, calls = tmp_path / "file", []

    def record_fsync(descriptor):
        status = os.fstat(descriptor)
        calls.append((stat.S_ISDIR(status.st_mode) or status.st_size, path.exists()))

    monkeypatch.setattr(os, "fsync", record_fsync)
    write_atomically(path, b"new")
    assert calls == [(3, False), (True, True)]


@pytest.mark.parametrize("error_number", [errno.EINVAL, errno.ENOTSUP])
def test_open_atomic_accepts_unsupported_directory_fsync(tmp_path, monkeypatch, error_number):
    fail_fsync(monkeypatch, error_number, stat.S_ISDIR)
    write_atomically(tmp_path / "file", b"new")
    assert (tmp_path / "file").read_bytes() == b"new"


@pytest.mark.parametrize(
    "error_number, is_affected", [(errno.EIO, stat.S_ISDIR), (errno.EINVAL, stat.S_ISREG)]
)
def test_open_atomic_reports_other_fsync_errors(tmp_path, monkeypatch, error_number, is_affected):
    fail_fsync(monkeypatch, error_number, is_affected)
    with pytest.raises(StoreError, match=f"cannot write .*file: {os.strerror(error_number)}"):
        write_atomically(tmp_path / "file", b"new")


def test_open_atomic_keeps_old_file_if_block_fails(tmp_path):
    (path := tmp_path / "file").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), open_atomic(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")


def test_open_atomic_keeps_symlink_and_mode(tmp_path):
    (target := tmp_path / "target").touch(0o600)
    (link := tmp_path / "link").symlink_to(target)
    write_atomically(link, b"new")
    assert link.is_symlink() and target.read_bytes() == b"new"
    assert stat.S_IMODE(target.stat().st_mode) == 0o600


def test_open_atomic_rejects_directory(tmp_path):
    with pytest.raises(StoreError, match="is a directory or a device"):
        write_atomically(tmp_path, b"new")
