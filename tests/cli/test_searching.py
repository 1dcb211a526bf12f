"""The output of `search`, its filters, and batches with invalid queries."""

import json
from contextlib import closing

import numpy as np
import pytest

import ntnindex as ntn
from tests.commands import invoke_cli
from tests.conftest import make_rotated_crop, write_scenes
from tests.descriptors import create_colmap_database, write_npy_files


def test_search_prints_json_line_for_each_query(workspace):
    queries = ["photos/1.png", "unrelated.png"]
    output = invoke_cli("search", "index", *queries, "-k", 3, "--json", cwd=workspace)
    present, absent = output.json_lines
    assert [present["query"], absent["query"]] == queries
    keys = ["name", "score", "verified", "inliers", "polygon", "polygons", "metadata", "page"]
    assert (list(present), list(present["hits"][0])) == (["query", "hits"], keys)
    verdicts = [(hit["verified"], hit["polygon"] is None) for hit in present["hits"][:2]]
    assert verdicts == [(True, False), (False, True)]
    assert present["hits"][0]["name"] == "1.png"
    assert [hit["verified"] for hit in absent["hits"]] == [False] * 3
    output = invoke_cli("search", "index", queries[0], "--verify", 0, "--json", cwd=workspace)
    assert output.json_lines[0]["hits"][0]["verified"] is None


def test_search_text_distinguishes_found_from_not_found(workspace):
    output = invoke_cli("search", "index", "photos/3.png", "unrelated.png", cwd=workspace)
    present, absent = output.stdout.split("unrelated.png")
    assert "verified" in present and "Not found" not in present and "Not found" in absent
    assert r"[red]\x1b[2J.png" in present


def test_search_text_names_invalid_query_with_reason(workspace):
    output = invoke_cli("search", "index", "no\x1b.png", "photos/1.png", code=1, cwd=workspace)
    name, reason, next_name, first_hit, *_ = output.stdout.splitlines()
    assert (name, next_name) == (r"no\x1b.png", "photos/1.png")
    assert reason.startswith("  Not searched: cannot read") and first_hit.endswith("1.png")
    assert "\x1b" not in output.stdout + output.stderr


def check_batch(index, valid_queries, invalid_queries, thread_count, report_path):
    """Put invalid queries first, last and between valid ones, which must keep their hits."""
    valid_queries, invalid_queries = list(map(str, valid_queries)), list(map(str, invalid_queries))
    expected = invoke_cli("search", index, *valid_queries, "--json").json_lines
    assert all(line["hits"] for line in expected)
    queries = [*invalid_queries]
    for position, query in enumerate(valid_queries):
        queries.insert(2 * position + 1, query)
    options = ("--json", "--threads", thread_count, "--html", report_path)
    output = invoke_cli("search", index, *queries, *options, code=1)
    assert [line["query"] for line in output.json_lines] == queries
    assert [line for line in output.json_lines if "error" not in line] == expected
    assert all(line["hits"] == [] for line in output.json_lines if "error" in line)
    assert all(query in output.stderr for query in invalid_queries)
    assert report_path.read_text().count("could not be read") == len(invalid_queries)


@pytest.mark.parametrize("thread_count", [1, 2])
def test_search_continues_after_invalid_images(workspace, tmp_path, thread_count):
    (tmp_path / "directory.jpg").mkdir()
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "loop.jpg").symlink_to("loop.jpg")
    (tmp_path / "truncated.png").write_bytes((workspace / "unrelated.png").read_bytes()[:200])
    for suffix in ("jpg", "npy", "npz", "h5", "db", "mp4", "txt"):
        (tmp_path / f"text.{suffix}").write_text("no image")
    np.save(tmp_path / "descriptors.npy", np.ones((9, 128), np.uint8))
    invalid_queries = [*sorted(tmp_path.iterdir()), tmp_path / "missing.jpg", "x" * 300 + ".npy"]
    valid_queries = [workspace / "photos" / f"{seed}.png" for seed in range(3)]
    check_batch(workspace / "index", valid_queries, invalid_queries, thread_count, tmp_path / "r")


