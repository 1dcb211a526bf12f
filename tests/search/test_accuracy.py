"""Lower bounds on real photographs, slightly under the figures in docs/benchmarks.md."""

import pytest

import ntnindex as ntn


@pytest.mark.parametrize(
    "name, min_unverified_map, min_map",
    [("objects", 97, 98.5), ("covers", 98, 99), ("landmarks", 52, 70)],
)
def test_default_preset_is_accurate_within_200_kb(
    data, tmp_path, name, min_unverified_map, min_map
):
    collection = ntn.Collection.build(data / name / "db", tmp_path)
    truth, info = data / name / "truth.json", collection.info()
    assert ntn.evaluate(collection, truth, verify=0)["mAP"] >= min_unverified_map
    assert ntn.evaluate(collection, truth)["mAP"] >= min_map
    assert (info["bytes"] - info["model_bytes"]) / len(collection) <= 200_000
    unrelated_paths = sorted((data / "photos").iterdir())[::20]
    assert not any(hits[0].verified for hits in collection.search_many(unrelated_paths, 1))


@pytest.mark.parametrize("name, min_map", [("objects", 95), ("covers", 96)])
def test_large_preset_is_accurate_within_16_kb(data, tmp_path, monkeypatch, name, min_map):
    # Each segment has a table of words, so their number must not depend on the machine's speed.
    monkeypatch.setattr("ntnindex.ingest.encode._MAX_SEGMENT_SECONDS", float("inf"))
    collection = ntn.Collection.build(data / name / "db", tmp_path / "index", "large")
    info = collection.info()
    assert (info["bytes"] - info["model_bytes"]) / info["images"] < 16000
    assert ntn.evaluate(collection, data / name / "truth.json")["mAP"] > min_map
