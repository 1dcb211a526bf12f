"""Each kernel against its defining double sum, and against the asmk package."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import ntnindex as ntn
from benchmarks.peers import asmk as asmk_peer
from ntnindex._native.matching import binarize
from ntnindex.index_files import serialize_model
from tests.conftest import SAMPLES, require_available
from tests.indexes.synthetic import make_items

ITEMS = make_items(8)
CODEBOOK = ntn.Codebook(np.concatenate(make_items(3, seed=1))[:40] + 0.1)


def group_residuals(item, assignments):
    """Return {word: the residuals of its descriptors}."""
    words = np.argsort(cdist(item, CODEBOOK.centroids), axis=1)[:, :assignments]
    return {c: item[(words == c).any(axis=1)] - CODEBOOK.centroids[c] for c in np.unique(words)}


def normalize(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def compute_word_similarity(name, model_arrays, word, x, y, alpha, tau):
    """Return M(X_c, Y_c), where y is the stored side."""

    def apply_selectivity(u):
        return np.where(u >= tau, np.sign(u) * np.abs(u) ** alpha, 0)

    def compute_signs(residuals):
        projected = residuals @ model_arrays["kernel.projection"]
        if "kernel.medians" in model_arrays:
            projected = projected - model_arrays["kernel.medians"][word]
        if name == "ASMK*":
            projected = projected.sum(0, keepdims=True)
        return normalize(np.where(projected > 0, 1, -1))

    if name == "BoW":
        return len(x) * len(y)
    if name == "VLAD":
        return (x @ y.T).sum()
    if name == "SMK":
        return apply_selectivity(normalize(x) @ normalize(y).T).sum()
    if name == "ASMK":
        return apply_selectivity(normalize(x.sum(0)) @ normalize(y.sum(0)))
    u = (compute_signs(x) @ compute_signs(y).T).round(9)
    if name != "HE":
        return apply_selectivity(u).sum()
    hamming_distances = 32 * (1 - u)
    votes = np.exp(-((hamming_distances / 16) ** 2)) * (u >= tau)
    return (votes.sum(1) / np.sqrt(np.maximum((votes > 0).sum(1), 1))).sum()


@pytest.mark.parametrize(
    ("name", "kernel", "tolerance"),
    [
        ("BoW", ntn.BoW(), 1e-6),
        ("VLAD", ntn.VLADKernel(), 1e-5),
        ("VLAD", ntn.VLADKernel(storage="float16"), 1e-3),
        ("HE", ntn.HammingEmbedding(), 1e-5),
        ("SMK", ntn.SMK(None), 1e-5),
        ("SMK", ntn.SMK(None, storage="float16"), 1e-3),
        ("SMK*", ntn.SMK(96), 1e-5),
        ("ASMK", ntn.ASMK(None), 1e-5),
        ("ASMK", ntn.ASMK(None, storage="PQ24"), 0.02),
        ("ASMK*", ntn.ASMK(64), 1e-5),
        ("ASMK*", ntn.ASMK(128, centre=True), 1e-5),
        ("ASMK*", ntn.ASMK(1024), 1e-5),
    ],
)
@pytest.mark.parametrize(
    ("assignments", "alpha", "tau", "idf"), [(1, 3, 0, False), (3, 1.5, -0.2, True)]
)
def test_kernel_scores_match_double_sum(isa, name, kernel, tolerance, assignments, alpha, tau, idf):
    index = ntn.MatchKernelIndex(CODEBOOK, kernel, search="exact")
    if not index.is_trained:
        index.train(make_items(40, seed=2))
    index.add(ITEMS[2:])
    model_arrays = serialize_model(index)[1]
    images = [group_residuals(item, 1) for item in ITEMS[2:]]
    frequencies = np.array([sum(c in image for image in images) for c in range(len(CODEBOOK))])
    weights = np.where(frequencies * idf, np.log(len(images) / np.maximum(frequencies, 1)) ** 2, 1)

    def sum_votes(x, y):
        return sum(
            weights[c] * compute_word_similarity(name, model_arrays, c, x[c], y[c], alpha, tau)
            for c in x.keys() & y.keys()
        )

    options = {} if name in ("BoW", "VLAD") else {"alpha": alpha, "tau": tau}
    results = index.search(ITEMS[1:3], 6, assignments=assignments, idf=idf, **options)
    for query, scores, ids in zip(ITEMS[1:3], *results, strict=True):
        x = group_residuals(query, assignments)
        expected = [
            sum_votes(x, y) / np.sqrt(sum_votes(x, x) * sum_votes(y, y))
            for y in (images[i] for i in ids)
        ]
        np.testing.assert_allclose(scores, expected, atol=tolerance)


def test_medians_balance_every_bit():
    index = ntn.MatchKernelIndex(CODEBOOK, ntn.HammingEmbedding(), "exact")
    descriptors = np.concatenate(make_items(40))
    index.train(descriptors)
    model_arrays = serialize_model(index)[1]
    projection, medians = model_arrays["kernel.projection"], model_arrays["kernel.medians"]
    word, residuals = max(group_residuals(descriptors, 1).items(), key=lambda pair: len(pair[1]))
    np.testing.assert_allclose((residuals @ projection > medians[word]).mean(0), 0.5, atol=0.03)
    np.testing.assert_allclose(projection[:, :24].T @ projection[:, :24], np.eye(24), atol=1e-5)


@pytest.mark.parametrize(("row_count", "dim", "bits"), [(0, 5, 32), (1, 1, 32), (19, 130, 96)])
def test_binarize_matches_packbits(isa, rng, row_count, dim, bits):
    vectors = np.float32(rng.integers(-9, 9, (row_count, dim)))
    projection = np.float32(rng.integers(-9, 9, (dim, bits)))
    expected = np.packbits(vectors @ projection > 0, axis=1, bitorder="little")
    np.testing.assert_array_equal(binarize(vectors, projection, None), expected)


@pytest.mark.parametrize("is_binary", [True, False])
@pytest.mark.parametrize(("assignments", "idf"), [(1, False), (5, False), (5, True)])
def test_asmk_scores_match_asmk_package(rng, is_binary, assignments, idf):
    require_available(asmk_peer.is_available(), "the asmk package is not installed")
    names = ["motorcycle_left.png", "motorcycle_right.png", "coffee.png", "chelsea.png"]
    items = [
        ntn.DenseSIFT()(SAMPLES / name).descriptors[::20] / np.float32(255)
        for name in [*names, "rocket.jpg"]
    ]
    codebook = ntn.Codebook(
        rng.permutation(np.concatenate(items))[:900].reshape(300, 3, 128).mean(1) + 1e-4
    )
    reference = asmk_peer.Index(codebook.centroids, is_binary, idf)
    reference.add(items[1:])
    kernel = ntn.ASMK(128 if is_binary else None, rotate=False)
    index = ntn.MatchKernelIndex(codebook, kernel, "exact")
    index.add(items[1:])
    results = index.search(items[:2], 4, assignments=assignments, idf=idf)
    for query, scores, ids in zip(items[:2], *results, strict=True):
        expected_ids, expected_scores = reference.search(query, assignments)
        np.testing.assert_array_equal(ids, expected_ids)
        np.testing.assert_allclose(scores, expected_scores, atol=1e-5)
