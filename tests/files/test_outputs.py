"""No output replaces an input, an indexed file, part of an index, or a file of another kind."""

import os
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ntnindex as ntn
from ntnindex._files.outputs import OutputKind, validate_output
from ntnindex.errors import InputError
from tests.commands import invoke_cli
from tests.conftest import make_scene, write_scenes
from tests.descriptors import (
    create_colmap_database,
    insert_colmap_image,
    write_hloc_features,
    write_npy_files,
)

RECIPE = "NTN16,VLAD,Flat"  # has global descriptors, so that `export` accepts it


def read_tree(directory):
    """SQLite's shared memory and the lock files change on a read."""
    paths = (path for path in directory.rglob("*") if not path.name.endswith(("-shm", ".lock")))
    return {path: path.is_file() and path.read_bytes() for path in paths}


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """Inputs of every kind. Images have no extension, so that only the guard protects them."""
    directory = tmp_path_factory.mktemp("outputs")
    write_scenes(directory / "photos", range(3))
    for seed, name in enumerate(["query", "listed", "indexed", "target", "upserted"], 10):
        make_scene(seed).save(directory / name, "PNG")
    (directory / "photos" / "link.png").symlink_to(directory / "target")
    (directory / "photos" / "broken.jpg").write_text("no image")
    (directory / "list.txt").write_text("photos/0.png\nphotos/1.png\nlisted\n")
    write_hloc_features(directory / "features.h5", {"a.jpg": make_scene(1), "b.jpg": make_scene(2)})
    write_npy_files(directory / "arrays", range(2))
    sources = [directory / "photos", directory / "indexed"]
    index = ntn.Collection.build(sources, directory / "index", RECIPE)
    index.upsert("sku-1", directory / "upserted")
    ntn.Collection.create(directory / "other")
    with closing(create_colmap_database(directory / "colmap.db")) as database:
        for seed in range(2):
            insert_colmap_image(database, seed)
        ntn.Collection.build(directory / "colmap.db", directory / "colmap.ntn", RECIPE)
        yield directory


INDEX_FILES = [
    *("photos/0.png", "indexed", "target", "upserted"),
    *("index/catalogue.sqlite", "index/*.model", "index/*.segment", "index/writer.lock"),
]
SOURCE_FILES = {
    "index": INDEX_FILES,
    "photos": ["photos/0.png", "photos/broken.jpg", "target"],
    "list.txt": ["list.txt", "listed"],
    "features.h5": ["features.h5"],
    "arrays": ["arrays/0.npy"],
    "colmap.db": ["colmap.db", "colmap.db-wal", "colmap.db-shm"],
    "colmap.ntn": ["colmap.db", "colmap.db-wal"],
}
SOURCE_COMMANDS = [
    ("duplicates {} --html", ".html"),
    ("pairs {} -o", ".txt"),
    ("export {} -o", ".npy"),
    ("export {} -o", ".h5"),
]
CASES = [
    *(
        (command.format(source), suffix, files)
        for command, suffix in SOURCE_COMMANDS
        for source, files in SOURCE_FILES.items()
    ),
    ("search index query features.h5 --html", ".html", ["query", "features.h5", *INDEX_FILES]),
    ("search index colmap.db photos/broken.jpg --html", ".html", SOURCE_FILES["colmap.db"]),
    ("pairs index --queries list.txt -o", ".json", SOURCE_FILES["list.txt"]),
    ("pairs features.h5 --queries colmap.db -o", ".csv", SOURCE_FILES["colmap.db"]),
    ("demo list.txt --html", ".html", SOURCE_FILES["list.txt"]),
    ("demo photos --html", ".html", SOURCE_FILES["photos"]),
]


