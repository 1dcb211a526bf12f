import faiss
import numpy as np
import pytest

import ntnindex as ntn
from ntnindex.errors import InputError
from ntnindex.matching.geometry import unpack_frames
from tests.indexes.contract import IndexCase, IndexContract
from tests.indexes.synthetic import make_items

KERNELS = [
    *("ASMK128", "ASMK64_idf_top40", "ASMK_fp16", "ASMK_PQ4"),
    *("SMK96", "SMK", "HE64", "VLAD", "BoW"),
]


class TestMatchKernelIndex(IndexContract):
    @pytest.fixture(scope="class", params=KERNELS)
    @classmethod
    def case(cls, request):
        items = make_items(52)
        return IndexCase(f"NTN80,{request.param}", 24, items[:30], items[30:48], items[48:])


@pytest.fixture(scope="module")
def codebook():
    return ntn.Codebook.train(make_items(20), 50)


def test_add_stores_row_and_geometry_in_faiss_ids(codebook, rng):
    (descriptors,) = make_items(1)
    frames = rng.uniform([0, 0, 16, 0], [640, 480, 200, 6], (len(descriptors), 4))
    index = ntn.MatchKernelIndex(codebook, search="exact")
    index.add_with_ids([descriptors, ntn.Features(descriptors, frames, (640, 480))], [10**15, 3])
    distances, words, _ = codebook.nearest(descriptors, search="exact")
    lists = index.faiss_index.invlists
    for word in np.unique(words).tolist():
        ids = faiss.rev_swig_ptr(lists.get_ids(word), lists.list_size(word))
        assert (ids & 0xFFFFFFFF).tolist() == [0, 1]
        expected = frames[np.where(words == word, distances, np.inf).argmin()]
        normalized = np.ravel(unpack_frames(ids[1:] >> 32, 0.8, 0.6))
        actual = normalized * [800, 800, 800, 1] + [320, 240, 0, 0]
        assert (np.abs(actual - expected) <= [0.63, 0.47, 0.06 * actual[2], 0.025]).all()


def test_search_detects_direct_change_of_faiss_index(codebook):
    index, items = ntn.MatchKernelIndex(codebook), make_items(3)
    index.add(items)
    faiss_index = index.faiss_index
    index.search(items, 1)
    faiss_index.reset()
    with pytest.raises(InputError, match="changed directly"):
        index.search(items, 1)


def test_remove_ids_accepts_faiss_selector(codebook):
    index = ntn.MatchKernelIndex(codebook)
    index.add(make_items(5))
    assert index.remove_ids(faiss.IDSelectorRange(1, 4)) == 3
    assert index.ids.tolist() == [0, 4]


def test_search_rejects_assignments_that_codes_lack(codebook):
    index, items = ntn.MatchKernelIndex(codebook), make_items(3)
    index.add(items)
    with pytest.raises(InputError, match="encoded with assignments=1, got assignments=5"):
        index.search(index.encode(items), 3, assignments=5)
    codes, expected = index.encode(items, assignments=5), index.search(items, 3, assignments=5)
    np.testing.assert_array_equal(index.search(codes, 3), expected)
    np.testing.assert_array_equal(index.search(codes, 3, assignments=5), expected)


def test_constructor_rejects_dimension_unlike_codebook(codebook):
    with pytest.raises(InputError, match="dimension, 24, got 128"):
        ntn.MatchKernelIndex(codebook, d=128)
