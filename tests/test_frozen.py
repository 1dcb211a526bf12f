"""Indexes of every format version still open whole, give the same results, and accept changes.

Never edit the files of a released version. `tests/frozen/generate.py` writes the current one.
"""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ntnindex as ntn
from ntnindex._files.checksummed import FORMAT_VERSION
from ntnindex.errors import InputError
from ntnindex.ingest.changes import Changes
from tests.conftest import make_scene, write_scenes
from tests.storage.helpers import find_top_name, read_metadata, read_previews

FROZEN_DIRECTORY = Path(__file__).parent / "frozen"


@pytest.fixture(name="frozen", params=range(1, FORMAT_VERSION + 1), ids="v{}".format)
def get_version_directory(request):
    return FROZEN_DIRECTORY / f"v{request.param}"


@pytest.fixture(name="collection")
def copy_frozen_collection(frozen, tmp_path):
    return ntn.Collection.open(shutil.copytree(frozen / "collection", tmp_path / "index"))


def read_answers(frozen):
    return json.loads((frozen / "answers.json").read_text())


def assert_stored_results(collection, frozen):
    expected = read_answers(frozen)["collection"]
    collection.check()
    # Unverified scores change if the extractors or the coding do.
    scores = {hit.name: hit.score for hit in collection.search(frozen / "query.png", verify=0)}
    assert scores == pytest.approx(expected["scores"], rel=0.02)
    hit = collection.search(frozen / "query.png")[0]
    np.testing.assert_allclose(hit.polygon, expected["polygon"], atol=4)


def test_collection_gives_stored_results(collection, frozen, tmp_path):
    assert_stored_results(collection, frozen)
    assert collection.search(frozen / "query.png", where={"absent": 1}) == []
    assert f"v{collection.info()['format_version']}" == frozen.name
    collection.add(write_scenes(tmp_path / "more", [50]))
    collection.compact()
    names = sorted(read_answers(frozen)["collection"]["scores"])
    assert list(collection) == [*names, "more/50.png"]
    assert collection.info()["format_version"] == FORMAT_VERSION


def test_collection_accepts_upserts_and_metadata(collection):
    collection.set_metadata("2.png", {"label": "old"})
    assert collection.upsert("3.png", make_scene(50), {"label": "new"}).updated == ["3.png"]
    assert find_top_name(collection, 50) == "3.png"
    assert [hit.name for hit in collection.search(make_scene(2), where={"label": "old"})] == [
        "2.png"
    ]
    collection.check()


def test_collection_syncs_without_its_missing_source(collection, tmp_path):
    with pytest.raises(InputError, match="/photos is missing"):
        collection.sync()
    collection.add(more := write_scenes(tmp_path / "more", [50]))
    write_scenes(more, [51])
    changes = collection.sync(prune=True)
    assert changes == Changes(added=["more/51.png"], removed=["1.png", "2.png", "3.png"])
    collection.check()


def test_collection_merges_with_current_version(collection, frozen, tmp_path):
    other = ntn.Collection.create(tmp_path / "other", model=collection)
    other.upsert("new", make_scene(50), {"label": "new"})
    merged = ntn.Collection.merge([other, collection], tmp_path / "merged")
    assert read_metadata(merged) == read_metadata(other) | read_metadata(collection)
    merged.remove("new")
    assert_stored_results(merged, frozen)


@pytest.mark.parametrize("frozen", range(3, FORMAT_VERSION + 1), indirect=True, ids="v{}".format)
def test_collection_keeps_metadata_and_previews(collection, frozen):
    expected = read_answers(frozen)["collection"]
    assert collection.digests() == expected["digests"]
    assert read_metadata(collection) == {"2.png": {}, "3.png": {}} | expected["metadata"]
    for where, names in [
        ({"sku": "007", "tags": "é", "stock.count": 3}, ["1.png"]),
        ({"price": {"$gt": 10}, "sold": True}, ["upload"]),
    ]:
        assert [hit.name for hit in collection.search(make_scene(4), where=where)] == names
    preview = Image.open(io.BytesIO(read_previews(collection)["upload"]))
    assert collection.search(preview)[0].name == "upload"


def test_saved_indexes_give_stored_results(frozen):
    saved = read_answers(frozen)
    for name, expected in saved["indexes"].items():
        index, rows = ntn.read_index(frozen / name), np.array(saved["query"])
        scores, ids = index.search([rows] if index.recipe.startswith("NTN") else rows[:1], 3)
        assert (index.recipe, ids[0].tolist()) == (expected["recipe"], expected["ids"])
        np.testing.assert_allclose(scores[0], expected["scores"], rtol=1e-3)
