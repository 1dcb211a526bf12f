import sqlite3
from contextlib import closing
from pathlib import PureWindowsPath

import pytest

from ntnindex._files.paths import get_file_identity, make_sqlite_uri, normalize_path, validate_path
from ntnindex.errors import InputError


@pytest.mark.parametrize("path", ["", "a\0b", None, 3, b"bytes"])
def test_validate_path_rejects_invalid_value(path):
    with pytest.raises(InputError, match="expected the path"):
        validate_path(path)


def test_normalize_path_resolves_directories_and_keeps_file_name(tmp_path):
    (tmp_path / "a" / "b").mkdir(parents=True)
    (tmp_path / "link").symlink_to("a/b")
    (tmp_path / "a" / "name.jpg").symlink_to("content")
    assert normalize_path(tmp_path / "link") == tmp_path / "a" / "b"
    assert normalize_path(tmp_path / "link" / ".." / "name.jpg") == tmp_path / "a" / "name.jpg"


def test_file_identity_is_shared_by_links_only(tmp_path):
    for name in ("file", "copy"):
        (tmp_path / name).write_text("text")
    (tmp_path / "symlink").symlink_to("file")
    (tmp_path / "hardlink").hardlink_to(tmp_path / "file")
    file, symlink, hardlink, copy, missing = (
        get_file_identity(tmp_path / name) for name in ("file", "symlink", "hardlink", "copy", "no")
    )
    assert file == symlink == hardlink != copy and missing is None


def test_sqlite_uri_escapes_special_characters(tmp_path):
    path = tmp_path / "50% a?b#c&é.db"
    with closing(sqlite3.connect(make_sqlite_uri(path, mode="rwc"), uri=True)) as database:
        database.execute("CREATE TABLE t (x)")
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    "path, expected",
    [(r"\\nas\share\a b.db", "file:////nas/share/a%20b.db"), (r"C:\a.db", "file:///C:/a.db")],
)
def test_sqlite_uri_has_empty_authority_on_windows(path, expected):
    assert make_sqlite_uri(PureWindowsPath(path), mode="ro") == f"{expected}?mode=ro"
