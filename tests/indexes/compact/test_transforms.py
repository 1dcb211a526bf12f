import numpy as np
import pytest
from sklearn.decomposition import PCA

from ntnindex.indexes.compact.rotations import allocate_eigenvalues
from ntnindex.indexes.compact.transforms import Transform
from tests.indexes.synthetic import build_index


@pytest.mark.parametrize(("row_count", "d"), [(500, 20), (60, 300)])
@pytest.mark.parametrize("whiten", [False, True])
def test_pca_matches_sklearn(rng, row_count, d, whiten):
    vectors = (rng.normal(size=(row_count, d)) * 0.8 ** np.arange(d) + 3).astype(np.float32)
    expected = PCA(8, whiten=whiten, svd_solver="full").fit_transform(vectors.astype(float))
    expected *= np.sqrt(row_count / (row_count - 1)) if whiten else 1
    actual = Transform(8, 8 * whiten).train(vectors).apply(vectors)
    np.testing.assert_allclose(abs(actual), abs(expected), atol=2e-3)


@pytest.mark.parametrize("training_count", [1, 10])
def test_rank_deficient_pca_preserves_distances_of_new_vectors(rng, training_count):
    vectors = rng.standard_normal((training_count + 20, 65536), np.float32)
    training, new_vectors = np.split(vectors, [training_count])
    pca, whitening = (Transform(64, whitened_count).train(training) for whitened_count in (0, 64))
    distances = np.linalg.norm(np.diff(pca.apply(new_vectors), axis=0), axis=1)
    assert distances.mean() == pytest.approx(np.sqrt(2 * 65536), rel=0.2)
    assert np.isfinite(whitening.apply(vectors)).all()
    assert np.linalg.matrix_rank(whitening.apply(new_vectors)) == 20


def test_whitening_stops_after_top_axes(rng):
    vectors = rng.normal(size=(4000, 6)) * [32, 16, 8, 4, 2, 1]
    transformed = build_index("PCAW5_top2,Flat", vectors).faiss_index.reconstruct_n()
    np.testing.assert_allclose(transformed.std(axis=0), [1, 1, 1 / 2, 1 / 4, 1 / 8], rtol=0.05)


def test_parametric_opq_lowers_gaussian_distortion(rng):
    vectors = (rng.normal(size=(2000, 16)) * 0.7 ** np.arange(16)).astype(np.float32)
    pq_distortion, opq_distortion = (
        build_index(recipe, vectors).search(vectors, 1)[0].mean()
        for recipe in ("PQ4x4", "POPQ4,PQ4x4")
    )
    assert opq_distortion < 0.5 * pq_distortion


def test_allocate_eigenvalues_balances_products_at_any_scale():
    variances = 1 / np.arange(1, 65) ** 1.5
    order = allocate_eigenvalues(variances, 8)
    assert sorted(order) == list(range(64))
    np.testing.assert_array_equal(order, allocate_eigenvalues(variances * 1e6, 8))
    imbalance = np.ptp(np.log(variances[order]).reshape(8, 8).sum(axis=1))
    round_robin_imbalance = np.ptp(np.log(variances).reshape(8, 8).sum(axis=0))
    assert imbalance < round_robin_imbalance / 5
