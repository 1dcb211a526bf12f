import faiss
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ntnindex as ntn
from ntnindex import _native
from ntnindex._native.lopq import ProductQuantizers
from ntnindex.errors import InputError, RecipeError
from ntnindex.index_files import serialize_model
from tests.indexes.contract import IndexCase, IndexContract
from tests.indexes.synthetic import build_index, make_vectors


def compute_distortion(index, vectors):
    return np.square(index.reconstruct(index.ids) - vectors).sum(axis=1).mean()


class TestLOPQIndex(IndexContract):
    @pytest.fixture(
        scope="class",
        params=["IVF4,LOPQ8", "IVF12,LORPQ4", "IMI2x2,LOPQ8+4", "PCA16,IVF3,LOPQ4+8"],
    )
    @classmethod
    def case(cls, request):
        vectors = make_vectors(640, 24)
        return IndexCase(request.param, 24, vectors[:600], vectors[600:636], vectors[636:])


@pytest.fixture(
    scope="module",
    params=[
        ("IVF3,LOPQ8", 32),
        ("IVF3,LOPQ16", 80),
        ("IVF3,LORPQ5", 15),
        ("IVF2,LOPQ24", 24),
        ("IMI2x1,LOPQ8", 40),
        ("IMI2x2,LOPQ16", 32),
        ("IMI2x1,LOPQ6", 18),
        ("IVF3,LOPQ8+8", 24),
        ("IMI2x1,LOPQ4+2", 36),
    ],
    ids=lambda param: param[0],
)
def long_lists(request):
    """Lists long enough for lower-bound pruning, in each code layout that has its own kernel."""
    recipe, d = request.param
    vectors, queries = np.split(make_vectors(4020, d), [4000])
    return build_index(recipe, vectors[:800], vectors), vectors, queries


@pytest.mark.parametrize("k", [1, 10, 300])
def test_search_returns_nearest_reconstructions(long_lists, isa, k):
    index, _, queries = long_lists
    exact = np.square(queries[:, None] - index.reconstruct(index.ids).astype(float)).sum(axis=2)
    distances, ids = index.search(queries, k, k_factor=4000)
    np.testing.assert_allclose(distances, np.take_along_axis(exact, ids, 1), rtol=2e-4, atol=1e-4)
    np.testing.assert_allclose(distances, np.sort(exact)[:, :k], rtol=2e-4, atol=1e-4)


def test_codes_and_pruned_results_match_scalar_code(long_lists, isa):
    reference, vectors, queries = long_lists
    index = reference.empty_copy()
    index.add(vectors)
    actual = index.search(queries, 5, subset=range(0, 4000, 3), k_factor=1)
    with _native.use_isa("portable"):
        expected = reference.search(queries, 5, subset=range(0, 4000, 3), k_factor=1)
    np.testing.assert_array_equal(
        index.reconstruct(index.ids), reference.reconstruct(reference.ids)
    )
    np.testing.assert_array_equal(actual, expected)


@given(st.integers(1, 9), st.integers(1, 20), st.integers(1, 70), st.integers(0, 99))
def test_product_quantizer_assigns_nearest_codewords(isa, subvector_count, width, row_count, seed):
    rng, dim = np.random.default_rng(seed), subvector_count * width
    codewords = rng.integers(-9, 9, (dim, 256)).astype(np.float32)  # with many ties
    rows = rng.integers(-9, 9, (row_count, dim)).astype(np.float32)
    differences = (rows[:, :, None] - codewords).reshape(row_count, subvector_count, width, 256)
    nearest = np.square(differences).sum(axis=2).argmin(axis=2)
    expected = np.take_along_axis(differences, nearest[:, :, None, None], 3).reshape(rows.shape)
    quantizer = ProductQuantizers.from_codewords(codewords, 0.25, subvector_count)
    np.testing.assert_array_equal(quantizer.compute_residuals(rows), expected)
    sums, weights = quantizer.accumulate_assignments(rows, np.full(row_count, 2, np.float32))
    is_assigned = nearest.repeat(width, axis=1)[:, :, None] == np.arange(256)
    np.testing.assert_array_equal(weights, 2 * is_assigned.sum(axis=0))
    np.testing.assert_array_equal(sums, 2 * (is_assigned * rows[:, :, None]).sum(axis=0))


def test_local_models_beat_global_quantizer_on_new_vectors():
    training = make_vectors(4000, 32, 1, cluster_count=8)
    vectors = make_vectors(2000, 32, 2, cluster_count=8)
    reference = faiss.index_factory(32, "IVF8,PQ2np")
    reference.train(training)
    decoded = reference.sa_decode(reference.sa_encode(vectors))
    pq_error = np.square(decoded - vectors).sum(axis=1).mean()
    lorpq_error, lopq_error, refined_error = (
        compute_distortion(build_index(f"IVF8,{code}", training, vectors), vectors)
        for code in ("LORPQ2", "LOPQ2", "LOPQ2+2")
    )
    assert lopq_error < 1.02 * lorpq_error < 0.7 * pq_error
    assert refined_error < 0.7 * lopq_error


def test_small_cell_uses_global_model():
    vectors = make_vectors(1000, 16, cluster_count=1)
    vectors[:8] += 500
    index = build_index("IVF2,LOPQ4", vectors)
    arrays = serialize_model(index)[1]
    small_cell = arrays["centroids"][0, :, 0].argmax()
    assert arrays["rotation_of"][small_cell] == arrays["first.book_of"][small_cell] == 1
    assert compute_distortion(index, vectors) < 0.1 * vectors[8:].var(axis=0).sum()
    assert len(serialize_model(build_index("IVF200,LOPQ4", vectors))[1]["rotations"]) == 1


