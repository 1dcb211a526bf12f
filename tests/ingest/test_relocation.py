"""`sync(folder=...)`: following a source that has moved."""

import shutil

import pytest

import ntnindex as ntn
from ntnindex.errors import InputError
from ntnindex.ingest import encode
from ntnindex.ingest.changes import Changes
from tests.conftest import make_scene, write_scenes
from tests.storage.helpers import downgrade_catalog, interrupt_indexing, read_seeds, write_video


@pytest.mark.parametrize("is_source_present", [False, True])
@pytest.mark.parametrize("prune", [False, True])
def test_relocation_rejects_wrong_directory(collection, photos, tmp_path, is_source_present, prune):
    expected = collection.files(), collection.digests()
    for name in ("empty", "namesakes", "one_copy"):
        (tmp_path / name).mkdir()
    for seed in range(4):
        make_scene(20 + seed).save(tmp_path / "namesakes" / f"{seed}.png")
    shutil.copy(photos / "0.png", tmp_path / "one_copy")
    if not is_source_present:
        shutil.rmtree(photos)
    for name in ("missing", "empty", "namesakes", "one_copy", "one_copy/0.png", "."):
        with pytest.raises(InputError, match="nothing was changed"):
            collection.sync(tmp_path / name, prune=prune)
    assert (collection.files(), collection.digests()) == expected


def test_relocation_keeps_images_of_partial_copy(collection, photos, tmp_path):
    copy = write_scenes(tmp_path / "copy", [0, 1])
    with pytest.raises(InputError, match=r"lacks 2\.png"):
        collection.sync(copy)
    shutil.rmtree(photos)
    assert collection.sync(copy) == collection.sync() == Changes(unavailable={copy: 2})
    write_scenes(copy, [2])
    assert collection.sync() == Changes(unavailable={copy: 1})
    assert collection.sync(prune=True) == Changes(removed=["3.png"])


@pytest.mark.parametrize("order", [1, -1])
def test_relocation_matches_each_directory_by_content(collection, photos, tmp_path, order):
    (second := tmp_path / "second").mkdir()
    for seed in range(4):  # the same file names as in the first source
        make_scene(10 + seed).save(second / f"{seed}.png")
    collection.add(second)
    moved = [photos.rename(tmp_path / "b"), second.rename(tmp_path / "a")]
    with pytest.raises(InputError, match="second is missing"):
        collection.sync(moved[0])
    assert collection.sync(moved[::order] * 2) == Changes()
    assert collection.info()["sources"] == list(map(str, moved))
    assert collection.sync(moved) == Changes()


def test_relocation_prefers_missing_source_among_equal_ones(collection, photos, tmp_path):
    collection.add(backup := shutil.copytree(photos, tmp_path / "backup"))
    assert collection.sync(moved := backup.rename(tmp_path / "moved")) == Changes()
    assert collection.info()["sources"] == [str(photos), str(moved)]


def test_relocation_follows_edited_and_new_files(collection, photos, tmp_path):
    moved = write_scenes(photos.rename(tmp_path / "moved"), [4])
    make_scene(9).save(moved / "1.png")
    assert collection.sync(moved) == Changes(["4.png"], ["1.png"])


def test_relocation_follows_reorganized_source(collection, photos, tmp_path):
    (archive := tmp_path / "archive").mkdir()
    photos.rename(archive / "2020")
    assert len(collection.sync(archive).moved) == 4
    assert read_seeds(collection) == {f"2020/{seed}.png": seed for seed in range(4)}


def test_relocation_moves_nested_source_with_its_parent(photos, build, tmp_path):
    collection = build(write_scenes(photos / "sub", [7]))
    collection.add(photos)
    assert collection.sync(moved := photos.rename(tmp_path / "moved")) == Changes()
    assert collection.files()["7.png"] == moved / "sub/7.png"


def test_add_finds_file_of_source_that_moved_into_another(collection, photos, tmp_path):
    collection.add(second := write_scenes(tmp_path / "second", [7]))
    assert collection.sync(second.rename(photos / "nested")) == Changes()
    (write_scenes(tmp_path / "edited", [8]) / "8.png").replace(photos / "nested/7.png")
    assert collection.add(photos) == Changes(updated=["second/7.png"])


def test_relocation_finds_copied_videos_of_version_2(build, tmp_path):
    collection = build(write_video(tmp_path / "videos/a.mp4", [1, 2]).parent, fps=1)
    downgrade_catalog(collection)
    copy = shutil.copytree(tmp_path / "videos", tmp_path / "copy", copy_function=shutil.copy)
    collection.sync(copy)
    assert collection.files() == dict.fromkeys(["a.mp4#t=0,1", "a.mp4#t=1,2"], copy / "a.mp4")


def test_relocation_finishes_interrupted_build(photos, build, tmp_path, monkeypatch):
    monkeypatch.setattr(encode, "MAX_SEGMENT_IMAGES", 2)
    with interrupt_indexing(3):
        build(photos)
    collection = ntn.Collection.open(tmp_path / "index")
    assert collection.sync(photos.rename(tmp_path / "moved")).added == ["2.png", "3.png"]
    assert collection.info()["finished"]
