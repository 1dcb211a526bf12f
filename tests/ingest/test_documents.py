"""Collections of multi-page documents and RAW files."""

import json
import shutil

import numpy as np
import pytest

import ntnindex as ntn
from ntnindex.errors import InputError
from ntnindex.ingest import plan
from tests.conftest import make_rotated_crop, make_scene, run_cli, write_scenes
from tests.media.test_documents import save_pages, write_dng


def write_document(path, seeds):
    path.parent.mkdir(exist_ok=True)
    options = {"resolution": 300, "quality": 95} if path.suffix == ".pdf" else {}
    return save_pages(path, [make_scene(seed) for seed in seeds], **options)


@pytest.mark.parametrize("name", ["scan.pdf", "scan.TIFF"])
def test_build_indexes_every_page_and_sync_follows_page_count(tmp_path, name):
    path = write_document(tmp_path / "scans" / name, range(3))
    collection = ntn.Collection.build(path.parent, tmp_path / "index", metadata={name: {"box": 4}})
    assert list(collection) == [f"{name}#page={number}" for number in (1, 2, 3)]
    hit = collection.search(make_rotated_crop(1))[0]
    assert (hit.name, hit.page, hit.verified, hit.path) == (f"{name}#page=2", 2, True, path)
    assert collection.search(f"{path}#page=3")[0].page == 3
    assert collection.sync() == ntn.Changes()

    write_document(path, [5])
    collection.sync()
    (hit,) = collection.search(make_scene(5))
    assert (hit.name, hit.page, hit.metadata) == (name, None, {"box": 4})
    write_document(path, [5, 6])
    path.rename(path.with_stem("moved"))
    write_scenes(path.parent, [9])
    collection.sync(prune=True)
    assert len(collection.remove(f"moved{path.suffix}").removed) == 2


def test_sync_adds_pages_that_earlier_versions_omitted(tmp_path, monkeypatch):
    path = write_document(tmp_path / "scans" / "scan.tif", range(3))
    with monkeypatch.context() as patch:  # records as in format version 2
        patch.setattr(plan, "is_document_file", lambda path: False)
        patch.setattr("ntnindex.sources.image_source.is_document_file", lambda path: False)
        collection = ntn.Collection.build(path.parent, tmp_path / "index")
    collection.set_metadata("scan.tif", {"box": 4})
    changes = collection.sync()
    assert (len(changes.added), changes.removed) == (3, ["scan.tif"])
    hit = collection.search(make_scene(2))[0]
    assert (hit.name, hit.metadata) == ("scan.tif#page=3", {"box": 4})


def test_commands_skip_damaged_document_and_search_each_page(tmp_path):
    path = write_document(tmp_path / "scans" / "scan.pdf", range(2))
    (path.parent / "broken.pdf").write_bytes(path.read_bytes()[:300])
    result = run_cli("build", path.parent, "-o", tmp_path / "index")
    assert (
        "2 added, 1 skipped" in result.stdout and "broken.pdf: it is a damaged PDF" in result.stderr
    )
    arguments = [path, f"{path}#page=2", "--json", "-k", "1", "--html", tmp_path / "report.html"]
    rows = list(
        map(json.loads, run_cli("search", tmp_path / "index", *arguments).stdout.splitlines())
    )
    assert [(row["query"][-6:], row["hits"][0]["page"]) for row in rows] == [
        ("page=1", 1),
        ("page=2", 2),
        ("page=2", 2),
    ]
    assert (tmp_path / "report.html").read_text("utf-8").count("data:image/") == 6


def test_upsert_takes_one_page_and_refuses_several(tmp_path):
    path, collection = (
        write_document(tmp_path / "scan.tif", range(2)),
        ntn.Collection.create(tmp_path / "i"),
    )
    for image in (path, path.read_bytes()):
        with pytest.raises(InputError, match="has 2 pages"):
            collection.upsert("a", image)
    collection.upsert("a", f"{path}#page=2")
    assert collection.search(make_scene(1))[0].verified


def test_duplicates_never_pairs_raw_file_with_its_jpeg(tmp_path):
    photos = write_scenes(tmp_path / "photos", [0])
    shutil.copy(write_dng(photos / "0.dng", make_scene(0)), photos / "copy.dng")
    collection = ntn.Collection.build(photos, tmp_path / "index")
    assert all(hit.verified for hit in collection.search(make_scene(0))) and len(collection) == 3
    assert ntn.duplicates(collection) == [["0.dng", "copy.dng"]]


def test_build_takes_descriptors_despite_pdf(tmp_path):
    directory = write_document(tmp_path / "arrays" / "readme.pdf", [0]).parent
    for seed in range(3):
        np.save(directory / f"{seed}.npy", ntn.DenseSIFT()(make_scene(seed)).descriptors)
    assert list(ntn.Collection.build(directory, tmp_path / "index")) == ["0.npy", "1.npy", "2.npy"]
