import csv
import json
import logging
import shutil
import sqlite3
from contextlib import closing

import pycolmap
import pytest

import ntnindex as ntn
from ntnindex.errors import InputError
from tests.commands import invoke_cli
from tests.conftest import SAMPLES, make_rotated_crop, make_scene, write_scenes
from tests.descriptors import write_hloc_features, write_npy_files


def test_colmap_imports_pairs_and_its_database_is_unchanged(tmp_path):
    photos, database = write_scenes(tmp_path / "photos", []), tmp_path / "work" / "database.db"
    for name in ("motorcycle_left.png", "motorcycle_right.png", "coffee.png", "coins.png"):
        shutil.copy(SAMPLES / name, photos)
    make_scene(0).point(lambda _: 0).save(photos / "blank.png")
    database.parent.mkdir()
    pycolmap.extract_features(database, photos)
    expected_files = {path: path.read_bytes() for path in database.parent.iterdir()}
    output = invoke_cli("pairs", database, "-o", tmp_path / "pairs.txt", "-k", 1)
    assert {path: path.read_bytes() for path in database.parent.iterdir()} == expected_files
    assert "unconnected" in output.stderr
    lines = (tmp_path / "pairs.txt").read_text().splitlines()
    assert len(lines) == 4 and "motorcycle_left.png motorcycle_right.png" in lines

    options = pycolmap.ImportedPairingOptions(match_list_path=tmp_path / "pairs.txt")
    pycolmap.match_image_pairs(database, pairing_options=options)
    with closing(sqlite3.connect(database)) as connection:
        assert connection.execute("SELECT max(rows) FROM two_view_geometries").fetchone()[0] > 100
    collection = ntn.Collection.build(database, tmp_path / "index")
    assert "blank.png" in collection
    assert collection.similar("motorcycle_left.png")[0].verified


def test_pairs_of_directory_with_sequential_and_queries(tmp_path):
    photos = write_scenes(tmp_path / "photos", [1, 2, 9, 10])
    make_rotated_crop(9).save(write_scenes(photos / "new", []) / "q.png")
    pairs = ntn.pairs(photos, k=1, sequential=1)
    assert {("new/q.png", "9.png"), ("9.png", "new/q.png")} <= set(pairs)
    assert {("2.png", "9.png"), ("9.png", "10.png")} <= set(pairs)
    assert len(set(pairs)) == len(pairs) and all(first != second for first, second in pairs)
    assert ntn.pairs(photos, k=1, queries=photos / "new") == [("new/q.png", "9.png")]


@pytest.fixture
def rig(tmp_path):
    """Two cameras whose files have equal names, and show the same two scenes."""
    left = write_scenes(tmp_path / "rig" / "left" / "images", [1, 2])
    right = write_scenes(tmp_path / "rig" / "right" / "images", [])
    for seed in (1, 2):
        make_rotated_crop(seed).save(right / f"{seed}.png")
    return left, right


RIG_PAIRS = [(f"right/images/{seed}.png", f"left/images/{seed}.png") for seed in (1, 2)]


@pytest.mark.parametrize("source_type", ["directories", "files", "list", "added", "merged"])
def test_pairs_names_are_relative_to_common_root(rig, tmp_path, caplog, source_type):
    caplog.set_level(logging.INFO)
    source = rig if source_type == "directories" else sorted(tmp_path.rglob("*.png"))
    if source_type == "list":
        (tmp_path / "list.txt").write_text("\n".join(map(str, source)))
        source = tmp_path / "list.txt"
    elif source_type == "added":
        (source := ntn.Collection.build(rig[0], tmp_path / "index")).add(rig[1])
    elif source_type == "merged":
        parts = [ntn.Collection.build(path, tmp_path / path.parent.name) for path in rig]
        source = ntn.Collection.merge(parts, tmp_path / "index").path
    assert ntn.pairs(source, k=1) == [pair[::-1] for pair in RIG_PAIRS] + RIG_PAIRS
    assert f"relative to {tmp_path / 'rig'}." in caplog.text


@pytest.mark.parametrize("is_indexed", [False, True])
def test_pairs_names_of_queries_share_root_with_source(rig, tmp_path, is_indexed):
    source = ntn.Collection.build(rig[0], tmp_path / "index").path if is_indexed else rig[0]
    invoke_cli("pairs", source, "--queries", rig[1], "-k", 1, "-o", tmp_path / "pairs.txt")
    assert (tmp_path / "pairs.txt").read_text().splitlines() == list(map(" ".join, RIG_PAIRS))