@pytest.mark.parametrize(("cells", "max_codes"), [("IMI2x3", 1), ("IMI2x3", 700), ("IVF30", 200)])
def test_search_probes_nearest_cells_until_max_codes(cells, max_codes):
    vectors = make_vectors(2000, 16)
    index = build_index(f"{cells},LOPQ4", vectors)
    queries = 3 * np.random.default_rng(0).normal(size=(9, 16))
    centroids, *second_part = serialize_model(index)[1]["centroids"]
    if second_part:
        centroids = np.array([np.append(a, b) for a in centroids for b in second_part[0]])
    assigned_cells = np.square(vectors[:, None] - centroids).sum(axis=2).argmin(axis=1)
    results = index.search(queries, 2000, nprobe=10**9, max_codes=max_codes)[1]
    for query, ids in zip(queries, results, strict=True):
        expected = set()
        for cell in np.square(query - centroids).sum(axis=1).argsort():
            if len(expected) < max_codes:
                expected.update(np.flatnonzero(assigned_cells == cell))
        assert set(ids[ids >= 0]) == expected


def test_write_index_saves_nprobe(tmp_path):
    vectors = make_vectors(900, 16)
    index, queries = build_index("IVF8,LOPQ4", vectors), vectors[:5]
    index.nprobe = np.int64(1)
    expected = index.search(queries, 900)
    assert (expected[1] >= 0).sum() < (index.search(queries, 900, nprobe=8)[1] >= 0).sum() == 4500
    ntn.write_index(index, tmp_path / "index")
    np.testing.assert_array_equal(ntn.read_index(tmp_path / "index").search(queries, 900), expected)


def test_results_do_not_depend_on_thread_count_or_dtype():
    vectors = (make_vectors(9000, 16) * 4 + 128).clip(0, 255).astype(np.uint8)
    with ntn.threads(1):
        reference = build_index("IVF4,LOPQ4", vectors)
    with ntn.threads(3):
        index = build_index("IVF4,LOPQ4", vectors, vectors.astype(float))
        assert index.fingerprint == reference.fingerprint
        queries = vectors[:200]
        np.testing.assert_array_equal(index.search(queries, 3), reference.search(queries, 3))


@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (1e13, 0), (1, 1e4)])
def test_distortion_is_invariant_to_scale_and_offset(scale, offset):
    vectors = make_vectors(1000, 16)
    transformed = vectors * np.float32(scale) + np.float32(offset)
    index = build_index("IVF4,LOPQ4", transformed)
    actual = np.square((index.reconstruct(index.ids) - transformed) / scale).sum(axis=1).mean()
    expected = compute_distortion(build_index("IVF4,LOPQ4", vectors), vectors)
    assert actual == pytest.approx(expected, rel=0.3)
    assert (index.search(transformed[:50], 1)[1][:, 0] == np.arange(50)).mean() > 0.9


@pytest.mark.parametrize("recipe", ["IVF4,LOPQ8", "IMI2x1,LOPQ4+4"])
def test_search_handles_identical_vectors_and_distant_queries(recipe, isa):
    index = build_index(recipe, np.ones((400, 16)))
    distances, ids = index.search(np.array([[1.0] * 16, [1e15] * 16]), 3)
    assert ids.tolist() == [[0, 1, 2]] * 2
    assert distances[:, 0] == pytest.approx([0, 16e30], rel=1e-4)


@pytest.mark.parametrize(
    ("d", "recipe", "message"),
    [
        (100, "IVF8,LOPQ8", "8 subvectors do not divide the dimension 100; use 5 or 10.*PCA96"),
        (32, "IVF8,LOPQ8+3", "3 subvectors do not divide"),
        (30, "IMI2x4,LOPQ5", "even number"),
        (15, "IMI2x4,LOPQ5", "15 is odd"),
        (32, "LOPQ8", "such as IVF256"),
        (32, "IVF0,LOPQ8", "number of cells"),
        (32, "IVF8,LOPQ0", "number of subvectors"),
        (512, "IVF8,LOPQ512", "size in bytes"),
        (4096, "IVF8,LOPQ8", "PCA can reduce"),
        (2048, "IVF16000000,LOPQ8", "GB"),
        (32, "IVF8,LOPQ8,RFlat", "end of the recipe"),
    ],
)
def test_index_factory_rejects_invalid_lopq_recipe(d, recipe, message):
    with pytest.raises(RecipeError, match=message):
        ntn.index_factory(d, recipe)


def test_lopq_rejects_invalid_arguments():
    vectors = make_vectors(300, 16)
    with pytest.raises(InputError, match=r"at least 256 training vectors, got 100; give more"):
        build_index("IVF4,LOPQ4", vectors[:100])
    index = build_index("IVF4,LOPQ4", vectors)
    for option in ({"nprobe": 0}, {"nprobe": 1.5}, {"max_codes": -1}, {"k_factor": np.nan}):
        with pytest.raises(InputError, match=next(iter(option))):
            index.search(vectors, 1, **option)
    with pytest.raises(InputError, match="no item with id 300"):
        index.reconstruct([1, 300])
    assert index.reconstruct(7).shape == (16,)