@pytest.mark.parametrize("thread_count", [1, 2])
def test_search_continues_after_invalid_descriptors(workspace, tmp_path, thread_count):
    arrays = write_npy_files(tmp_path / "arrays", range(3))
    index = ntn.Collection.build(arrays, tmp_path / "index", "NTN64,SMK64")
    invalid = write_scenes(tmp_path / "invalid", [1])
    np.save(invalid / "dimension.npy", np.eye(4))
    np.save(invalid / "vector.npy", np.ones(128))
    np.save(invalid / "nan.npy", np.full((9, 128), np.nan))
    np.save(invalid / "units.npy", np.load(arrays / "0.npy") * 255)
    np.savez(invalid / "empty.npz")
    with closing(create_colmap_database(invalid / "empty.db")):
        pass
    queries = [sorted(directory.iterdir()) for directory in (arrays, invalid)]
    check_batch(index.path, *queries, thread_count, tmp_path / "report.html")


@pytest.fixture(scope="module")
def catalog(tmp_path_factory):
    """Four products. The query `1.png` also matches `near.png`, of the same product."""
    directory = tmp_path_factory.mktemp("catalog")
    make_rotated_crop(1).save(write_scenes(directory / "photos", range(4)) / "near.png")
    (directory / "products.csv").write_text(
        "name,sku,year\r\n0.png,000,2019\r\n1.png,007,2020\r\nnear.png,007,2021\r\n"
        "2.png,020,2022\r\nabsent.png,999,2023\r\n",
        "utf-8-sig",
    )
    output = invoke_cli(
        "build", "photos", "-o", "index", "--metadata", "products.csv", cwd=directory
    )
    assert output.stdout == "index holds 5 images: 5 added, 1 metadata row unmatched.\n"
    assert "absent.png" in output.stderr
    return directory


def search_catalog(catalog, *options):
    output = invoke_cli("search", "index", "photos/1.png", "--json", *options, cwd=catalog)
    return {hit["name"]: hit["metadata"] for hit in output.json_lines[0]["hits"]}


def test_search_where_filters_by_metadata_of_csv(catalog):
    assert search_catalog(catalog, "--where", '{"sku": "007"}') == {
        "1.png": {"sku": "007", "year": 2020},
        "near.png": {"sku": "007", "year": 2021},
    }
    recent = search_catalog(catalog, "--where", '{"year": {"$gt": 2020}}')
    assert list(recent) == ["near.png", "2.png"]
    assert search_catalog(catalog, "--where", '{"sku": {"$exists": false}}') == {"3.png": {}}
    assert search_catalog(catalog, "--where", '{"sku": 7}') == {}


def test_search_group_by_returns_best_hit_of_each_value(catalog):
    names = list(search_catalog(catalog, "--group-by", "sku"))
    assert (names[0], sorted(names)) == ("1.png", ["0.png", "1.png", "2.png"])
    options = ("--group-by", "sku", "--where", '{"year": {"$gt": 2020}}', "-k", 1)
    assert list(search_catalog(catalog, *options)) == ["near.png"]


def test_add_metadata_updates_indexed_images_from_json_lines(tmp_path):
    photos, table = write_scenes(tmp_path / "photos", [1]), tmp_path / "rows.jsonl"
    index = ntn.Collection.build(photos, tmp_path / "index", metadata={"1.png": {"sku": "1"}})
    write_scenes(photos, [2])
    rows = [{"name": "1.png", "tags": ["red"]}, {"name": "2.png", "sku": "2"}]
    table.write_text("\n".join(map(json.dumps, rows)))
    invoke_cli("add", index.path, photos, "--metadata", table)
    assert list(map(index.get_metadata, index)) == [{"sku": "1", "tags": ["red"]}, {"sku": "2"}]
