"""Merging collections."""

import shutil

import pytest

import ntnindex as ntn
from ntnindex.errors import InputError, MismatchError, StoreError
from ntnindex.ingest.changes import Changes
from ntnindex.storage.writer import Writer
from tests.conftest import collect_scores, make_scene, write_scenes
from tests.storage.helpers import (
    SMALL_RECIPE,
    find_top_name,
    interrupt_indexing,
    read_previews,
    read_seeds,
)


def test_merge_equals_one_build(tmp_path, build):
    photos = write_scenes(tmp_path / "photos", range(6))
    files, expected = sorted(photos.iterdir()), build(photos)
    parts = [build(files[:4], "first"), build(files[3:], "second")]
    merged = ntn.Collection.merge(parts, tmp_path / "merged")
    merged.check()
    assert collect_scores(merged, [0, 5]) == collect_scores(expected, [0, 5])
    assert merged.sync() == merged.add(photos) == Changes()
    assert merged.sync(photos.rename(tmp_path / "moved")) == Changes()


def test_merge_renames_different_file_with_same_name(collection, tmp_path, build):
    make_scene(50).save(write_scenes(tmp_path / "far", []) / "0.png")
    merged = ntn.Collection.merge([collection, build(tmp_path / "far", "other")], tmp_path / "both")
    assert [merged.search(make_scene(seed))[0].name for seed in (0, 50)] == ["0.png", "far/0.png"]
    assert merged.files()["far/0.png"] == tmp_path / "far/0.png"


def test_merge_keeps_upserts_previews_and_metadata(collection, photos, tmp_path, build):
    other = build(photos / "1.png", "other", metadata={"1.png": {"seed": -1, "color": "red"}})
    collection.upsert_many(
        [("shared", make_scene(5), {"seed": 5}), ("clash", make_scene(6), {"seed": 6})]
    )
    other.upsert_many(
        [
            ("removed", make_scene(9)),
            ("shared", make_scene(5)),
            ("clash", make_scene(7), {"seed": 7}),
        ]
    )
    other.remove("removed")
    expected_previews = read_previews(collection) | {"clash~2": read_previews(other)["clash"]}
    expected_seeds = read_seeds(collection) | {"clash~2": 7}
    merged = ntn.Collection.merge([collection, other], tmp_path / "merged")
    shutil.rmtree(other.path)
    merged.check()
    assert (read_previews(merged), read_seeds(merged)) == (expected_previews, expected_seeds)
    assert len(set(expected_previews.values()) - {None}) == 3
    assert find_top_name(merged, 1, where={"color": "red"}) == "1.png"
    assert find_top_name(merged, 7, where={"seed": 7}) == "clash~2"
    assert merged.sync() == Changes()


def test_merge_reads_one_commit_of_part_that_changes(collection, tmp_path, monkeypatch):
    collection.upsert("upload", make_scene(5))
    expected, reset = (collection.digests(), read_previews(collection)), Writer.reset

    def change_part_and_reset(*args):
        collection.upsert("upload", make_scene(6))
        collection.compact()
        reset(*args)

    monkeypatch.setattr(Writer, "reset", change_part_and_reset)
    merged = ntn.Collection.merge([collection], tmp_path / "merged")
    assert (merged.digests(), read_previews(merged)) == expected


def test_merge_is_idempotent_for_conflicting_parts(collection, photos, tmp_path, build):
    make_scene(50).save(
        photos / "0.png"
    )  # as if the same path held another file on a second machine
    other = build(photos, "other")
    merged = ntn.Collection.merge([collection, other], tmp_path / "merged")
    merged.upsert("0.png", make_scene(51))
    again = ntn.Collection.merge([merged, other], tmp_path / "again")
    again.check()
    assert again.digests() == merged.digests() and len(again) == 5


def test_merge_rejects_invalid_parts(collection, photos, tmp_path, build):
    trained = ntn.Collection.build(photos, tmp_path / "trained", SMALL_RECIPE)
    with interrupt_indexing(0):
        build(photos, "unfinished")
    for part, error, message in [
        (trained, MismatchError, "different models"),
        (tmp_path / "unfinished", StoreError, "unfinished"),
    ]:
        with pytest.raises(error, match=message):
            ntn.Collection.merge([collection, part], tmp_path / "merged")
    assert not (tmp_path / "merged").exists()
    with pytest.raises(InputError, match="none of them"):
        ntn.Collection.merge([collection], collection.path, overwrite=True)
