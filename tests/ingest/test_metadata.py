"""Metadata that is given to `build` and `add`."""

import unicodedata

import pytest

import ntnindex as ntn
from ntnindex.errors import InputError
from tests.conftest import make_scene, write_scenes


def read_all_metadata(collection):
    return {name: collection.get_metadata(name) for name in collection}


@pytest.fixture
def photos(tmp_path):
    return write_scenes(tmp_path / "photos", range(2))


def test_build_matches_rows_by_name_or_path(photos, tmp_path, caplog):
    write_scenes(photos / "sub", [2])
    make_scene(3).save(photos / unicodedata.normalize("NFD", "é.png"))
    (tmp_path / "m.csv").write_text(
        "name,n\n0.png,0\nphotos/1.png,1\nsub\\2.png,2\né.png,3\n2.png,4", "utf-8"
    )
    collection = ntn.Collection.build(photos, tmp_path / "index", metadata=tmp_path / "m.csv")
    assert [collection.search(make_scene(n))[0].metadata for n in range(4)] == [
        {"n": n} for n in range(4)
    ]
    assert collection.changes.unmatched == ["2.png"] and "'2.png'" in caplog.text


def test_add_updates_only_given_keys_and_keeps_id_column_as_text(photos, tmp_path):
    metadata = {"0.png": {"sku": "007", "a": 1, "b": 2}, "1.png": {"a": 1}}
    collection = ntn.Collection.build(photos, tmp_path / "index", metadata=metadata)
    (tmp_path / "m.csv").write_text("name,sku,b\n0.png,17,\n2.png,18,5")
    changes = collection.add(write_scenes(photos, [2]), metadata=tmp_path / "m.csv")
    assert changes == ntn.Changes(added=["2.png"], updated=["0.png"])
    assert read_all_metadata(collection) == {
        "0.png": {"sku": "17", "a": 1},
        "1.png": {"a": 1},
        "2.png": {"sku": "18", "b": 5},
    }
    assert collection.add(photos, metadata=tmp_path / "m.csv") == ntn.Changes()


def test_add_refuses_row_that_fits_two_images(photos, tmp_path):
    collection = ntn.Collection.build(photos, tmp_path / "index")
    second = write_scenes(tmp_path / "second", [0, 5])
    with pytest.raises(InputError, match=r"could mean .* 'second/0\.png'"):
        collection.add(second, metadata={"0.png": {"n": 1}})
    assert len(collection) == 2
    collection.add(
        second, metadata={"0.png": {"n": 1}, "second/0.png": {"n": 2}, "5.png": {"n": 3}}
    )
    assert [values.get("n") for values in read_all_metadata(collection).values()] == [1, None, 2, 3]


def test_metadata_survives_edit_of_its_file(photos, tmp_path):
    collection = ntn.Collection.build(photos, tmp_path / "index", metadata={"0.png": {"a": 1}})
    make_scene(7).save(photos / "0.png")
    assert collection.add(photos, metadata={"0.png": {"b": 2}}).updated == ["0.png"]
    make_scene(8).save(photos / "0.png")
    collection.sync()
    (hit,) = collection.search(make_scene(8), where={"a": 1, "b": 2})
    assert (hit.name, hit.verified) == ("0.png", True)
    collection.check()


def test_build_with_invalid_metadata_leaves_nothing(photos, tmp_path):
    (tmp_path / "m.jsonl").write_text('{"name": "0.png", "price": NaN}')
    with pytest.raises(InputError, match=r"'0\.png'.*'price'.*nan"):
        ntn.Collection.build(photos, tmp_path / "index", metadata=tmp_path / "m.jsonl")
    assert not (tmp_path / "index").exists()
