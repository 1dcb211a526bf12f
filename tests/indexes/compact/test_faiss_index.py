import multiprocessing

import faiss
import numpy as np
import pytest

import ntnindex as ntn
from ntnindex.errors import InputError, RecipeError
from tests.indexes.contract import IndexCase, IndexContract
from tests.indexes.synthetic import build_index, make_vectors

RECIPES = [
    *("PCAW8,L2norm,Flat", "PCAR12,HNSW8", "POPQ4,PQ4x5", "RR16,IMI2x2,PQ4x5"),
    *("IVF4,PQ4+4", "IVF4,PQ8x4fs,Refine(SQ8)", "IVF4_HNSW8,SQ8"),
]


class TestFaissIndex(IndexContract):
    @pytest.fixture(scope="class", params=RECIPES)
    @classmethod
    def case(cls, request):
        vectors = make_vectors(340, 16)
        return IndexCase(request.param, 16, vectors[:300], vectors[300:336], vectors[336:])


@pytest.mark.parametrize(
    "recipe",
    [
        *("SQ4", "SQ6", "SQbf16", "LSHrt", "PQ8x4fs", "RaBitQ", "RaBitQfs", "RQ2x4", "HNSW"),
        *("IVF4,Flat", "IVF4,PQ8x4fsr", "IVF4,RaBitQ4", "IVF4,RaBitQfs", "IVF4,PRQ2x2x3_Nqint8"),
        *("IMI2x2,PQ4x4fs", "PQ4x4,RFlat", "IVF4,PQ4+2,RFlat", "OPQ2_8,IVF4,PQ2x4", "LSQ2x3"),
    ],
)
def test_every_code_supports_subset_merge_and_removal(recipe):
    vectors = make_vectors(400, 16)
    index, remaining_ids = build_index(recipe, vectors[:256], vectors[:77]), np.arange(1, 400, 3)
    other = index.empty_copy()
    other.add(vectors[77:])
    index.merge_from(other)
    queries, options = vectors[:20], {"nprobe": 400, "k_factor": 400}
    subset_distances, subset_ids = index.search(queries, 5, subset=remaining_ids, **options)
    assert index.remove_ids(np.setdiff1d(np.arange(400), remaining_ids)) == 267
    distances, ids = index.search(queries, 5, **options)
    assert np.isin([subset_ids, ids], remaining_ids).all()
    np.testing.assert_allclose(subset_distances, distances, rtol=1e-4, atol=1e-4)
    exact_distances = np.square(queries[:, None] - vectors[ids]).sum(axis=2)
    assert exact_distances.mean() < 0.3 * np.square(queries[:, None] - vectors).sum(axis=2).mean()


@pytest.mark.parametrize(
    ("recipe", "options"),
    [("IVF8,PQ4x6np", {"nprobe": 2}), ("IMI2x3,Flat", {"nprobe": 64, "max_codes": 50})],
)
def test_search_matches_faiss(recipe, options):
    vectors = make_vectors(600, 16)
    index, reference = build_index(recipe, vectors), faiss.index_factory(16, recipe)
    reference.train(vectors)
    reference.add(vectors)
    for name, value in options.items():
        setattr(index, name, value)
        setattr(reference, name, value)
    np.testing.assert_array_equal(
        index.search(vectors[:30], 80), reference.search(vectors[:30], 80)
    )


def test_train_on_small_sample_prints_no_warning(capfd):
    build_index("OPQ2,IVF8,PQ2+2", make_vectors(256, 4))
    assert not capfd.readouterr().err


@pytest.mark.parametrize(
    ("d", "recipe", "message"),
    [
        (
            30,
            "PQ8",
            "8 subvectors do not divide the dimension 30; use 6 or 10 subvectors, or put PCA24",
        ),
        (30, "OPQ8,Flat", "do not divide"),
        (30, "POPQ8,Flat", "do not divide"),
        (32, "PQ0", "number of subvectors"),
        (32, "PQ8x0", "bits"),
        (32, "PQ8x40", "bits"),
        (32, "OPQ8_0,Flat", "dimension after OPQ8_0"),
        (32, "PCA64,Flat", "dimension after PCA64"),
        (32, "IVF0,Flat", "number of cells"),
        (32, "IMI2x40,Flat", "bits"),
        (1 << 20, "IVF9999999,Flat", "GB"),
        (30, "IMI2x2,PQ5", "even number"),
        (32, "HNSW1", "degree"),
        (32, "HNSW8,PQ4", "IVF4096_HNSW32"),
        (32, "IVF4,PQ8x4fs_64", "a code"),
        (32, "RQ1x4_Ncqint8", "a code"),
        (32, "IDMap,Flat", "a code"),
        (32, "IVF4", "nothing more"),
        (32, "", "a code"),
        (32, "Flat,Flat", "end of the recipe"),
        (128, "NTN128,VLAD,OPQ16,PQ16", "put PCA256 first"),
        (128, "NTN0,Fisher,Flat", "number of words"),
        (128, "NTN1000000,VLAD,Flat", "length"),
        (128, "NTN8,Fisher_fast,Flat", "_intra"),
    ],
)
def test_index_factory_rejects_invalid_faiss_recipe(d, recipe, message):
    with pytest.raises(RecipeError, match=message):
        ntn.index_factory(d, recipe)


@pytest.mark.parametrize(
    ("recipe", "min_count"),
    [("OPQ4,Flat", 300), ("PQ4", 256), ("IVF400,Flat", 400), ("RQ2x9", 512)],
)
def test_train_rejects_too_few_vectors(rng, recipe, min_count):
    index = ntn.index_factory(300, recipe)
    with pytest.raises(
        InputError, match=f"at least {min_count} training vectors, got 99; give more"
    ):
        index.train(rng.normal(size=(99, 300)))
    assert not index.is_trained


def test_search_rejects_invalid_arguments():
    vectors = make_vectors(300, 16)
    index = build_index("IVF4,PQ8x4fs", vectors)
    with pytest.raises(InputError, match="FastScan has no max_codes"):
        index.search(vectors, 1, max_codes=5)
    with pytest.raises(InputError, match=r"shape \(n, d\)"):
        index.search(vectors[0], 1)


def test_direct_change_of_faiss_index_is_detected(tmp_path):
    vectors = make_vectors(300, 16)
    index = build_index("IVF4,PQ8x4fs", vectors)
    index.faiss_index.add(vectors)
    with pytest.raises(InputError, match="changed directly"):
        index.search(vectors, 1)
    with pytest.raises(InputError, match="changed directly"):
        ntn.write_index(index, tmp_path / "index")


def test_flat_index_needs_no_training():
    assert ntn.index_factory(16, "Flat").is_trained


def test_search_works_in_forked_child(rng):
    vectors = rng.normal(size=(20000, 16))
    index = ntn.index_factory(16, "Flat")
    index.add(vectors)

    def check_search():
        assert index.search(vectors[:500], 1)[1][-1, 0] == 499

    with ntn.threads(2):
        check_search()  # starts OpenMP's threads, which a child does not inherit
        child = multiprocessing.get_context("fork").Process(target=check_search, daemon=True)
        child.start()
    child.join(60)
    assert child.exitcode == 0
