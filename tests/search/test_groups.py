"""`group_by`."""

import pytest

import ntnindex as ntn
from ntnindex.errors import InputError
from ntnindex.search import groups, rank
from tests.conftest import make_rotated_crop, make_scene


@pytest.fixture(scope="module")
def collection(tmp_path_factory):
    """One group of exact copies that outrank everything, and three small groups."""
    collection = ntn.Collection.create(tmp_path_factory.mktemp("groups"))
    rows = [(f"copy{i}", make_scene(0), {"sku": "big", "tags": ["a", "b"]}) for i in range(10)]
    rows += [
        ("view", make_rotated_crop(0), {"sku": "view", "tags": "b"}),
        ("no key", make_scene(0)),
    ]
    rows += [
        (f"other{i}", make_scene(i), {"sku": [1, True][i % 2], "tags": "c"}) for i in range(1, 7)
    ]
    collection.upsert_many(rows)
    return collection


@pytest.mark.parametrize("batch_size", [1, 64])
def test_group_by_equals_first_hit_of_each_value(collection, monkeypatch, batch_size):
    monkeypatch.setattr(groups, "_RECORD_BATCH_SIZE", batch_size)
    first_hits = {}
    for hit in collection.search(make_scene(0), k=100, verify=0):
        if "sku" in hit.metadata:
            first_hits.setdefault(repr(hit.metadata["sku"]), hit)
    assert len(first_hits) == 4
    for k in (1, 3, 10):
        hits = collection.search(make_scene(0), k, verify=0, group_by="sku")
        assert hits == list(first_hits.values())[:k]


def test_group_by_looks_past_group_that_fills_ranking_and_shortlist(collection, monkeypatch):
    monkeypatch.setattr(rank, "_MIN_DEPTH", 1)
    hits = collection.search(make_scene(0), k=4, verify=4, group_by="sku")
    assert [hit.verified for hit in hits] == [True, True, False, False]
    assert sorted(repr(hit.metadata["sku"]) for hit in hits) == ["'big'", "'view'", "1", "True"]


def test_group_by_combines_with_where_lists_and_similar(collection):
    hits = collection.similar("view", group_by="sku", where={"tags": {"$ne": "c"}})
    assert [hit.name for hit in hits] == ["copy0"]
    hits = collection.search(make_scene(0), group_by="tags")
    assert [hit.metadata["tags"] for hit in hits] == [["a", "b"], "c"]
    assert collection.search(make_scene(0), group_by="absent") == []
    with pytest.raises(InputError, match="group_by must be a metadata key"):
        collection.search(make_scene(0), group_by=["sku"])
