"""The search kernels against reference distances, on every instruction set."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from ntnindex import _native
from ntnindex._native import search
from ntnindex.codebooks.cells import WordCells
from ntnindex.codebooks.graph import WordGraph
from ntnindex.codebooks.words import QuantizationGrid, QuantizedWords
from ntnindex.features.items import Features

SEEDS = st.integers(0, 2**32)
WORD_COUNTS = st.sampled_from([1, 2, 15, 16, 17, 47, 513, 700])
DIMS = st.sampled_from([1, 3, 4, 17, 64, 128, 130])


create_uint8_words = QuantizedWords.from_uint8


def find_reference_nearest(rows, centroids, top_k):
    distances = cdist(rows, centroids, "sqeuclidean")
    words = np.argsort(distances, axis=1, kind="stable")[:, :top_k]
    return np.take_along_axis(distances, words, axis=1), words


@given(SEEDS, WORD_COUNTS, DIMS, st.sampled_from([0, 1, 9, 270]), st.integers(1, 6), st.booleans())
def test_scan_and_exhaustive_probe_rank_uint8_exactly(
    isa, seed, word_count, dim, row_count, top_k, use_extremes
):
    rng = np.random.default_rng(seed)
    values = [0, 127] if use_extremes else np.arange(128)  # use_extremes values also produce ties
    centroids, rows = (
        rng.choice(values, (n, dim)).astype(np.uint8) for n in (word_count, row_count)
    )
    words, top_k = create_uint8_words(centroids), min(top_k, word_count)
    distances, expected = find_reference_nearest(rows, centroids, top_k)
    np.testing.assert_array_equal(words.scan(rows, top_k).words, expected)
    np.testing.assert_array_equal(words.scan(rows, top_k).distances, distances)
    if dim > 4:  # at distance 0 from a center, no ratio includes another cell
        np.testing.assert_array_equal(
            WordCells.train(words).probe(rows, top_k, 1e9).words, expected
        )


@pytest.mark.parametrize("word_value, row_value", [(0, 127), (127, 0), (127, 127)])
def test_scan_does_not_overflow_at_maximum_dimension(isa, word_value, row_value):
    centroids = np.full((3, 2048), word_value, np.uint8)
    centroids[:2, 0] = 64
    rows = np.full((1, 2048), row_value, np.uint8)
    actual = create_uint8_words(centroids).scan(rows, 3)
    np.testing.assert_array_equal(actual.words, find_reference_nearest(rows, centroids, 3)[1])


@pytest.mark.parametrize("saturated_count", [3, 4, 5, 6])
def test_scan_and_walk_are_exact_at_16_bit_accumulator_limit(isa, rng, saturated_count):
    """Four products of 127 by 127 fit the 16-bit accumulators of AVX2; five overflow."""
    centroids, rows = rng.integers(0, 3, (2, 40, 128), np.uint8)
    centroids[::2, : 4 * saturated_count : 4] = rows[::3, : 4 * saturated_count : 4] = 127
    words, expected = create_uint8_words(centroids), find_reference_nearest(rows, centroids, 3)[0]
    np.testing.assert_array_equal(words.scan(rows, 3).distances, expected)
    walk_result = WordGraph(words, np.tile(np.arange(40), (40, 1))).walk(
        Features.from_grid(rows.reshape(5, 8, 128)), 3, 40, 1
    )
    np.testing.assert_array_equal(walk_result.distances, expected)


@pytest.mark.parametrize("dim, row_count", [(4, 1), (128, 9), (132, 70)])
def test_project_matches_reference(isa, rng, dim, row_count):
    rows, axes = rng.integers(0, 128, (row_count, dim), np.uint8), rng.integers(-63, 64, (48, dim))
    offsets = rng.uniform(0, 127, 48).astype(np.float32)
    expected = np.float32(rows @ axes.T) * np.float32(0.002) + offsets
    actual = search.project(rows, axes, offsets, 0.002)
    np.testing.assert_array_equal(actual, np.floor(expected.clip(0, 127)))


def test_cell_estimates_predict_probe_results(rng):
    centroids, rows = (rng.integers(0, 128, (n, 16), np.uint8) for n in (2000, 500))
    cells, nearest = (
        WordCells.train(create_uint8_words(centroids)),
        find_reference_nearest(rows, centroids, 1)[1],
    )
    actual = cells.probe(rows, 1, 1.3)
    assert 0.3 < np.mean(actual.words == nearest) < 0.95
    assert (
        np.mean((actual.words == nearest) != (cells.compute_required_ratios(rows, nearest) <= 1.3))
        < 0.005
    )
    assert cells.estimate_distance_counts(rows, np.array([1.3])) == pytest.approx(
        actual.evaluated / 500, 0.001
    )


@given(SEEDS, WORD_COUNTS, DIMS | st.just(2048), st.sampled_from([1e-6, 1, 1e6]), st.integers(1, 4))
def test_scan_ranks_floats_exactly(isa, seed, word_count, dim, scale, top_k):
    rng = np.random.default_rng(seed)
    centroids = (scale * (3 + rng.normal(size=(word_count, dim)))).astype(np.float32)
    rows = (scale * (3 + rng.standard_t(2, (20, dim)))).astype(np.float32)  # with far outliers
    top_k = min(top_k, word_count)
    actual = QuantizedWords(centroids, QuantizationGrid.fit(centroids)).scan(rows, top_k)
    reference_distances = np.take_along_axis(
        cdist(rows, centroids, "sqeuclidean"), actual.words, axis=1
    )
    np.testing.assert_allclose(
        reference_distances, find_reference_nearest(rows, centroids, top_k)[0], rtol=1e-5
    )
    np.testing.assert_allclose(actual.distances, reference_distances, rtol=1e-4)


def test_scan_detects_value_above_127_in_last_row(isa, rng):
    centroids, rows = (rng.integers(0, 128, (n, 8), np.uint8) for n in (40, 600))
    rows[-1, -1] = 255
    distances, words = find_reference_nearest(rows, centroids, 1)
    np.testing.assert_array_equal(create_uint8_words(centroids).scan(rows, 1).words, words)
    np.testing.assert_array_equal(create_uint8_words(centroids).scan(rows, 1).distances, distances)


def test_scan_separates_words_with_equal_quantization(isa, rng):
    centroids = np.float32(np.vstack([50 + rng.uniform(-0.4, 0.4, (99, 32)), np.zeros(32)]))
    rows = rng.integers(0, 256, (200, 32), np.uint8)
    actual = QuantizedWords(centroids, QuantizationGrid.fit(centroids)).scan(rows, 1)
    np.testing.assert_array_equal(actual.words, find_reference_nearest(rows, centroids, 1)[1])


@given(SEEDS, DIMS, st.integers(1, 11), st.integers(1, 11), st.integers(1, 5))
def test_walk_is_exact_on_complete_graph(isa, seed, dim, height, width, top_k):
    rng = np.random.default_rng(seed)
    centroids = rng.integers(0, 128, (37, dim), np.uint8)
    grid = rng.integers(0, 128, (height, width, dim), np.uint8)
    item = Features.from_grid(grid, rng.random((height, width)) < 0.7)
    graph = WordGraph(create_uint8_words(centroids), np.tile(np.arange(37), (37, 1)))
    expected = find_reference_nearest(item.descriptors, centroids, top_k)[1]
    np.testing.assert_array_equal(graph.walk(item, top_k, 37, 1).words, expected)


def test_walk_starts_from_hints(isa, rng):
    centroids = rng.integers(0, 128, (99, 16), np.uint8)
    words = rng.integers(99, size=(8, 8), dtype=np.int32)
    self_loop_graph = WordGraph(
        create_uint8_words(centroids), np.arange(99)[:, None]
    )  # no edge leaves a word
    item = Features.from_grid(centroids[words])
    assert not self_loop_graph.walk(item, 1, 1, 1).words.any()
    np.testing.assert_array_equal(
        self_loop_graph.walk(item, 1, 1, 1, words.ravel()).words.ravel(), words.ravel()
    )


def test_approximate_searches_are_identical_across_instruction_sets(rng):
    centroids, rows = (rng.integers(0, 128, (n, 20), np.uint8) for n in (900, 6000))
    results = []
    for name in _native.get_supported_isas():
        with _native.use_isa(name):
            cells = WordCells.train(create_uint8_words(centroids))
            walk_result = WordGraph.train(cells, rows).walk(
                Features.from_grid(rows.reshape(75, 80, 20)), 2, 8, 1
            )
            results.append(np.hstack([walk_result.words, cells.probe(rows, 2, 1.1).words]))
    assert (results[0][:, :2] != find_reference_nearest(rows, centroids, 2)[1]).any()
    for result in results[1:]:
        np.testing.assert_array_equal(result, results[0])


@pytest.mark.parametrize("dim", [1, 16, 35])
def test_quantize_and_accumulate_match_reference(isa, rng, dim):
    rows = rng.normal(0, 40, (50, dim)).astype(np.float32)
    steps = (rows + 30) / 0.5
    quantized, errors = search.quantize(rows, np.full(dim, -30, np.float32), 0.5)
    np.testing.assert_array_equal(quantized[:, :dim], np.floor(steps.clip(0, 127) + 0.5))
    assert not quantized[:, dim:].any()
    np.testing.assert_allclose(errors, np.linalg.norm(steps - quantized[:, :dim], axis=1), 1e-5)

    words, sums = rng.integers(4, size=50, dtype=np.int32), np.zeros((4, dim))
    search.accumulate_rows(rows, words, sums)
    np.testing.assert_allclose(sums, np.eye(4)[words].T @ rows)


def test_accumulate_rows_rejects_invalid_buffers():
    rows, sums = np.zeros((3, 4), np.float32), np.zeros((2, 4))
    with pytest.raises(ValueError, match="indices outside"):
        search.accumulate_rows(rows, np.int32([0, 1, 2]), sums)
    with pytest.raises(ValueError, match="expected float"):
        search.accumulate_rows(rows.astype(np.float64), np.int32([0, 1, 1]), sums)