def test_pairs_names_follow_moved_source(rig, tmp_path):
    index = ntn.Collection.build(rig, tmp_path / "index")
    index.sync(rig[1].rename(rig[0].with_name("moved")))
    assert ("moved/1.png", "images/1.png") in ntn.pairs(index, k=1)


def test_pairs_does_not_pair_linked_query_with_itself(tmp_path):
    photos, queries = write_scenes(tmp_path / "db", [1, 2]), write_scenes(tmp_path / "query", [])
    make_rotated_crop(1).save(photos / "near.png")
    (queries / "link.png").symlink_to(photos / "1.png")
    assert ntn.pairs(photos, k=1, queries=queries) == [("1.png", "near.png")]


def test_pairs_keeps_entry_names_of_descriptor_files(tmp_path):
    first = write_hloc_features(
        tmp_path / "db.h5", {f"db/{n}.jpg": make_scene(n) for n in range(3)}
    )
    (tmp_path / "other").mkdir()
    second = write_hloc_features(tmp_path / "other" / "q.h5", {"query/1.jpg": make_rotated_crop(1)})
    index = ntn.Collection.build(first, tmp_path / "index")
    assert ntn.pairs(index, k=1, queries=second) == [("query/1.jpg", "db/1.jpg")]
    index.add(second)
    assert ("query/1.jpg", "db/1.jpg") in ntn.pairs(index, k=1)
    with pytest.raises(InputError, match=r"both named 'db/0\.jpg'"):
        ntn.pairs([first, shutil.copy(first, tmp_path / "copy.h5")])


def test_pairs_names_npy_files_by_path(tmp_path):
    source, queries = write_npy_files(tmp_path / "db", [1, 2]), write_npy_files(tmp_path / "q", [2])
    assert ntn.pairs(source, k=1, queries=queries) == [("q/2.npy", "db/2.npy")]


@pytest.mark.parametrize("recipe", ["default", "NTN16,VLAD,Flat"])
def test_pairs_keeps_names_of_upserted_images(tmp_path, recipe):
    index = ntn.Collection.build(write_scenes(tmp_path / "db", [1, 2]), tmp_path / "index", recipe)
    index.upsert("sku/1", make_scene(1))
    index.upsert("sku/2", write_scenes(tmp_path / "uploads", [2]) / "2.png")
    expected = [("1.png", "sku/1"), ("2.png", "sku/2"), ("sku/1", "1.png"), ("sku/2", "2.png")]
    assert ntn.pairs(index, k=1) == expected


@pytest.mark.parametrize("thread_count", [1, 2])
def test_pairs_reports_unreadable_files_and_continues(rig, tmp_path, thread_count):
    invalid_paths = [rig[0] / "0.png", rig[1] / "0.png", rig[1] / "1a.png", rig[1] / "3.png"]
    for path in invalid_paths:
        path.write_text(f"no image: {path}")
    options = ("-k", 1, "-o", tmp_path / "pairs.json", "--threads", thread_count)
    output = invoke_cli("pairs", rig[0], "--queries", rig[1], *options)
    assert json.loads((tmp_path / "pairs.json").read_text()) == list(map(list, RIG_PAIRS))
    assert all(str(path) in output.stderr for path in invalid_paths)


def test_pairs_keeps_old_output_if_every_search_fails(rig, tmp_path):
    index, path = ntn.Collection.build(rig, tmp_path / "i", "NTN16,VLAD,Flat"), tmp_path / "p.txt"
    ntn.pairs(index, path)
    expected = path.read_text()
    with pytest.raises(InputError, match=r"no image could be paired.*cannot take"):
        ntn.pairs(index, path, queries=write_npy_files(tmp_path / "arrays", [1]))
    shutil.rmtree(tmp_path / "rig")
    with pytest.raises(InputError, match=r"no image could be paired.*1\.png"):
        ntn.pairs(index, path)
    assert path.read_text() == expected


def test_pairs_refuses_name_that_text_format_cannot_hold(tmp_path):
    photos, progress_calls = write_scenes(tmp_path / "photos", [1]), []
    make_rotated_crop(1).save(photos / "=SUM(1, 2).png")
    with (
        pytest.raises(InputError, match=r"pairs\.json or pairs\.csv"),
        ntn.progress(lambda *arguments: progress_calls.append(arguments)),
    ):
        ntn.pairs(photos, tmp_path / "pairs.txt")
    assert not progress_calls
    ntn.pairs(photos, tmp_path / "pairs.csv")
    rows = list(csv.reader((tmp_path / "pairs.csv").read_text("utf-8-sig").splitlines()))
    assert rows[:2] == [["query", "match"], ["1.png", "'=SUM(1, 2).png"]]
