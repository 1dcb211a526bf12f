"""A damaged file gives the right results or an error that names it, and can be overwritten."""

import os
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

import ntnindex as ntn
from ntnindex._files.layout import CATALOG_FILE, JOURNAL_FILE, LOCK_FILES
from ntnindex.errors import CorruptError, StoreError
from ntnindex.storage.catalog import encode_row
from tests.conftest import collect_scores, make_scene, write_scenes
from tests.storage.helpers import copy_collection, read_metadata, read_previews


@pytest.fixture(name="original", scope="module")
def build_original(tmp_path_factory, small_model):
    directory = tmp_path_factory.mktemp("original")
    photos, metadata = write_scenes(directory / "photos", range(5)), {"0.png": {"label": "a"}}
    collection = ntn.Collection.build(
        photos, directory / "index", model=small_model, metadata=metadata
    )
    collection.upsert("upload", make_scene(5, (60, 48)), {"label": "b"})
    collection.remove(["2.png"])
    return collection


@pytest.fixture(name="copy")
def copy_original(original, tmp_path):
    return copy_collection(original, tmp_path / "index")


def execute_sql(collection, statement, *parameters):
    with closing(sqlite3.connect(collection.path / CATALOG_FILE)) as database, database:
        database.execute(statement, parameters)


def iter_damaged_versions(content, rng):
    yield None
    for length in {0, 1, len(content) // 2, max(len(content) - 1, 0)}:
        yield content[:length]
    offsets = np.flatnonzero(np.frombuffer(content, np.uint8))  # SQLite's pages are mostly unused
    for offset in [*rng.choice(offsets, 150), *range(100), *range(-36, 0)] if content else []:
        flipped = bytearray(content)
        flipped[offset] ^= 1 << int(rng.integers(8))
        yield flipped


def test_damage_is_harmless_or_reported_by_file_name(original, copy, rng):
    expected = collect_scores(original, [0]), read_metadata(original), read_previews(original)
    for path in sorted(copy.path.iterdir()):
        content, error_count = path.read_bytes(), 0
        for version in iter_damaged_versions(content, rng):
            path.unlink(missing_ok=True)
            if version is not None:
                path.write_bytes(version)
            try:
                collection = ntn.Collection.open(copy.path)
                assert collect_scores(collection, [0]) == expected[0]
                assert list(collection) == list(expected[1])
                assert (read_metadata(collection), read_previews(collection)) == expected[1:]
                collection.check()
                assert path.suffix in (".sqlite", ".lock")  # every other byte has a checksum
            except StoreError as error:
                assert path.name in str(error)
                error_count += 1
        assert error_count or not content
        path.write_bytes(content)


def test_search_detects_substituted_segment(copy):
    first, second = copy.path.glob("*.segment")
    shutil.copy(first, second)
    with pytest.raises(StoreError, match=second.name):
        collect_scores(copy, [0])


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM images WHERE id = 1",
        "UPDATE images SET name = x'41' WHERE id = 1",
        "DELETE FROM attributes WHERE id = 0",
        "INSERT INTO attributes SELECT key, type, value, 1 FROM attributes WHERE id = 0",
        "UPDATE previews SET jpeg = x'00'",
    ],
)
def test_check_detects_inconsistent_tables(copy, statement):
    execute_sql(copy, statement)
    with pytest.raises(CorruptError, match=CATALOG_FILE):
        copy.check()


def test_build_keeps_segments_of_lost_catalog(original, copy):
    (copy.path / CATALOG_FILE).write_bytes(b"")
    with pytest.raises(StoreError, match=r"catalogue\.sqlite is damaged.*--overwrite"):
        ntn.Collection.build(original.files().values(), copy.path)
    assert len(list(copy.path.glob("*.segment"))) == 2


DAMAGE_FUNCTIONS = {
    "deleted": os.unlink,
    "empty": lambda path: path.write_bytes(b""),
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 3),
    "garbage": lambda path: path.write_bytes(b"\xe9" * 9000),
}


@pytest.mark.parametrize("damage", DAMAGE_FUNCTIONS)
@pytest.mark.parametrize("pattern", [CATALOG_FILE, JOURNAL_FILE, "*.model", "*.segment", "*.lock"])
def test_overwrite_replaces_damaged_collection(copy, build, photos, pattern, damage):
    (copy.path / JOURNAL_FILE).touch()
    for path in list(copy.path.glob(pattern)):
        DAMAGE_FUNCTIONS[damage](path)
    build(photos / "1.png", overwrite=True)
    copy.check()
    assert read_metadata(copy) == {"1.png": {}}
    suffixes = [path.suffix for path in copy.path.iterdir() if path.name not in LOCK_FILES]
    assert sorted(suffixes) == [".model", ".segment", ".sqlite"]


@pytest.mark.parametrize(
    "statement", ["DROP TABLE state", "DROP TABLE images", "UPDATE state SET crc = 0"]
)
def test_create_and_merge_overwrite_damaged_tables(original, copy, statement):
    execute_sql(copy, statement)
    assert len(ntn.Collection.create(copy.path, model=original, overwrite=True)) == 0
    execute_sql(copy, statement)
    ntn.Collection.merge([original], copy.path, overwrite=True)
    assert read_metadata(copy) == read_metadata(original)


def test_overwrite_discards_journal_of_lost_catalog(copy, build, photos):
    with closing(sqlite3.connect(copy.path / CATALOG_FILE)) as database:
        database.execute("PRAGMA synchronous = OFF")  # the journal is then valid at once
        database.execute("DELETE FROM images")
        journal = (copy.path / JOURNAL_FILE).read_bytes()
    (copy.path / CATALOG_FILE).unlink()
    (copy.path / JOURNAL_FILE).write_bytes(journal)
    build(photos / "1.png", overwrite=True)
    assert read_metadata(copy) == {"1.png": {}}


def test_open_rejects_newer_format_version(copy):
    execute_sql(copy, "REPLACE INTO state VALUES (?, ?, ?)", *encode_row(0, {"format_version": 99}))
    with pytest.raises(StoreError, match=r"version 99.*upgrade"):
        ntn.Collection.open(copy.path)
