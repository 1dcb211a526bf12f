"""`Codebook`: training, approximate search, serialization and input validation."""

import pickle
import tracemalloc

import faiss
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import ntnindex as ntn
from ntnindex.codebooks.graph import WordGraph
from ntnindex.codebooks.sample import draw_sample
from ntnindex.errors import InputError
from tests.conftest import SAMPLES, make_scene

TRAINING_IMAGE_NAMES = [
    "astronaut.png",
    "brick.png",
    "coffee.png",
    "camera.png",
    "coins.png",
    "rocket.jpg",
]


@pytest.fixture(scope="module")
def training_items():
    return [ntn.DenseSIFT.phow()(SAMPLES / name) for name in TRAINING_IMAGE_NAMES]


@pytest.fixture(scope="module")
def codebook(training_items):
    return ntn.Codebook.train(training_items, 2048, iterations=5)


@pytest.fixture(scope="module")
def query_item():
    return ntn.DenseSIFT.phow()(SAMPLES / "motorcycle_left.png")


@pytest.mark.parametrize("best", [1, 5])
@pytest.mark.parametrize("search", ["walk", "probe", "auto"])
def test_approximate_search_reaches_agreement_with_fewer_distances(
    codebook, query_item, search, best
):
    exact = codebook.nearest(query_item, best, "exact")
    for agreement in (0.97, 0.99):
        actual = codebook.nearest(query_item, best, search, agreement=agreement)
        assert np.mean(actual.distances <= exact.distances[:, -1:]) > agreement - 0.01
        assert actual.evaluated < exact.evaluated * 0.6


@pytest.mark.parametrize("scale", [1, 1 / 255])
def test_sketched_kmeans_has_low_distortion(training_items, codebook, query_item, scale):
    index = ntn.index_factory(128, "NTN2048_probe_agree90,ASMK64")
    index.train(
        ntn.Features(item.descriptors * scale, layouts=item.layouts) for item in training_items
    )
    sketched = pickle.loads(pickle.dumps(index.codebook))
    item = ntn.Features(query_item.descriptors * scale, layouts=query_item.layouts)
    exact = sketched.nearest(item, search="exact")
    assert exact.distances.mean() / scale**2 < 1.05 * codebook.nearest(query_item).distances.mean()
    for search in ("auto", "walk"):  # the walk uses the fallback graph
        assert np.mean(sketched.assign(item, search) == exact.words[:, 0]) > 0.96


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_assign_is_exact_for_small_batch(isa, codebook, query_item, dtype):
    rows = query_item.descriptors[::3000].astype(dtype)
    np.testing.assert_array_equal(codebook.assign(rows), cdist(rows, codebook.centroids).argmin(1))
    for invalid_value, message in ((np.nan, "NaN"), (np.inf, "infinity"), (1e16, "beyond")):
        with pytest.raises(InputError, match=message):
            codebook.assign(
                np.float32([rows[0], np.where(np.arange(128) == 5, invalid_value, 0), rows[1]])
            )


@pytest.mark.parametrize("with_sample", [True, False])
def test_walk_reaches_agreement_with_float_centroids(
    codebook, training_items, query_item, with_sample
):
    rows = np.concatenate([item.descriptors for item in training_items]) / 255
    float_codebook = ntn.Codebook(
        (codebook.centroids + 0.3) / 255, sample=rows if with_sample else None
    )
    item = ntn.Features(query_item.descriptors / 255, layouts=query_item.layouts)
    assert (
        np.mean(float_codebook.assign(item, "walk") == float_codebook.assign(item, "exact")) > 0.97
    )


@pytest.mark.parametrize("word_count", [1, 40, 200, 600])
def test_uncalibrated_probe_reaches_agreement_without_training_graph(
    training_items, query_item, monkeypatch, word_count
):
    monkeypatch.delattr(WordGraph, "train")
    rows = training_items[0].descriptors[::7][:4000]  # too few to hold out a validation set
    original = ntn.Codebook.train(rows, word_count, iterations=3)
    assert "cells" not in original.to_arrays()
    restored = ntn.Codebook.from_arrays(original.to_arrays())
    exact = original.assign(query_item, "exact")
    for agreement in (0.88, 0.97):
        words = restored.assign(query_item, "probe", agreement=agreement)
        assert np.mean(words == exact) > agreement
        np.testing.assert_array_equal(
            words, original.assign(query_item, "probe", agreement=agreement)
        )


def test_fallback_models_do_not_change_codebook(codebook, query_item):
    uncalibrated = ntn.Codebook(codebook.centroids[:300])
    expected = uncalibrated.assign(query_item, "probe")
    uncalibrated.assign(query_item, "walk")
    np.testing.assert_array_equal(uncalibrated.assign(query_item, "probe"), expected)
    assert uncalibrated.nearest(query_item).evaluated == 300 * len(query_item)
    assert set(uncalibrated.to_arrays()) == {"centroids", "offset", "step"}


