"""Following changed and moved files."""

import os
import shutil

import numpy as np
import pytest

import ntnindex as ntn
from ntnindex.ingest import encode
from ntnindex.ingest.changes import Changes
from ntnindex.sources import fingerprints
from tests.conftest import collect_scores, make_scene, write_scenes
from tests.storage.helpers import find_top_name, read_seeds


def move_by_copy(source, destination):
    """As between file systems: the destination gets another inode."""
    shutil.copy(source, temporary_path := destination.with_suffix(".tmp"))
    temporary_path.replace(destination)
    source.rename(source.parent / f".{source.name}.{source.stat().st_ino}")  # not to be reused


for_each_move_type = pytest.mark.parametrize("move", [os.replace, move_by_copy])


def test_sync_follows_new_changed_moved_and_deleted_files(collection, photos):
    write_scenes(photos / "sub", [4])
    make_scene(5).save(photos / "1.png")
    (photos / "2.png").rename(photos / "sub" / "two.png")
    (photos / "3.png").unlink()
    os.utime(photos / "0.png", (1, 1))
    assert collection.sync() == Changes(["sub/4.png"], ["1.png"], ["sub/two.png"], ["3.png"])
    assert [find_top_name(collection, seed) for seed in (5, 2)] == ["1.png", "sub/two.png"]
    assert read_seeds(collection) == {"0.png": 0, "1.png": 1, "sub/two.png": 2, "sub/4.png": None}
    assert collection.sync() == Changes()


