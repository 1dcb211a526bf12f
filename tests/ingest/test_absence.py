"""Missing files: `sync` removes the deleted ones, and keeps those that may come back."""

import shutil
from pathlib import Path

import pytest

from ntnindex.errors import InputError
from ntnindex.ingest.changes import Changes
from tests.conftest import write_scenes
from tests.storage.helpers import read_seeds, simulate_other_device

DISK_NAMES = ["mnt/disk/6.png", "mnt/disk/2020/7.png", "mnt/disk/2020/8.png"]


@pytest.fixture(name="disk")
def add_nested_disk(collection, photos):
    write_scenes(photos / "mnt", [5])
    write_scenes(photos / "mnt/disk", [6])
    write_scenes(photos / "mnt/disk/2020", [7, 8])
    collection.add(photos, metadata={name: {"seed": name} for name in DISK_NAMES})
    return photos / "mnt/disk"


def unmount(path, keep_mount_point=True):
    """Return a function that mounts `path` again."""
    hidden_path = path.rename(path.with_name(f".{path.name}"))
    if keep_mount_point:
        path.mkdir()

    def remount():
        shutil.rmtree(path, ignore_errors=True)
        hidden_path.rename(path)

    return remount


def test_sync_refuses_missing_or_unmounted_source(collection, photos, tmp_path):
    expected = read_seeds(collection)
    photos.rename(tmp_path / "elsewhere")
    for prepare in (lambda: None, photos.mkdir, lambda: write_scenes(photos, [9])):
        prepare()
        with pytest.raises(InputError, match="nothing was changed"):
            collection.sync()
    assert collection.sync(tmp_path / "elsewhere") == Changes()
    assert collection.files()["0.png"] == tmp_path / "elsewhere" / "0.png"
    assert read_seeds(collection) == expected


def test_sync_refuses_unmounted_second_source_until_pruned(collection, tmp_path):
    collection.add(second := write_scenes(tmp_path / "second", [7]))
    unmount(second)
    with pytest.raises(InputError, match=r"second is missing.*--prune"):
        collection.sync()
    assert collection.sync(prune=True) == Changes(removed=["second/7.png"])
    assert collection.sync() == Changes()


@pytest.mark.parametrize("stray_name", [None, ".DS_Store", "NOT_MOUNTED.txt"])
def test_sync_keeps_images_of_unmounted_directory(collection, disk, photos, caplog, stray_name):
    expected, remount = read_seeds(collection), unmount(disk)
    if stray_name:
        (disk / stray_name).touch()
    (photos / "0.png").unlink()
    del expected["0.png"]
    assert collection.sync() == Changes(removed=["0.png"], unavailable={disk: 3})
    assert str(disk) in caplog.text and "--prune" in caplog.text
    assert collection.sync() == Changes(unavailable={disk: 3})
    remount()
    assert collection.sync() == Changes()
    assert read_seeds(collection) == expected


@pytest.mark.parametrize("is_moved", [False, True])
def test_sync_keeps_images_of_mount_point_with_stray_image(collection, disk, photos, is_moved):
    unmount(disk)
    if is_moved:
        (photos / "0.png").rename(disk / "0.png")
    else:
        write_scenes(disk, [20])
    assert collection.sync().unavailable == {disk: 3}
    assert collection.sync() == Changes(unavailable={disk: 3})
    assert set(collection) >= set(DISK_NAMES)


def test_sync_keeps_images_of_other_device_after_add_to_mount_point(collection, disk):
    simulate_other_device(collection, "mnt/disk/")
    unmount(disk)
    collection.add(write_scenes(disk, [20]))
    changes = collection.sync()
    assert (changes.removed, sum(changes.unavailable.values())) == ([], 3)


def test_sync_keeps_images_of_unmounted_directory_if_one_has_copy(collection, disk, photos):
    shutil.copy(disk / "6.png", photos / "copy.png")
    unmount(disk)
    assert collection.sync() == Changes(moved=["copy.png"], unavailable={disk: 2})