@pytest.mark.parametrize("image_count", [1, 3])
def test_tiny_index_searches_after_loading_without_training_graph(
    tmp_path, monkeypatch, image_count
):
    items = [ntn.DenseSIFT()(make_scene(seed)) for seed in range(image_count)]
    index = ntn.index_factory(128, "NTN_probe_agree88,ASMK128")
    index.train(items)
    index.add(items)
    ntn.write_index(index, tmp_path / "tiny.index")
    monkeypatch.delattr(WordGraph, "train")
    scores, ids = ntn.read_index(tmp_path / "tiny.index").search(items, 1)
    assert ids.ravel().tolist() == list(range(image_count))
    np.testing.assert_allclose(scores, 1, rtol=1e-4)


def test_walk_reaches_agreement_on_noise(rng):
    codebook = ntn.Codebook.train(rng.normal(size=(60000, 16)), 1024, iterations=3)
    grid = rng.normal(size=(80, 80, 16))
    assert np.mean(codebook.assign(grid, "walk") == codebook.assign(grid, "exact")) > 0.965


def test_assign_output_shape_follows_item(codebook, query_item):
    grid = query_item.grids[0][:9, :7]
    expected = cdist(grid.reshape(63, 128), codebook.centroids).argmin(axis=1)
    np.testing.assert_array_equal(codebook.assign(grid, search="exact"), expected.reshape(9, 7))
    assert codebook.assign(grid, best=3).shape == (9, 7, 3)
    assert codebook.assign(grid.reshape(63, 128), "walk").shape == (63,)
    assert codebook.assign(np.empty((0, 128))).shape == (0,)
    assert codebook.assign(np.empty((0, 5, 128)), "walk").shape == (0, 5)


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int64, ">f4"])
def test_assign_accepts_any_dtype_and_strides(codebook, query_item, dtype):
    rows = query_item.descriptors[:600]
    strided = np.asfortranarray(rows.astype(dtype))[::3]
    strided.flags.writeable = False
    np.testing.assert_array_equal(codebook.assign(strided), codebook.assign(rows[::3]))


def test_assign_is_invariant_to_threads_and_pickling(codebook, query_item):
    with ntn.threads(3):
        words = codebook.assign(query_item)
    with ntn.threads(1):
        np.testing.assert_array_equal(
            pickle.loads(pickle.dumps(codebook)).assign(query_item), words
        )


@pytest.mark.parametrize("word_count, scale", [(64, None), (1024, None), (64, 0.01)])
def test_kmeans_distortion_matches_faiss(training_items, rng, word_count, scale):
    rows = rng.permutation(np.concatenate([item.descriptors for item in training_items]))[:45000]
    rows = rows if scale is None else np.float32(rows * scale)
    faiss_kmeans = faiss.Kmeans(128, word_count, niter=20)
    faiss_kmeans.train(np.float32(rows))
    distortion, faiss_distortion = (
        faiss.knn(np.float32(rows), centroids, 1)[0].mean()
        for centroids in (ntn.Codebook.train(rows, word_count).centroids, faiss_kmeans.centroids)
    )
    assert distortion < 1.01 * faiss_distortion


def test_train_is_seeded_and_handles_duplicates(rng):
    rows = np.repeat(rng.normal(size=(5, 8)), 40, axis=0)
    first, second = (ntn.Codebook.train(rows, 12, seed=3) for _ in range(2))
    np.testing.assert_array_equal(first.centroids, second.centroids)
    assert first.nearest(rows, search="walk").distances.max() < 1e-9


def test_draw_sample_is_uniform_in_bounded_memory():
    tracemalloc.start()
    sample = draw_sample((np.full((5000, 64), i, np.uint8) for i in range(200)), 20000)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 12e6  # of 64 MB
    assert len(sample.rows) == 20000
    assert 60 < np.bincount(sample.rows[:, 0]).min() <= np.bincount(sample.rows[:, 0]).max() < 140


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda codebook: codebook.assign(np.zeros((4, 64))), "dimension 128, got 64"),
        (lambda codebook: codebook.assign(np.zeros(128)), r"got shape \(128,\)"),
        (lambda codebook: codebook.assign(np.full((1, 128), np.nan)), "NaN"),
        (lambda codebook: codebook.assign(np.full((1, 128), -np.inf)), "infinity"),
        (lambda codebook: codebook.assign([["a"] * 128]), "real numbers"),
        (lambda codebook: codebook.assign([[1, 2], [3]]), "rectangular"),
        (
            lambda codebook: codebook.assign(np.zeros((1, 128)), search="fast"),
            "search must be one of",
        ),
        (lambda codebook: codebook.assign(np.zeros((1, 128)), best=0), "best must be from 1"),
        (lambda codebook: ntn.Codebook.train(np.zeros((5, 8)), 6), "6 words need at least"),
        (
            lambda codebook: codebook.nearest(np.zeros((2, 128)), hints=[0]),
            r"hints .* shape \(2,\), got",
        ),
        (
            lambda codebook: codebook.assign(np.zeros((1, 128)), hints=[2048]),
            "hints must be words from 0 to 2047",
        ),
        (lambda codebook: ntn.Codebook.train([], 6), "no items"),
        (lambda codebook: ntn.Codebook(np.zeros((2, 2049))), "from 1 to 2,048"),
    ],
)
def test_codebook_rejects_invalid_input(codebook, call, message):
    with pytest.raises(InputError, match=message):
        call(codebook)
