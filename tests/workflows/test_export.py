import json

import h5py
import numpy as np
import pytest

import ntnindex as ntn
from ntnindex.errors import InputError
from tests.commands import invoke_cli
from tests.conftest import make_rotated_crop, make_scene, write_scenes
from tests.descriptors import write_hloc_features


def read_hloc_vectors(path):
    """Return each group's global descriptor by name, as hloc finds them."""
    with h5py.File(path) as file:
        file.visit((keys := []).append)
        datasets = [file[key] for key in keys if isinstance(file[key], h5py.Dataset)]
        return {d.parent.name.strip("/"): d.parent["global_descriptor"][()] for d in datasets}


def test_export_gives_numpy_and_hloc_equal_rankings(tmp_path):
    images = {f"db/{seed}.jpg": make_scene(seed) for seed in range(5)}
    images |= {"query/2.jpg": make_rotated_crop(2), "db/blank.jpg": None}
    source = write_hloc_features(tmp_path / "features.h5", images)
    collection = ntn.Collection.build(source, tmp_path / "index", "compact")
    invoke_cli("export", collection.path, "-o", tmp_path / "v.npy")
    names, vectors = json.loads((tmp_path / "v.json").read_text()), np.load(tmp_path / "v.npy")
    assert names == ntn.export_vectors(collection, tmp_path / "v.h5") == list(collection)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)
    assert names[np.argsort(vectors @ vectors[-1])[-2]] == "db/2.jpg"

    hloc_vectors = np.stack(list(map(read_hloc_vectors(tmp_path / "v.h5").pop, names)))
    cosines, hloc_scores = vectors @ vectors.T, hloc_vectors @ hloc_vectors.T
    assert cosines.min() < 0 < hloc_scores.min()  # hloc drops scores under its min_score=0
    np.testing.assert_allclose(hloc_scores, (1 + cosines) / 2, atol=2e-3)
    np.testing.assert_allclose(hloc_vectors[:, :-1] * np.hypot(1, 1.001), vectors, atol=1e-6)


def test_export_of_opposite_vectors_has_positive_hloc_score(tmp_path):
    source = write_scenes(tmp_path / "photos", [1, 2])
    collection = ntn.Collection.build(source, tmp_path / "index", "NTN16,VLAD,Flat")
    (_, first), (_, second) = collection.vectors()
    assert first @ second < -0.5  # the residuals of the two training images cancel
    ntn.export_vectors(collection, tmp_path / "v.h5")
    first, second = read_hloc_vectors(tmp_path / "v.h5").values()
    assert first @ second > 0


def test_export_names_for_hloc_equal_those_of_pairs(tmp_path):
    sources = [write_scenes(tmp_path / "left", [1, 2]), write_scenes(tmp_path / "right", [1])]
    (sources[0] / "broken.png").write_text("no image")
    expected = ["left/1.png", "left/2.png", "right/1.png"]
    assert ntn.export_vectors(sources, tmp_path / "v.h5") == expected
    assert list(read_hloc_vectors(tmp_path / "v.h5")) == expected
    assert [name for name, _ in ntn.pairs(sources, k=1)] == expected


def test_export_refuses_unusable_index_and_writes_nothing(tmp_path, model_collection):
    photos, output = write_scenes(tmp_path / "photos", [1, 2]), write_scenes(tmp_path / "out", [])
    collection = ntn.Collection.build(photos, tmp_path / "index", "NTN16,VLAD,Flat")

    def check_error(source, name, message):
        with pytest.raises(InputError, match=message):
            ntn.export_vectors(source, output / name)
        assert not list(output.iterdir())

    check_error(collection, "v.csv", r"\.npy or \.h5")
    check_error(model_collection, "v.npy", "no global vectors")
    check_error(ntn.Collection.create(tmp_path / "empty", model=collection), "v.npy", "no images")
    collection.upsert("/absolute", photos / "1.png")
    check_error(collection, "v.h5", "cannot hold the name '/absolute'")
    collection.upsert("/absolute", make_scene(1))
    check_error(collection, "v.npy", "upserted from memory")
    make_scene(3).save(photos / "2.png")
    check_error(collection, "v.npy", r"2\.png is missing, or has changed")
