"""Precomputed descriptors from hloc, COLMAP and NumPy."""

import pickle
from contextlib import closing

import numpy as np
import pytest

import ntnindex as ntn
from ntnindex.errors import MismatchError
from tests.commands import invoke_cli
from tests.conftest import make_rotated_crop, make_scene, write_scenes
from tests.descriptors import (
    create_colmap_database,
    extract_keypoints,
    insert_colmap_image,
    write_hloc_features,
    write_npy_files,
)


@pytest.fixture(scope="module")
def hloc_path(tmp_path_factory):
    images = {f"db/{seed}.jpg": make_scene(seed) for seed in range(5)}
    images |= {"query/2.jpg": make_rotated_crop(2), "db/blank.jpg": None}
    return write_hloc_features(tmp_path_factory.mktemp("hloc") / "features.h5", images)


def test_hloc_features_are_indexed_searched_and_verified(hloc_path, tmp_path):
    invoke_cli("build", hloc_path, "-o", tmp_path / "index")
    collection = ntn.Collection.open(tmp_path / "index")
    assert list(collection) == [*(f"db/{n}.jpg" for n in range(5)), "db/blank.jpg", "query/2.jpg"]
    lines = invoke_cli("search", collection.path, hloc_path, "-k", 2, "--json").json_lines
    results = {line["query"]: line["hits"] for line in lines}
    assert results["db/blank.jpg"] == []
    verdicts = [(hit["name"], hit["verified"]) for hit in results["query/2.jpg"]]
    assert verdicts == [("query/2.jpg", True), ("db/2.jpg", True)]
    assert collection.sync().added == []
    assert len(collection.remove(hloc_path).removed) == 7


def test_descriptor_type_mismatch_names_both_types(hloc_path, tmp_path, model_collection):
    collection = ntn.Collection.build(hloc_path, tmp_path / "index")
    np.save(tmp_path / "other.npy", np.ones((9, 256), np.uint8))
    for call, message in [
        (lambda: collection.add(tmp_path / "other.npy"), "128 floats.*256 bytes"),
        (lambda: collection.search(tmp_path / "other.npy"), "128 floats.*256 bytes"),
        (lambda: collection.search(make_scene(1)), "128 floats.*an image"),
        (
            lambda: model_collection.search(tmp_path / "other.npy"),
            "features from images.*256 bytes",
        ),
    ]:
        with pytest.raises(MismatchError, match=message):
            call()
    assert len(collection) == 7


def write_asmk_codebook(path, centroids):
    content = {"type": "Codebook", "params": {"size": 500}, "state": {"centroids": centroids}}
    path.write_bytes(pickle.dumps(content))
    return path


def test_numpy_files_are_indexed_with_asmk_codebook(tmp_path):
    directory = write_scenes(tmp_path / "arrays", [])
    descriptors, frames = zip(
        *(extract_keypoints(make_scene(seed)) for seed in range(4)), strict=True
    )
    np.save(directory / "plain.npy", descriptors[0])
    np.savez(directory / "keypoints.npz", descriptors=descriptors[1], keypoints=frames[1][:, :2])
    np.savez(directory / "many.npz", two=descriptors[2], three=descriptors[3])
    centroids = np.concatenate(descriptors)[:4000].reshape(500, 8, 128).mean(1)
    codebook_path = write_asmk_codebook(tmp_path / "words.pkl", centroids)
    np.testing.assert_array_equal(ntn.read_asmk_codebook(codebook_path).centroids, centroids)

    invoke_cli("build", directory, "-o", tmp_path / "index", "--codebook", codebook_path)
    collection = ntn.Collection.open(tmp_path / "index")
    assert collection.info()["trained_on"] is None
    queries = [directory / "plain.npy", directory / "keypoints.npz", descriptors[3]]
    verdicts = [(hits[0].name, hits[0].verified) for hits in collection.search_many(queries)]
    assert verdicts == [("plain.npy", None), ("keypoints.npz", True), ("three", None)]


@pytest.mark.parametrize("source_type", ["npy", "colmap", "images"])
@pytest.mark.parametrize("scale", [1 / 512, 1 / 4, 4, 255])
def test_build_refuses_codebook_in_other_units(tmp_path, source_type, scale):
    centroids = np.float32(ntn.DenseSIFT()(make_scene(9)).descriptors[::8]) * scale
    if source_type == "npy":
        source, centroids = write_npy_files(tmp_path / "arrays", range(2)), centroids / 255
    elif source_type == "colmap":
        with closing(create_colmap_database(source := tmp_path / "colmap.db")) as database:
            insert_colmap_image(database, 1)
    else:
        source = write_scenes(tmp_path / "photos", range(2))
    options = ("--codebook", write_asmk_codebook(tmp_path / "words.pkl", centroids))
    options += ("--recipe", "NTN,ASMK64") * (source_type == "images")
    output = invoke_cli("build", source, "-o", tmp_path / "index", *options, code=1)
    assert "different units" in output.stderr and not (tmp_path / "index").exists()


