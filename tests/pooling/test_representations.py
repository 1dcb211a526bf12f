"""The representations against their formulas and VLFeat."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import softmax

import ntnindex as ntn
from benchmarks.peers import vlfeat_coding
from ntnindex.errors import InputError
from ntnindex.pooling import LLC, VLAD, FisherVector, GMMSupervector, Histogram, SuperVector
from tests.models import (
    compute_posteriors,
    extract_sample_features,
    make_random_mixture,
    make_smooth_grid,
    train_sample_models,
)
from tests.paper import compute_llc_code

NAMES = ["histogram", "kernel", "llc", "vlad", "super", "fisher", "log-max", "gmm"]
SEARCHES = ["auto", "exact", "walk", "bounds"]
UNNORMALIZED = {"power": 1, "l2": False}


def get_factory(name, mixture, codebook=None, gamma=0.5):
    codebook = codebook or ntn.Codebook(mixture.means)
    return {
        "histogram": partial(Histogram, codebook),
        "kernel": partial(Histogram, codebook, gamma=gamma),
        "llc": partial(LLC, codebook),
        "vlad": partial(VLAD, codebook),
        "super": partial(SuperVector, codebook, s=3),
        "fisher": partial(FisherVector, mixture),
        "log-max": partial(FisherVector, mixture, log_max=True),
        "gmm": partial(GMMSupervector, mixture, tau=7),
    }[name]


def compute_reference(name, x, mixture):
    """Evaluate the formulas of the paper's appendix, with explicit n×K code matrices."""
    x, mu, w, n = np.float64(x), np.float64(mixture.means), mixture.weights[:, None], len(x)
    squared_distances, one_hot = cdist(x, mu, "sqeuclidean"), np.eye(len(mu))
    hard, soft = one_hot[squared_distances.argmin(axis=1)], compute_posteriors(x, mixture)
    soft = one_hot[soft.argmax(axis=1)] if name == "log-max" else soft
    z = (x[:, None] - mu) / np.sqrt(mixture.variances)
    residuals = np.einsum("ik,ikd->kd", hard, x[:, None] - mu)
    first, second = (np.einsum("ik,ikd->kd", soft, term) for term in (z, z**2 - 1))
    sqrt_fractions = np.sqrt(hard.sum(axis=0) / n)[:, None]
    fisher = np.vstack([first / (n * np.sqrt(w)), second / (n * np.sqrt(2 * w))])
    return {
        "histogram": hard.sum(axis=0),
        "kernel": softmax(-0.5 / 2 * squared_distances, axis=1).sum(axis=0),
        "llc": np.max(
            [compute_llc_code(*row, 5) for row in zip(x, [mu] * n, squared_distances, strict=True)],
            axis=0,
        ),
        "vlad": residuals,
        "super": np.hstack(
            [3 * sqrt_fractions, residuals / n / np.where(sqrt_fractions > 0, sqrt_fractions, 1)]
        ),
        "fisher": fisher,
        "log-max": fisher,
        "gmm": np.sqrt(w) * first / (7 + soft.sum(axis=0))[:, None],
    }[name]


def assert_close(actual, expected, tolerance=1e-4):
    expected = np.ravel(expected)
    np.testing.assert_allclose(actual, expected, atol=tolerance * abs(expected).max())


@pytest.mark.parametrize("dim, use_uint8", [(3, False), (35, False), (20, True)])
@pytest.mark.parametrize("name", NAMES)
def test_representation_matches_formula(isa, rng, name, dim, use_uint8):
    mixture, grid = make_random_mixture(rng, 21, dim), make_smooth_grid(rng, 7, 10, dim)
    if use_uint8:
        mixture = ntn.Mixture(
            mixture.weights, np.rint(2 * mixture.means + 60), 4 * mixture.variances
        )
        grid = np.uint8(2 * grid + 60)
    representation = get_factory(name, mixture)("exact", **UNNORMALIZED)
    vector = representation(grid)
    assert (vector.shape, vector.dtype) == ((representation.d,), np.float32)
    assert_close(vector, compute_reference(name, grid.reshape(70, dim), mixture))


@pytest.mark.parametrize("search", ["exact", "walk"])
@pytest.mark.parametrize("name", NAMES)
def test_pyramid_concatenates_region_vectors(rng, name, search):
    mixture, grid = make_random_mixture(rng, 12, 6), make_smooth_grid(rng, 18, 12, 6)
    regions = [grid, grid[:9, :6], grid[:9, 6:], grid[9:, :6], grid[9:, 6:], *np.split(grid, 3)]
    create = partial(get_factory(name, mixture), search, agreement=1, effort=12)
    expected = np.concatenate([create()(region) for region in regions]) / np.sqrt(8)
    assert_close(create(pyramid=[1, 2, (3, 1)])(grid), expected, 1e-3)


def test_pyramid_assigns_cells_by_frames():
    item = ntn.Features(np.eye(3), [(1, 1), (199, 1), (100, 100)], size=(200, 100))
    vector = Histogram(ntn.Codebook(np.eye(3)), pyramid=[2], **UNNORMALIZED)(item)
    np.testing.assert_array_equal(vector, [1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 1])