@pytest.mark.parametrize("command, suffix, patterns", CASES)
def test_command_refuses_to_replace_input(workspace, tmp_path, command, suffix, patterns):
    expected_tree = read_tree(workspace)
    (tmp_path / "photos").symlink_to(workspace / "photos")
    for index, pattern in enumerate([*patterns, "other/catalogue.sqlite"]):
        path = next(workspace.glob(pattern))
        outputs = [tmp_path / f"symlink{index}{suffix}"]
        outputs[0].symlink_to(path)
        if path.parent.name != "other" and not path.name.endswith(("-wal", "-shm")):
            outputs.append(tmp_path / f"hardlink{index}{suffix}")
            outputs[1].hardlink_to(path)
        if path.suffix == suffix or (suffix == ".html" and path.suffix not in (".png", ".jpg")):
            relative_path = path.relative_to(workspace)
            outputs += [relative_path, tmp_path / "photos" / ".." / relative_path]
        for output in outputs:
            for flags in ((), ["--overwrite"]):
                result = invoke_cli(*command.split(), output, *flags, code=1, cwd=workspace)
                assert f"cannot write {output}: it is " in result.stderr
    assert read_tree(workspace) == expected_tree


WRITE_COMMANDS = [
    ("search index query --html", "page.html"),
    ("duplicates index --html", "page.html"),
    ("demo photos/1.png --html", "page.html"),
    *(("pairs index -o", f"pairs.{suffix}") for suffix in ("txt", "csv", "json")),
    ("export index -o", "vectors.npy"),
    ("export index -o", "vectors.h5"),
]


@pytest.mark.parametrize("command, name", WRITE_COMMANDS)
def test_command_replaces_only_own_output_without_overwrite(workspace, tmp_path, command, name):
    def run(*flags, code=0):
        return invoke_cli(*command.split(), tmp_path / name, *flags, code=code, cwd=workspace)

    other_contents = [
        *(b"<!doctype html><title>notes</title>", b"two words\n", b"query,match\n", b'["a", "b"]'),
        *(b'{"a.jpg": "b.jpg"}', b"a.jpg b.jpg 0.5\n", (workspace / "query").read_bytes()),
        *((workspace / source).read_bytes() for source in ("features.h5", "arrays/0.npy")),
    ]
    for content in other_contents:
        (tmp_path / name).write_bytes(content)
        assert "--overwrite" in run(code=1).stderr
        assert read_tree(tmp_path) == {tmp_path / name: content}
    run("--overwrite")
    assert (tmp_path / name).read_bytes() != content
    inode = (tmp_path / name).stat().st_ino
    run()
    assert (tmp_path / name).stat().st_ino != inode


@pytest.mark.parametrize(
    "command, name",
    [
        *WRITE_COMMANDS,
        *(("build photos -o", "new"), ("create", "new/deeper"), ("merge other -o", "new")),
    ],
)
def test_command_refuses_new_path_inside_index(workspace, tmp_path, command, name):
    expected_tree = read_tree(workspace)
    (tmp_path / "directory").symlink_to(workspace / "other")
    link = tmp_path / f"dangling{Path(name).suffix}"
    link.symlink_to(workspace / "other" / name)
    for output in (f"index/{name}", f"photos/../other/{name}", tmp_path / "directory" / name, link):
        result = invoke_cli(*command.split(), output, "--overwrite", code=1, cwd=workspace)
        assert "inside the index" in result.stderr
    assert read_tree(workspace) == expected_tree


@pytest.mark.parametrize("command", ["build photos -o", "create", "merge other -o"])
@pytest.mark.parametrize("output", ["photos", "query", "list.txt", "."])
def test_new_index_refuses_existing_files(workspace, command, output):
    expected_tree = read_tree(workspace)
    result = invoke_cli(*command.split(), output, "--overwrite", code=1, cwd=workspace)
    assert "holds other files" in result.stderr or "is not a directory" in result.stderr
    assert read_tree(workspace) == expected_tree


def test_overwritten_index_keeps_its_inputs(tmp_path):
    first = ntn.Collection.build(write_scenes(tmp_path / "a", [1]), tmp_path / "first")
    second = ntn.Collection.build(write_scenes(tmp_path / "b", [2]), tmp_path / "second")
    result = invoke_cli("merge", first.path, second.path, "-o", first.path, "--overwrite", code=1)
    assert "none of them" in result.stderr and list(first) == ["1.png"]
    photos = write_scenes(first.path / "photos", [3])
    invoke_cli("build", photos, "-o", first.path, "--model", first.path, "--overwrite")
    assert first.search(photos / "3.png")[0].name == "3.png"
    first.check()