INVALID_ARRAYS = {
    "pose": np.eye(4),
    "scalar": np.float32(1),
    "vector": np.ones(128),
    "batch": np.ones((2, 2, 2, 128)),
    "wide": np.ones((2, 4096)),
    "columnless": np.ones((3, 0)),
    "bytes": np.ones((3, 128), np.uint8),
    "nan": np.full((3, 128), np.nan),
    "huge": np.full((3, 128), 1e30, np.float32),
    "complex": np.ones((3, 128), complex),
    "text": np.full((3, 128), "a"),
    "record": np.ones((3, 128), "f4,f4"),
    "pickled": np.array([{"a": 1}]),
}


@pytest.mark.parametrize("recipe, thread_count", [("default", 1), ("default", 2), ("compact", 2)])
def test_build_and_add_skip_invalid_npy_files_by_name(tmp_path, recipe, thread_count):
    directory = write_npy_files(tmp_path / "arrays", range(1, 5))
    valid_paths = sorted(directory.iterdir())
    for index, (name, array) in enumerate(INVALID_ARRAYS.items()):
        np.save(directory / f"{index % 6}{name}.npy", array)  # before, among and after valid ones
    (directory / "0empty.npy").touch()
    (directory / "2truncated.npy").write_bytes(valid_paths[0].read_bytes()[:999])
    invalid_paths = set(directory.iterdir()) - set(valid_paths)
    with ntn.threads(thread_count):
        collection = ntn.Collection.build(directory, tmp_path / "index", recipe)
        extended = ntn.Collection.create(tmp_path / "extended", model=collection)
        all_changes = [collection.changes, extended.add(directory)]
    for changes in all_changes:
        assert changes.added == [path.name for path in valid_paths]
        assert set(changes.skipped) == invalid_paths
        assert all(path.name in reason for path, reason in changes.skipped.items())
    top_names = [hits[0].name for hits in collection.search_many(valid_paths)]
    assert top_names == list(collection)


def test_build_skips_invalid_entry_of_npz_file(tmp_path):
    arrays = {f"{seed}.jpg": extract_keypoints(make_scene(seed))[0][::4] for seed in range(3)}
    np.savez(tmp_path / "all.npz", pose=np.eye(4), **arrays, labels=np.arange(3))
    output = invoke_cli("build", tmp_path / "all.npz", "-o", tmp_path / "index")
    assert list(ntn.Collection.open(tmp_path / "index")) == list(arrays)
    assert "pose" in output.stderr and "labels" in output.stderr


@pytest.mark.parametrize("keypoint_count", [50, 64])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_read_descriptors_detects_transposed_npz(tmp_path, rng, keypoint_count, is_transposed):
    expected = np.float32(rng.normal(size=(keypoint_count, 64)))
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    descriptors, keypoints = expected.T if is_transposed else expected, np.ones((keypoint_count, 2))
    np.savez(tmp_path / "a.npz", descriptors=descriptors, keypoints=keypoints)
    ((_, features),) = ntn.read_descriptors(tmp_path / "a.npz")
    np.testing.assert_array_equal(features.descriptors, expected)


@pytest.mark.parametrize("name", ["real/colmap.db", "link.db", "LINK.DB", "alias/colmap.db"])
def test_colmap_rows_in_wal_are_read_and_synced(tmp_path, name):
    (tmp_path / "real").mkdir()
    (tmp_path / "alias").symlink_to("real")
    if "/" not in name:
        (tmp_path / name).symlink_to("real/colmap.db")
    with closing(create_colmap_database(tmp_path / "real" / "colmap.db")) as database:
        expected = insert_colmap_image(database, 1)
        ((entry, features),) = ntn.read_descriptors(tmp_path / name)
        assert entry == "1.jpg" and np.array_equal(features.descriptors, expected)
        collection = ntn.Collection.build(tmp_path / name, tmp_path / "index", "NTN16,SMK64")
        insert_colmap_image(database, 2)
        assert collection.sync().added == ["2.jpg"]
