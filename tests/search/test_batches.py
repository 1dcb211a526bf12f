"""A batch of searches gives each query the hits of a single search."""

import pytest

import ntnindex as ntn
from ntnindex.errors import ImageError, InputError
from ntnindex.ingest import encode
from ntnindex.search import rank
from tests.conftest import make_rotated_crop, make_scene, write_scenes


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    directory = write_scenes(tmp_path_factory.mktemp("photos"), range(110))
    for seed in range(6):
        make_rotated_crop(seed).save(directory / f"near{seed}.png")
    return directory


@pytest.mark.parametrize("depth", [1000, 3])
def test_batches_and_segments_change_no_hit(photos, tmp_path, monkeypatch, depth):
    monkeypatch.setattr(rank, "_MIN_DEPTH", depth)
    single = ntn.Collection.build(photos, tmp_path / "single")
    monkeypatch.setattr(encode, "MAX_SEGMENT_IMAGES", 11)
    split = ntn.Collection.build(photos, tmp_path / "split")
    assert single.info()["segments"] == 1 < split.info()["segments"]
    queries, names = [make_scene(seed).rotate(9) for seed in range(70)], list(single)[::-1]
    expected = [single.search(query, 4, verify=6) for query in queries]
    assert list(split.search_many(queries, 4, verify=6)) == expected
    assert list(split.similar_many(names, 4, 6)) == [single.similar(name, 4, 6) for name in names]
    assert single.similar("near2.png")[0].name == "2.png"


@pytest.mark.parametrize("thread_count", [1, 2])
def test_search_many_isolates_invalid_queries(model_collection, tmp_path, caplog, thread_count):
    valid_positions = {1: 900, 2: 901, 62: 902, 65: 903}  # around the end of a batch of 64
    invalid_queries = [tmp_path / "missing.jpg", b"no image", None, tmp_path / "missing.npy", ""]
    queries = [
        make_scene(valid_positions[i]) if i in valid_positions else invalid_queries[i % 5]
        for i in range(68)
    ]
    with ntn.threads(thread_count):
        results = list(model_collection.search_many(queries))
    assert {i: hits for i, hits in enumerate(results) if hits or not hits.error} == {
        i: model_collection.search(make_scene(seed)) for i, seed in valid_positions.items()
    }
    assert len(results) == 68 and results[65][0].name == "903.png"
    assert isinstance(results[0].error, ImageError) and "missing.jpg" in str(results[0].error)
    assert caplog.text.count("Skipped query") == 64


def test_similar_many_isolates_unknown_name(model_collection):
    unknown, known = model_collection.similar_many(["unknown.png", "900.png"])
    assert isinstance(unknown.error, InputError) and "unknown.png" in str(unknown.error)
    assert known == model_collection.similar("900.png")