@pytest.mark.parametrize("name", ["kernel", "fisher"])
def test_bounds_pools_returned_codes(isa, rng, name):
    mixture, grid = make_random_mixture(rng, 21, 5), make_smooth_grid(rng, 7, 10, 5)
    representation = get_factory(name, mixture)("bounds", delta=0.1, best=21, **UNNORMALIZED)
    words, weights, _ = representation.coder(grid)
    z = (grid.reshape(70, 1, 5) - mixture.means[words]) / np.sqrt(mixture.variances[words])
    terms = z / (70 * np.sqrt(mixture.weights[words, None])) if name == "fisher" else np.ones(1)
    expected = np.zeros((21, terms.shape[-1]))
    np.add.at(expected, words, weights[..., None] * terms)
    assert_close(representation(grid)[: expected.size], expected)


def test_fisher_and_vlad_match_vlfeat(isa, vlfeat):
    codebook, pca, mixture = train_sample_models()
    rows = np.float32(extract_sample_features("motorcycle_left.png").descriptors[::11])
    for flags, options in [(vlfeat_coding.FISHER_IMPROVED, {}), (0, UNNORMALIZED)]:
        expected = vlfeat_coding.compute_fisher_vector(pca(rows), mixture, flags)
        actual = ntn.fisher_vector(pca(rows), mixture, "exact", **options)
        np.testing.assert_allclose(actual, expected, atol=1e-4)
    for flags, options in [
        (vlfeat_coding.VLAD_ROOT, {}),
        (vlfeat_coding.VLAD_ROOT | vlfeat_coding.VLAD_INTRA, {"intra": True}),
        (vlfeat_coding.VLAD_RAW, UNNORMALIZED),
    ]:
        expected = vlfeat_coding.compute_vlad(rows, codebook.centroids, flags)
        np.testing.assert_allclose(
            ntn.vlad(rows, codebook, "exact", **options), expected, atol=1e-4
        )


@pytest.mark.parametrize("name", NAMES)
def test_auto_search_approximates_exact_vector_with_fewer_distances(name):
    codebook, pca, mixture = train_sample_models()
    create, item = (
        get_factory(name, mixture, codebook, gamma=0.01),
        extract_sample_features("motorcycle_left.png"),
    )
    item = pca(item) if name in ("fisher", "log-max", "gmm") else item
    exact, actual = create("exact").describe(item), create().describe(item)
    assert exact.vector @ actual.vector > 0.99
    assert actual.evaluated < 0.75 * exact.evaluated


def test_pooling_does_not_materialize_code_matrix():
    item = extract_sample_features("motorcycle_left.png")
    histogram = Histogram(train_sample_models()[0], "exact", gamma=0.01)
    tracemalloc.start()
    histogram(item)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < len(item) * 128  # an n×K matrix takes 4,096 bytes per row


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("name", NAMES)
def test_representation_handles_degenerate_input(isa, rng, name, search):
    means = np.repeat(rng.normal(size=(4, 5)), 3, axis=0)  # duplicate words
    mixture = ntn.Mixture([0] + [1] * 11, means, 10.0 ** rng.integers(-29, 3, (12, 5)))
    representation = get_factory(name, mixture)(search, intra=True, pyramid=[1, 2])
    for empty in (np.empty((0, 5)), np.empty((0, 4, 5)), np.empty((4, 0, 5))):
        np.testing.assert_array_equal(representation(empty), np.zeros(representation.d))

    grid = make_smooth_grid(rng, 6, 12, 5)
    grid[0], grid[1, :4], grid[3, :, 0] = means, 1e15, -1e12  # exact centroids, and outliers
    np.testing.assert_allclose(np.linalg.norm(representation(grid)), 1, 1e-5)

    for dtype in (np.float16, np.float64):
        strided = np.asfortranarray(grid[4:].astype(dtype))[:, ::-2]
        strided.flags.writeable = False
        np.testing.assert_array_equal(representation(strided), representation(np.float32(strided)))


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda codebook, mixture: ntn.vlad(np.full((2, 3), np.nan), codebook), "NaN"),
        (lambda codebook, mixture: ntn.fisher_vector(np.full((2, 3), np.inf), mixture), "infinity"),
        (
            lambda codebook, mixture: ntn.fisher_vector(np.ones((2, 4)), mixture),
            "dimension 3, got 4",
        ),
        (
            lambda codebook, mixture: ntn.fisher_vector(
                np.ones((2, 3)), mixture, "bounds", delta=2
            ),
            "delta",
        ),
        (lambda codebook, mixture: FisherVector(codebook), "expected a Mixture, got Codebook"),
        (lambda codebook, mixture: VLAD(mixture), "expected a Codebook"),
        (lambda codebook, mixture: VLAD(codebook, power=0), "power"),
        (lambda codebook, mixture: VLAD(codebook, pyramid=2), "list its levels"),
        (lambda codebook, mixture: VLAD(codebook, pyramid=[(2, 0)]), "pyramid level"),
        (lambda codebook, mixture: VLAD(codebook, pyramid=[2])(np.ones((2, 3))), "needs a grid"),
        (lambda codebook, mixture: Histogram(codebook, gamma=0), "gamma"),
        (lambda codebook, mixture: LLC(codebook, best=7), "best must be from 1 to 6"),
    ],
)
def test_representation_rejects_invalid_input(rng, call, message):
    mixture = make_random_mixture(rng, 6, 3)
    with pytest.raises(InputError, match=message):
        call(ntn.Codebook(mixture.means), mixture)
