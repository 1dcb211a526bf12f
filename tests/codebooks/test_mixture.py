"""`Mixture` against the density formula and scikit-learn."""

import pickle

import numpy as np
import pytest
from scipy.special import logsumexp
from sklearn.mixture import GaussianMixture

import ntnindex as ntn
from ntnindex.errors import InputError
from tests.models import (
    compute_log_joints,
    extract_sample_features,
    make_random_mixture,
    train_sample_models,
)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(scope="module")
def rows():
    return train_sample_models()[1](extract_sample_features("astronaut.png")).descriptors[::4]


@pytest.mark.parametrize("component_count, dim", [(1, 1), (9, 17), (40, 64)])
def test_log_likelihood_matches_formula(isa, rng, component_count, dim):
    mixture, rows = (
        make_random_mixture(rng, component_count, dim),
        np.float32(rng.normal(size=(35, dim))),
    )
    expected = logsumexp(compute_log_joints(rows, mixture), axis=1)
    actual = mixture.log_likelihood(rows.reshape(5, 7, dim))
    np.testing.assert_allclose(actual, expected.reshape(5, 7), rtol=2e-6)


def test_em_iterations_match_sklearn(isa, rows):
    initial = ntn.Mixture.train(rows, 12, iterations=1)
    reference = GaussianMixture(
        12,
        covariance_type="diag",
        max_iter=3,
        init_params="random",
        weights_init=np.float64(initial.weights) / np.float64(initial.weights).sum(),
        means_init=initial.means,
        precisions_init=1 / initial.variances,
    ).fit(np.float64(rows))
    mixture = ntn.Mixture.train(rows, initial, iterations=3)
    np.testing.assert_allclose(mixture.weights, reference.weights_, rtol=1e-3)
    np.testing.assert_allclose(mixture.means, reference.means_, atol=1e-2)
    np.testing.assert_allclose(mixture.variances, reference.covariances_, rtol=2e-3)


@pytest.mark.parametrize("covariance_type", ["diag", "spherical"])
def test_from_sklearn_and_train_match_sklearn_likelihood(rows, covariance_type):
    reference = GaussianMixture(16, covariance_type=covariance_type, random_state=0).fit(
        np.float64(rows)
    )
    scores = reference.score_samples(rows)
    np.testing.assert_allclose(
        ntn.Mixture.from_sklearn(reference).log_likelihood(rows), scores, 1e-5
    )
    assert ntn.Mixture.train(rows, 16).log_likelihood(rows).mean() > scores.mean() - 0.2


def test_train_applies_variance_floor_to_degenerate_data(rng):
    rows = np.repeat(rng.normal(size=(5, 4)), 40, axis=0)
    rows[:, 0] = 7
    mixture = ntn.Mixture.train(rows, 12, floor=0.01)
    np.testing.assert_allclose(mixture.variances.min(axis=0)[1:], 0.01 * rows.var(axis=0)[1:], 1e-5)
    assert np.isfinite(mixture.log_likelihood(rows)).all()
    assert np.isfinite(ntn.Mixture.train(np.zeros((9, 3)), 2).log_likelihood(np.ones((1, 3))))


def test_mixture_is_invariant_to_threads_and_pickling():
    _, pca, mixture = train_sample_models()
    item, restored = (
        pca(extract_sample_features("motorcycle_left.png")),
        pickle.loads(pickle.dumps(mixture)),
    )
    for search in ("auto", "exact"):
        with ntn.threads(3):
            vector = ntn.fisher_vector(item, mixture, search)
        with ntn.threads(1):
            np.testing.assert_array_equal(ntn.fisher_vector(item, restored, search), vector)


ONES = np.ones((2, 3))


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: ntn.Mixture([1, 1], ONES, [[1, 1, 1], [1, 1, 0]]), "1 has a variance of 0 in dim"),
        (lambda: ntn.Mixture([1, 1], ONES, -ONES), "variance of -1"),
        (lambda: ntn.Mixture([1, 1], ONES, ONES.T), "the means' shape"),
        (lambda: ntn.Mixture([1, 1], ONES * np.nan, ONES), "NaN in means"),
        (lambda: ntn.Mixture([1, -1], ONES, ONES), "negative"),
        (lambda: ntn.Mixture([1], ONES, ONES), r"weights must have shape \(2,\)"),
        (lambda: ntn.Mixture.train(ONES, 3), "3 components need"),
        (lambda: ntn.Mixture.from_sklearn(GaussianMixture()), "fitted"),
        (lambda: ntn.Mixture.from_sklearn(GaussianMixture().fit(np.eye(3))), "got 'full'"),
    ],
)
def test_mixture_rejects_invalid_input(call, message):
    with pytest.raises(InputError, match=message):
        call()