def test_sync_keeps_images_of_vanished_mount_point(collection, disk):
    simulate_other_device(collection, "mnt/disk/")
    unmount(disk, keep_mount_point=False)
    assert collection.sync() == collection.sync() == Changes(unavailable={disk: 3})


@pytest.mark.parametrize("target", ["disk", "disk/6.png"])
def test_sync_keeps_images_of_dangling_symlink(collection, photos, tmp_path, target):
    write_scenes(tmp_path / "disk", [6])
    (link := photos / Path(target).name).symlink_to(tmp_path / target)
    (name,) = collection.sync().added
    unmount(tmp_path / "disk", keep_mount_point=False)
    assert collection.sync() == Changes(unavailable={link: 1})
    link.unlink()
    assert collection.sync() == Changes(removed=[name])


@pytest.mark.parametrize("is_other_device", [False, True])
@pytest.mark.parametrize("relative_path, names", [("6.png", [0]), ("2020", [1, 2])])
def test_sync_removes_deleted_files(collection, disk, is_other_device, relative_path, names):
    if is_other_device:  # which got a new device number when it was mounted again
        simulate_other_device(collection, "mnt/disk/")
    unmount(disk / relative_path, keep_mount_point=False)
    assert collection.sync() == Changes(removed=[DISK_NAMES[index] for index in names])


def test_sync_removes_emptied_directory_once_it_is_deleted(collection, disk):
    unmount(disk)
    assert collection.sync().removed == []
    disk.rmdir()
    assert collection.sync() == Changes(removed=DISK_NAMES)


def test_sync_removes_deleted_files_after_remount(collection, disk):
    remount = unmount(disk)
    collection.sync()
    remount()
    (disk / "6.png").unlink()
    assert collection.sync() == Changes(removed=DISK_NAMES[:1])
    (disk / "2020/7.png").unlink()
    assert collection.sync() == Changes(removed=DISK_NAMES[1:2])


def test_sync_with_prune_removes_unavailable_images(collection, disk):
    unmount(disk)
    collection.sync()
    assert collection.sync(prune=True) == Changes(removed=DISK_NAMES)
    collection.check()


def test_sync_distinguishes_deletion_from_unmount_for_listed_files(photos, build):
    collection = build([photos / "0.png", photos / "1.png"])
    remount = unmount(photos)
    with pytest.raises(InputError, match="nothing was changed"):
        collection.sync()
    remount()
    (photos / "0.png").unlink()
    (photos / "1.png").unlink()
    assert collection.sync() == Changes(removed=["0.png", "1.png"])


def test_sync_keeps_listed_file_of_unmounted_source(collection, tmp_path):
    collection.add(write_scenes(tmp_path / "second", [7]) / "7.png")
    unmount(tmp_path / "second", keep_mount_point=False)
    assert collection.sync() == Changes(unavailable={tmp_path / "second": 1})


def test_sync_keeps_images_that_cannot_be_accessed(collection, disk):
    unmount(disk, keep_mount_point=False)
    disk.symlink_to(disk)  # an error other than "not found", as on a stale network mount
    changes = collection.sync(prune=True)
    assert (changes.removed, len(changes.skipped)) == ([], 3)


def test_sync_removes_deleted_subdirectory_that_was_added_separately(collection, photos):
    collection.add(write_scenes(photos / "sub", [7]))
    shutil.rmtree(photos / "sub")
    assert collection.sync() == Changes(removed=["sub/7.png"])


def test_sync_keeps_listed_file_of_empty_mount_point(collection, tmp_path):
    collection.add(write_scenes(second := tmp_path / "second", [7]) / "7.png")
    unmount(second)
    assert collection.sync() == Changes(unavailable={second: 1})


def test_sync_prunes_file_that_became_directory(collection, photos):
    unmount(photos / "0.png")
    assert collection.sync(prune=True) == Changes(removed=["0.png"])


def test_sync_forgets_unmount_once_files_return(collection, disk):
    remount = unmount(disk)
    collection.sync()
    remount()
    collection.sync()
    write_scenes(disk, [20])
    collection.sync()
    (disk / "6.png").unlink()
    shutil.rmtree(disk / "2020")
    assert collection.sync() == Changes(removed=DISK_NAMES)