def test_export_guards_its_names_file(workspace, tmp_path):
    def export(*flags, code):
        arguments = ("export", workspace / "index", "-o", tmp_path / "v.npy", *flags)
        return invoke_cli(*arguments, code=code).stderr

    names_path = tmp_path / "v.json"
    for target in ("indexed", "index/catalogue.sqlite"):
        names_path.symlink_to(workspace / target)
        assert f"cannot write {names_path}" in export("--overwrite", code=1)
        names_path.unlink()
    names_path.write_text('["notes"]')
    assert "v.json exists" in export(code=1)
    assert read_tree(tmp_path) == {names_path: b'["notes"]'}
    export("--overwrite", code=0)
    assert np.load(tmp_path / "v.npy").shape == (6, 16 * 128)


def test_report_refuses_path_of_missing_indexed_file(tmp_path):
    make_scene(1).save(tmp_path / "photo", "PNG")
    index = ntn.Collection.build(tmp_path / "photo", tmp_path / "index")
    query = (tmp_path / "photo").rename(tmp_path / "query")
    result = invoke_cli("search", index.path, query, "--html", tmp_path / "photo", code=1)
    assert "an indexed file" in result.stderr


def test_report_refuses_linked_or_upserted_file_with_new_mtime(tmp_path):
    paths = [tmp_path / "target", tmp_path / "upserted"]
    for seed, path in enumerate(paths):
        make_scene(seed).save(path, "PNG")
    (tmp_path / "link.png").symlink_to("target")
    index = ntn.Collection.build(tmp_path / "link.png", tmp_path / "index")
    index.upsert("sku-1", tmp_path / "upserted")
    for path in paths:
        os.utime(path, (0, 0))
        result = invoke_cli("duplicates", index.path, "--html", path, "--overwrite", code=1)
        assert f"cannot write {path}" in result.stderr


def test_report_refuses_index_file_that_is_symlink(workspace, tmp_path):
    index = shutil.copytree(workspace / "index", tmp_path / "index")
    link = next(index.glob("*.model"))
    link.symlink_to(target := link.rename(tmp_path / "model"))
    for output in (link, target):
        arguments = ("search", index, workspace / "query", "--html", output, "--overwrite")
        assert "cannot write" in invoke_cli(*arguments, code=1).stderr
    ntn.Collection.open(index).check()


@pytest.mark.parametrize("open_query", [Path, str, Image.open, lambda path: path.open("rb")])
def test_write_html_refuses_query_and_files_of_index(workspace, open_query):
    expected_tree, query = read_tree(workspace), open_query(workspace / "query")
    results = [(query, ntn.Collection.open(workspace / "index").search(query, k=1))]
    for name in ("query", "indexed", "target", "upserted", "index/catalogue.sqlite", "index/new"):
        with pytest.raises(InputError, match="cannot write"):
            ntn.write_html(workspace / name, results, overwrite=True)
    with pytest.raises(InputError, match="overwrite=True"):
        ntn.write_html(workspace / "list.txt", results)
    assert read_tree(workspace) == expected_tree
    if hasattr(query, "close"):
        query.close()


def test_write_html_refuses_indexed_file_without_hits(workspace):
    hits = ntn.Collection.open(workspace / "index").search(make_scene(1), where={"sku": "none"})
    assert hits == []
    with pytest.raises(InputError, match="indexed file"):
        ntn.write_html(workspace / "indexed", [(make_scene(1), hits)], overwrite=True)


def test_validate_output_compares_paths_if_inodes_are_zero(tmp_path, monkeypatch):
    def stat_without_inode(path, **options):
        mode, _, *fields = os.stat(path, **options)  # noqa: PTH116
        return os.stat_result((mode, 0, *fields))

    for name in ("input", "output"):
        (tmp_path / name).write_text("text")
    monkeypatch.setattr(Path, "stat", stat_without_inode)
    kind, inputs = OutputKind("text", lambda path: True), [tmp_path / "input"]
    assert validate_output(tmp_path / "output", kind, False, inputs) == tmp_path / "output"
    with pytest.raises(InputError, match="one of the inputs"):
        validate_output(tmp_path / "input", kind, False, inputs)


@pytest.mark.parametrize(
    "name, message",
    [("missing/page", "directory is missing"), ("pipe", "a device"), (".", "a directory")],
)
def test_validate_output_refuses_unwritable_path(tmp_path, name, message):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match=message):
        validate_output(tmp_path / name, OutputKind("text", lambda path: True), True)
