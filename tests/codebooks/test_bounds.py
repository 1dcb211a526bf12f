"""The bounds search against the reference algorithms, and its neighbor tables."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ntnindex as ntn
from ntnindex.codebooks.neighbors import build_neighbor_table
from ntnindex.coding.coders import GMMCoder, KernelCoder, LLCCoder, VQCoder
from ntnindex.errors import InputError
from tests import paper
from tests.models import compute_log_joints, make_random_mixture, make_smooth_grid, to_dense_matrix

SEEDS = st.integers(0, 2**32)
WORD_COUNTS = st.sampled_from([1, 2, 17, 64, 65, 200])
DIMS = st.sampled_from([1, 2, 7, 32, 35, 128])
NEIGHBORHOODS = st.sampled_from([1, 2, 4, 8, 12, "sequence"])


def make_masked_grid(rng, dim):
    return ntn.Features.from_grid(make_smooth_grid(rng, 9, 11, dim), rng.random((9, 11)) < 0.85)


@given(SEEDS, WORD_COUNTS, DIMS, NEIGHBORHOODS, st.integers(1, 4), st.booleans(), st.booleans())
def test_bounds_with_delta_one_finds_exact_words(
    isa, seed, word_count, dim, neighborhood, best, use_uint8, direct
):
    rng = np.random.default_rng(seed)
    grid, centroids = make_smooth_grid(rng, 9, 11, dim), rng.normal(size=(word_count, dim))
    if use_uint8:  # few distinct values give ties, duplicates and tight triangle inequalities
        grid, centroids = (np.uint8(3 * array.clip(-3, 3) + 60) for array in (grid, centroids))
    codebook, best = ntn.Codebook(centroids), min(best, word_count)
    actual = codebook.assign(
        grid, "bounds", best=best, delta=1, neighbours=neighborhood, direct=direct
    )
    np.testing.assert_array_equal(actual, codebook.assign(grid, "exact", best=best))


@given(SEEDS, WORD_COUNTS, DIMS, NEIGHBORHOODS)
def test_bounds_with_delta_one_finds_most_probable_component(
    isa, seed, word_count, dim, neighborhood
):
    rng = np.random.default_rng(seed)
    item, mixture = make_masked_grid(rng, dim), make_random_mixture(rng, word_count, dim)
    actual = mixture.assign(item, "bounds", delta=1, neighbours=neighborhood)
    np.testing.assert_array_equal(
        actual, compute_log_joints(item.descriptors, mixture).argmax(axis=1)
    )
    np.testing.assert_array_equal(actual, mixture.assign(item, "exact"))


@pytest.mark.parametrize("delta", [0, 0.09, 0.5, 1])
@pytest.mark.parametrize("name", ["vq", "direct", "gmm", "log-max", "llc", "kcb"])
def test_bounds_matches_reference_algorithm(isa, rng, name, delta):
    item, mixture = make_masked_grid(rng, 18), make_random_mixture(rng, 70, 18)
    codebook, mu = ntn.Codebook(mixture.means), np.float64(mixture.means)
    path_inputs = np.float64(item.descriptors), build_neighbor_table(item, 4).tolist()
    gmm = np.float64(mixture.weights), mu, np.float64(mixture.variances)
    coder, algorithm, model = {
        "vq": (VQCoder(codebook), paper.run_ntn_vq, [mu]),
        "direct": (VQCoder(codebook), lambda *args: paper.run_ntn_vq(*args, direct=True), [mu]),
        "gmm": (GMMCoder(mixture, best=70), paper.run_ntn_gmm, gmm),
        "log-max": (GMMCoder(mixture, log_max=True), paper.run_ntn_gmm, gmm),
        "llc": (LLCCoder(codebook, best=4), paper.run_ntn_llc, [mu, 4]),
        "kcb": (KernelCoder(codebook, gamma=0.7, best=70), paper.run_ntn_kcb, [mu, 0.7]),
    }[name]
    codes = coder.with_search("bounds", delta=delta, direct=name == "direct")(item)
    expected, evaluated = algorithm(*path_inputs, *model, delta)
    if name == "log-max":
        expected = np.eye(70)[expected.argmax(axis=1)]
    np.testing.assert_allclose(to_dense_matrix(codes, 70), expected, atol=2e-5)
    # At δ = 1, bounds have a rounding margin, which can add up to two distances.
    assert 0 <= codes.evaluated - evaluated <= 2 * (delta == 1)


def test_bounds_with_strict_llc_is_exact(rng):
    item, codebook = make_masked_grid(rng, 3), ntn.Codebook(rng.normal(size=(200, 3)))
    exact = LLCCoder(codebook, "exact")(item).words
    assert (LLCCoder(codebook, "bounds", delta=1)(item).words != exact).any()
    strict = LLCCoder(codebook, "bounds", delta=1, strict=True)(item)
    np.testing.assert_array_equal(strict.words, exact)


@pytest.mark.parametrize(
    "neighborhood, is_neighbor",
    [
        (1, lambda t, y, x: (t, y, x) == (0, 0, 1)),
        (2, lambda t, y, x: (t, y, x) in ((0, 0, 1), (0, 1, 0))),
        (4, lambda t, y, x: t == 0 and abs(y) + abs(x) == 1),
        (8, lambda t, y, x: t == 0 and max(abs(y), abs(x)) == 1),
        (12, lambda t, y, x: t == 0 and 0 < abs(y) + abs(x) <= 2),
        (6, lambda t, y, x: abs(t) + abs(y) + abs(x) == 1),
        (26, lambda t, y, x: max(abs(t), abs(y), abs(x)) == 1),
    ],
)
def test_neighbor_table_excludes_borders_and_masked_points(rng, neighborhood, is_neighbor):
    points = [point for point in product(range(3), range(5), range(4)) if rng.random() < 0.8]
    layout = np.full((3, 5, 4), -1, np.int32)
    layout[tuple(np.transpose(points))] = np.arange(len(points))
    table = build_neighbor_table(
        ntn.Features(np.zeros((len(points), 1)), layouts=[layout]), neighborhood
    )
    assert table.shape[1] == neighborhood
    for point, row in zip(points, table, strict=True):
        expected = {i for i, other in enumerate(points) if is_neighbor(*np.subtract(other, point))}
        assert set(row) - {-1} == expected


def test_bounds_follows_explicit_neighbor_table(rng):
    rows, codebook = make_smooth_grid(rng, 400, 8), ntn.Codebook(rng.normal(size=(99, 8)))
    order = np.append(0, 1 + rng.permutation(399))
    next_rows = np.append(np.argsort(order), -1)[order + 1, None]
    in_sequence = codebook.nearest(rows, search="bounds")
    by_graph = codebook.nearest(rows[order], search="bounds", neighbours=next_rows)
    np.testing.assert_array_equal(by_graph.words, in_sequence.words[order])
    assert by_graph.evaluated == in_sequence.evaluated
    assert codebook.nearest(rows[order], search="bounds").evaluated > 1.3 * by_graph.evaluated


@pytest.mark.parametrize(
    "options, message",
    [
        ({"delta": 1.5}, r"delta must be a number in \[0, 1\]"),
        ({"delta": -0.1}, "delta"),
        ({"delta": np.nan}, "delta"),
        ({"neighbours": 5}, "neighbours must be one of"),
        ({"neighbours": [[1], [3], [0]]}, "rows from 0 to 2"),
        ({"neighbours": [[1], [2]]}, r"\(3, degree\)"),
        ({"neighbours": [[1], [2, 0], []]}, "pad them"),
        ({"effort": 0}, "effort"),
        ({"detla": 1}, "option must be one of.*'detla'"),
    ],
)
def test_search_rejects_invalid_options(options, message):
    with pytest.raises(InputError, match=message):
        ntn.Codebook(np.eye(3)).assign(np.eye(3), "bounds", **options)