@pytest.mark.parametrize("is_in_place", [False, True])
@pytest.mark.parametrize("is_recent", [False, True])
@pytest.mark.parametrize("command", ["add", "sync"])
def test_replacement_with_equal_size_and_mtime_is_detected(
    photos, build, monkeypatch, is_in_place, is_recent, command
):
    monkeypatch.setattr(fingerprints, "_TIMESTAMP_RESOLUTION_NS", 10**12 * is_recent)
    make_scene(7).save(path := photos / "scan.bmp")
    collection, stat = build(photos), path.stat()
    make_scene(8).save(new_path := path if is_in_place else photos / "new.bmp")
    os.utime(new_path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert new_path.replace(path).stat().st_size == stat.st_size
    changes = collection.sync() if command == "sync" else collection.add(photos)
    assert changes == Changes(updated=["scan.bmp"])
    assert find_top_name(collection, 8) == "scan.bmp"


def test_sync_hashes_touched_file_only_once(collection, photos, monkeypatch):
    monkeypatch.setattr(fingerprints, "_TIMESTAMP_RESOLUTION_NS", 0)
    os.utime(photos / "0.png", (1, 1))
    assert collection.sync() == Changes()
    monkeypatch.delattr(fingerprints, "hashlib")
    assert collection.sync() == Changes()


@for_each_move_type
def test_sync_follows_swapped_files(collection, photos, move, monkeypatch):
    for source, destination in (("0", "x"), ("1", "0"), ("x", "1")):
        move(photos / f"{source}.png", photos / f"{destination}.png")
    monkeypatch.delattr(encode, "encode_jobs")
    assert sorted(collection.sync().moved) == ["0.png", "1.png"]
    assert read_seeds(collection) == {"0.png": 1, "1.png": 0, "2.png": 2, "3.png": 3}
    assert find_top_name(collection, 0) == "1.png"
    collection.check()


@pytest.mark.parametrize("move, shift", [(os.replace, 1), (os.replace, 3), (move_by_copy, 1)])
@pytest.mark.parametrize("has_insertion", [False, True])
def test_sync_follows_renumbered_files(collection, photos, move, shift, has_insertion):
    expected = {f"{seed + shift}.png": seed for seed in range(4)}
    for seed in reversed(range(4)):
        move(photos / f"{seed}.png", photos / f"{seed + shift}.png")
    for index in range(shift * has_insertion):
        make_scene(50 + index).save(photos / f"{index}.png")
        expected[f"{index}.png"] = None
    changes = collection.sync()
    assert (len(changes.moved), changes.updated, changes.removed) == (4, [], [])
    assert read_seeds(collection) == expected
    assert find_top_name(collection, 0) == f"{shift}.png"
    assert collection.sync() == Changes()


@for_each_move_type
def test_sync_removes_image_that_a_move_replaced(collection, photos, move):
    move(photos / "0.png", photos / "1.png")
    assert collection.sync() == Changes(moved=["1.png"], removed=["1.png"])
    assert read_seeds(collection) == {"1.png": 0, "2.png": 2, "3.png": 3}
    collection.check()


def test_sync_keeps_metadata_with_edited_file_that_has_backup(collection, photos):
    shutil.copy(photos / "0.png", photos / "backup.png")
    make_scene(9).save(photos / "0.png")
    assert collection.sync() == Changes(["backup.png"], ["0.png"])
    assert read_seeds(collection).items() >= {("0.png", 0), ("backup.png", None)}


@pytest.mark.parametrize(
    "move, new_names", [(os.replace, ["z.png", "y.png"]), (move_by_copy, ["z/a.png", "y/b.png"])]
)
def test_sync_distinguishes_moved_copies(photos, build, move, new_names):
    for name in ("a.png", "b.png"):
        make_scene(9).save(photos / name)
    collection = build(photos, metadata={"a.png": {"seed": "a"}, "b.png": {"seed": "b"}})
    for name, new_name in zip(("a.png", "b.png"), new_names, strict=True):
        (photos / new_name).parent.mkdir(exist_ok=True)
        move(photos / name, photos / new_name)
    collection.sync()
    assert [read_seeds(collection)[name] for name in new_names] == ["a", "b"]


def test_sync_keeps_metadata_of_moved_file_that_add_indexed_first(collection, photos):
    (photos / "1.png").rename(photos / "one.png")
    collection.add(photos, metadata={"one.png": {"color": "red"}})
    assert collection.sync() == Changes(removed=["1.png"])
    assert collection.get_metadata("one.png") == {"seed": 1, "color": "red"}
    collection.check()


def test_sync_follows_move_between_sources(collection, photos, tmp_path):
    collection.add(second := write_scenes(tmp_path / "second", [7]))
    (photos / "1.png").rename(second / "1.png")
    assert collection.sync() == Changes(moved=["second/1.png"])
    assert collection.files()["second/1.png"] == second / "1.png"
    assert read_seeds(collection)["second/1.png"] == 1


def test_sync_follows_move_of_all_files_to_subdirectory(collection, photos):
    (photos / "2020").mkdir()
    for path in list(photos.glob("*.png")):
        path.rename(photos / "2020" / path.name)
    (photos / "2020/3.png").unlink()
    assert collection.sync().removed == ["3.png"]
    assert read_seeds(collection) == {f"2020/{seed}.png": seed for seed in range(3)}


@pytest.mark.parametrize("prune", [False, True])
def test_sync_leaves_upserted_images_alone(collection, photos, tmp_path, prune):
    collection.upsert("upload", write_scenes(tmp_path / "uploads", [7]) / "7.png")
    collection.upsert("0.png", make_scene(8))
    collection.upsert("1.png", make_scene(9))
    expected = collect_scores(collection, [7, 8, 9])
    shutil.rmtree(tmp_path / "uploads")
    (photos / "0.png").unlink()
    make_scene(10).save(photos / "1.png")
    assert collection.sync(prune=prune) == collection.add(photos) == Changes()
    assert collect_scores(collection, [7, 8, 9]) == expected


def test_sync_follows_entries_of_descriptor_file(tmp_path, rng):
    arrays = {f"{index}.jpg": rng.integers(0, 256, (200, 32), np.uint8) for index in range(4)}
    (directory := tmp_path / "features").mkdir()
    np.savez(directory / "a.npz", **{name: arrays[name] for name in ("0.jpg", "1.jpg", "2.jpg")})
    collection = ntn.Collection.build(directory / "a.npz", tmp_path / "index", "NTN16,ASMK32")
    collection.set_metadata("1.jpg", {"seed": 1})
    np.savez(directory / "a.npz", **{name: arrays[name] for name in ("1.jpg", "2.jpg", "3.jpg")})
    changes = collection.sync()
    assert (changes.added, changes.removed) == (["3.jpg"], ["0.jpg"])
    assert read_seeds(collection) == {"1.jpg": 1, "2.jpg": None, "3.jpg": None}
    assert collection.search(arrays["3.jpg"])[0].name == "3.jpg"
