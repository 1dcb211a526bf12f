"""Segment merging, compaction and catalog access."""

import sqlite3
from pathlib import PurePosixPath, PureWindowsPath

import pytest

import ntnindex as ntn
from ntnindex._files.paths import make_sqlite_uri
from ntnindex.storage.catalog import open_catalog
from ntnindex.storage.writer import open_writer
from tests.conftest import collect_scores, make_scene, write_scenes
from tests.storage.helpers import read_previews


def test_small_segments_merge_and_compact_releases_space(collection, photos):
    for seed in range(4, 40):
        collection.add(write_scenes(photos, [seed]) / f"{seed}.png")
    assert collection.info()["segments"] <= 7
    collection.remove(["0.png", "9.png"])
    expected, byte_count = collect_scores(collection, [1, 30]), collection.info()["bytes"]
    collection.compact()
    assert collect_scores(collection, [1, 30]) == expected
    assert collection.info()["segments"] == 1
    directory_size = sum(path.stat().st_size for path in collection.path.iterdir())
    assert byte_count > collection.info()["bytes"] == directory_size


def test_compact_erases_metadata_and_previews_of_removed_images(collection):
    def count_occurrences(content):
        return sum(path.read_bytes().count(content) for path in collection.path.iterdir())

    collection.upsert("upload", make_scene(9), {"note": "confidential"})
    assert count_occurrences(b"confidential") and count_occurrences(b"JFIF")
    collection.remove("upload")
    collection.compact()
    assert count_occurrences(b"confidential") == count_occurrences(b"JFIF") == 0


def test_commit_keeps_foreign_files(collection):
    (notes := collection.path / "notes.segment").write_text("not written by ntnindex")
    collection.remove(list(collection))
    assert list(collection.path.glob("*.segment")) == [notes]


def test_uncommitted_changes_are_invisible_to_readers(collection):
    collection.upsert("upload", make_scene(9))
    expected = collect_scores(collection, [0]), collection.info()
    with open_writer(collection._store) as writer:
        writer.delete(0)
        writer.delete(4)
        reader = ntn.Collection.open(collection.path)
        assert (collect_scores(reader, [0]), reader.info()) == expected


@pytest.mark.parametrize(
    "error", [UnicodeDecodeError("utf-8", b"\xe9", 0, 1, "a tag"), sqlite3.DatabaseError("COLMAP")]
)
def test_foreign_error_is_not_reported_as_damage(collection, error):
    with (
        pytest.raises(type(error)) as raised,
        open_writer(collection._store),
        open_catalog(collection.path),
    ):
        raise error
    assert raised.value is error


@pytest.mark.parametrize(
    "path, expected",
    [
        (PureWindowsPath(r"\\server\share\a b\c.db"), "file:////server/share/a%20b/c.db"),
        (PureWindowsPath(r"C:\photos\c.db"), "file:///C:/photos/c.db"),
        (PurePosixPath("/a?b#c%d/é.db"), "file:///a%3Fb%23c%25d/%C3%A9.db"),
    ],
)
def test_make_sqlite_uri_has_empty_authority(path, expected):
    assert make_sqlite_uri(path, mode="rw") == f"{expected}?mode=rw"


def test_set_metadata_keeps_preview(collection):
    collection.upsert("upload", make_scene(9))
    expected = read_previews(collection)
    collection.set_metadata("upload", {"seed": 9})
    assert expected["upload"] and read_previews(collection) == expected
