"""From source arguments to files: directories, links and path lists."""

import pytest

import ntnindex as ntn
from ntnindex.errors import InputError
from ntnindex.sources.path_lists import read_path_list
from ntnindex.sources.scan import scan_sources
from tests.conftest import write_scenes

SYSTEM_DIRECTORIES = [
    *("$Recycle.Bin", "Recycler", "#recycle", "@Recycle", ".Trash-1000", ".Trashes", "trashbox"),
    *("#snapshot", "~snapshot", ".snapshot", ".zfs", "@Recently-Snapshot", "@eaDir", "__MACOSX"),
    *("@GMT-2024.01.31-12.00.00", "System Volume Information", "lost+found"),
]


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(name)


def list_names(scan, directory):
    return [path.relative_to(directory).as_posix() for path in scan.files]


@pytest.mark.parametrize("change_case", [str, str.upper, str.lower, str.swapcase])
def test_scan_skips_system_directories_in_any_case(tmp_path, change_case):
    for name in map(change_case, SYSTEM_DIRECTORIES):
        create_files(tmp_path, f"{name}/a.jpg", f"album/{name}/user/a.jpg")
    expected = ["album/a.jpg", "snapshots/a.jpg", "trash/a.jpg"]
    create_files(tmp_path, *expected)
    scan = scan_sources([tmp_path])
    assert (list_names(scan, tmp_path), scan.ignored_counts) == (expected, {})


def test_scan_reads_system_directory_given_as_source(tmp_path):
    create_files(tmp_path, "#snapshot/a.jpg")
    assert list_names(scan_sources([tmp_path / "#snapshot"]), tmp_path) == ["#snapshot/a.jpg"]


def test_sync_removes_image_moved_to_trash(tmp_path):
    photos = write_scenes(tmp_path / "photos", [1, 2])
    collection = ntn.Collection.build(photos, tmp_path / "index")
    (photos / "1.png").rename(write_scenes(photos / "$RECYCLE.bin", []) / "1.png")
    assert (collection.sync().removed, list(collection)) == (["1.png"], ["2.png"])


def test_scan_counts_ignored_extensions(tmp_path):
    create_files(tmp_path, "a.mp4", "b.JPG", "c.xmp", "d.XMP", "e.npy", "f.ts", "g.raw", ".hidden")
    (tmp_path / "link.jpg").symlink_to("b.JPG")
    scan = scan_sources([tmp_path])
    assert list_names(scan, tmp_path) == ["b.JPG"]
    assert scan.ignored_counts == {".xmp": 2, ".mp4": 1, ".npy": 1, ".ts": 1, ".raw": 1}
    scan = scan_sources([tmp_path, tmp_path / "g.raw"], fps=1)
    assert list_names(scan, tmp_path) == ["b.JPG", "a.mp4", "g.raw"]
    assert scan.ignored_counts == {".xmp": 2, ".npy": 1, ".ts": 1}


def test_scan_does_not_take_typescript_for_video(tmp_path):
    create_files(tmp_path, "viewer.ts")
    with pytest.raises(InputError, match=r"no images.*ignored 1 file by extension \(1 \.ts\)"):
        scan_sources([tmp_path])
    create_files(tmp_path, "a.npy")
    assert list_names(scan_sources([tmp_path]), tmp_path) == ["a.npy"]


def test_scan_lists_each_file_once_under_its_real_path(tmp_path):
    create_files(tmp_path, "real/a.jpg", "real/b.jpg")
    (tmp_path / "alias").symlink_to("real")
    (tmp_path / "real" / "loop").symlink_to(tmp_path)
    (tmp_path / "a.jpg").symlink_to("real/a.jpg")
    (tmp_path / "real" / "c.jpg").hardlink_to(tmp_path / "real" / "b.jpg")
    scan = scan_sources([tmp_path, tmp_path / "real", tmp_path / "a.jpg"])
    assert list_names(scan, tmp_path) == ["real/a.jpg", "real/b.jpg"]


def test_scan_reports_index_given_as_source(tmp_path):
    create_files(tmp_path, "a.jpg")
    index = ntn.Collection.create(tmp_path / "index").path
    assert (scan_sources([tmp_path]).failures, scan_sources([tmp_path]).ignored) == ({}, set())
    assert list(scan_sources([index, tmp_path / "a.jpg"]).failures) == [index]


@pytest.mark.parametrize(
    "text",
    [
        "d/a b.jpg\nd/é.jpg",
        "\ufeffd/a b.jpg\r\n\r\nd/é.jpg\r\n",
        "d/a b.jpg\rd/é.jpg\r",
        '# comment\n"d\\a b.jpg"\n \t./d/é.jpg \n',
        "~/d/a b.jpg\n~/d/é.jpg\n",
    ],
)
def test_read_path_list_accepts_common_spellings(tmp_path, monkeypatch, text):
    monkeypatch.setenv("HOME", str(tmp_path))
    create_files(tmp_path, "d/a b.jpg", "d/é.jpg")
    (tmp_path / "list.txt").write_bytes(text.encode())
    assert read_path_list(tmp_path / "list.txt") == [tmp_path / "d/a b.jpg", tmp_path / "d/é.jpg"]


def test_read_path_list_refuses_ambiguous_line_and_utf16(tmp_path, monkeypatch):
    create_files(tmp_path, "a.jpg", "lists/a.jpg")
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "lists" / "list.txt"
    for encoding, message in [("utf-8", r"line 2 .* could mean"), ("utf-16", "not UTF-8")]:
        path.write_text("\na.jpg\n", encoding)
        with pytest.raises(InputError, match=message):
            read_path_list(path)


def test_missing_line_of_list_is_skipped_and_changes_no_name(tmp_path):
    write_scenes(tmp_path / "photos", [1, 2])
    (tmp_path / "list.txt").write_text("filename\nphotos/1.png\n/missing/3.png\nphotos/2.png\n")
    collection = ntn.Collection.build(tmp_path / "list.txt", tmp_path / "index")
    assert list(collection) == ["1.png", "2.png"]
    assert [path.name for path in collection.changes.skipped] == ["filename", "3.png"]
