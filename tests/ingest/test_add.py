"""Adding and removing files: names, path lists and links."""

import os

import pytest

import ntnindex as ntn
from ntnindex.errors import InputError
from ntnindex.ingest.changes import Changes
from tests.conftest import collect_scores, make_scene, write_scenes
from tests.storage.helpers import find_top_name, read_seeds

for_each_link_type = pytest.mark.parametrize("make_link", [os.symlink, os.link])


def test_names_are_relative_unique_and_keep_invalid_utf8(tmp_path, build):
    names = ["a/x.JPG", "b/x.JPG", 'it\'s "é" 1.Png', os.fsdecode(b"caf\xe9.png")]
    for seed, name in enumerate([*names, ".hidden/y.png", "._x.png", "x.png.xmp", "@eaDir/z.png"]):
        (path := tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        make_scene(seed).save(path, "PNG")
    (tmp_path / "photos/a/loop").symlink_to("..")
    (tmp_path / "photos/0-alias").symlink_to("b")
    (tmp_path / "photos/self").symlink_to("self")
    collection = build(tmp_path / "photos", "ind?x #1")
    assert sorted(collection) == sorted(names)
    assert collection.search(make_scene(3))[0].name == names[3]

    assert collection.add(write_scenes(tmp_path / "1" / "a", [20])).added == ["a~2/20.png"]
    assert collection.add(write_scenes(tmp_path / "2" / "a", [20])).added == ["a~3/20.png"]
    write_scenes(tmp_path / "photos" / "a~2", [20])
    assert collection.sync().added == ["a~2/20~2.png"]
    assert collection.add([tmp_path / "photos" / "a" / ".." / "b", tmp_path / "1"]).added == []


def test_path_list_accepts_bom_quotes_comments_and_backslashes(photos, tmp_path, build):
    quoted = f' "{photos / "1.png"}" '
    lines = ["photos/0.png", "", quoted, "# a comment", "photos\\2.png", "photos/0.png"]
    (tmp_path / "list.txt").write_text("\r\n".join(lines), encoding="utf-8-sig")
    collection = build(tmp_path / "list.txt")
    assert list(collection) == ["0.png", "1.png", "2.png"]
    assert collection.sync().added == []  # 3.png was not listed
    (tmp_path / "list.txt").write_text("photos/3.png", encoding="utf-16")
    with pytest.raises(InputError, match="not UTF-8"):
        collection.add(tmp_path / "list.txt")


def test_remove_takes_names_or_paths_atomically(collection, photos):
    with pytest.raises(InputError, match=r"no image named 'nine\.png'"):
        collection.remove(["0.png", "nine.png"])
    assert collection.remove(["0.png", photos / "1.png"]).removed == ["0.png", "1.png"]
    assert collect_scores(collection, [0])[0].keys() == {"2.png", "3.png"}
    collection.remove(list(collection))
    assert collection.search(make_scene(0)) == []
    assert len(list(photos.iterdir())) == 4


def test_add_keeps_image_whose_file_became_unreadable(collection, photos):
    (photos / "1.png").write_text("no image")
    assert list(collection.add(photos).skipped) == [photos / "1.png"]
    assert find_top_name(collection, 1, where={"seed": 1}) == "1.png"


@for_each_link_type
@pytest.mark.parametrize("is_link_first", [False, True])
@pytest.mark.parametrize("is_edited", [False, True])
def test_add_indexes_linked_file_once(tmp_path, build, make_link, is_link_first, is_edited):
    paths = [write_scenes(tmp_path / "real", [1]) / "1.png"]
    paths.append(write_scenes(tmp_path / "links", []) / "link.png")
    make_link(*paths)
    first, second = paths[::-1] if is_link_first else paths
    collection = build(first.parent)
    if is_edited:
        make_scene(2).save(paths[0])
    assert collection.add(second.parent) == Changes(updated=[first.name] * is_edited)
    assert collection.sync() == Changes()
    assert collection.remove(second).removed == [first.name]


@pytest.mark.parametrize("is_link_first", [False, True])
def test_add_indexes_linked_directory_once(photos, tmp_path, build, is_link_first):
    disk = write_scenes(tmp_path / "disk", [6])
    (photos / "external").symlink_to(disk)
    collection = build(photos if is_link_first else disk)
    collection.add(disk if is_link_first else photos)
    write_scenes(disk, [7])
    (write_scenes(tmp_path / "edited", [8]) / "8.png").replace(disk / "6.png")
    changes = collection.sync()
    assert (len(changes.added), len(changes.updated), len(collection)) == (1, 1, 6)
    assert collection.add([photos, disk, photos / "external"]) == Changes()


@for_each_link_type
def test_sync_follows_deletion_of_one_link(collection, photos, make_link):
    make_link(photos / "1.png", photos / "0-link.png")
    assert collection.sync() == Changes()
    (photos / "0-link.png").unlink()
    (photos / "1.png").rename(photos / "target.png")
    make_link(photos / "target.png", photos / "1.png")
    assert collection.sync() == Changes()
    (photos / "1.png").unlink()
    assert collection.sync() == Changes(moved=["target.png"])
    assert read_seeds(collection)["target.png"] == 1


def test_add_through_link_ignores_upsert_from_same_file(collection, photos, tmp_path):
    collection.upsert("0.png", photos / "1.png")
    collection.remove("1.png")
    collection.add(photos)
    collection.upsert("2.png", photos / "3.png")
    make_scene(8).save(photos / "3.png")
    os.link(photos / "3.png", tmp_path / "link.png")
    assert collection.add(tmp_path / "link.png") == Changes(updated=["3.png"])
    assert [find_top_name(collection, seed) for seed in (3, 8)] == ["2.png", "3.png"]
    collection.check()


def test_build_and_sync_work_without_inode_numbers(photos, tmp_path, small_model, monkeypatch):
    def clear_inode(read_stat):
        def read_stat_without_inode(*args, **kwargs):
            fields, extra_fields = read_stat(*args, **kwargs).__reduce__()[1]
            return os.stat_result((fields[0], 0, *fields[2:]), extra_fields)

        return read_stat_without_inode

    for directory, seed in (("a", 5), ("a/b", 6), ("c", 7)):  # with equal sizes and mtimes
        make_scene(seed).save(path := write_scenes(photos / directory, []) / "x.bmp")
        os.utime(path, (1, 1))
    for name in ("stat", "lstat"):
        monkeypatch.setattr(os, name, clear_inode(getattr(os, name)))
    assert photos.stat().st_ino == 0
    collection = ntn.Collection.build(photos / "a", tmp_path / "index", model=small_model)
    assert list(collection) == ["x.bmp", "b/x.bmp"]
    assert "photos/c/x.bmp" in collection.add(photos).added
    (photos / "c").rename(photos / "d")
    assert collection.sync() == Changes(moved=["photos/d/x.bmp"])
