"""A bare 3-D array can be one grid or a batch, and no index may guess which."""

import numpy as np
import pytest

import ntnindex as ntn
from ntnindex.errors import InputError
from tests.indexes.synthetic import make_items

ARRAY = np.stack([item[:60] for item in make_items(4, seed=1)])
AMBIGUITY_MESSAGE = r"shape \(4, 60, 24\).*\[array\].*list\(array\)"


class Tensor:
    """An array of another library: iterable, convertible, and not an `np.ndarray`."""

    shape = ARRAY.shape

    def __iter__(self):
        return iter(ARRAY)

    def __array__(self, dtype=None, copy=None):
        return ARRAY


@pytest.fixture(params=["NTN40,ASMK64", "NTN8,VLAD,PCA16,Flat"])
def index(request):
    index = ntn.index_factory(24, request.param)
    index.train(make_items(20))
    return index


@pytest.mark.parametrize("array", [ARRAY, Tensor()], ids=["ndarray", "tensor"])
def test_index_rejects_ambiguous_3d_array(index, array):
    for call in (
        index.add,
        index.encode,
        lambda items: index.search(items, 1),
        lambda items: index.add_with_ids(items, [1, 2]),
    ):
        with pytest.raises(InputError, match=AMBIGUITY_MESSAGE):
            call(array)
    assert index.ntotal == 0


def test_index_accepts_both_explicit_spellings(index):
    index.add(list(ARRAY))
    index.add([ARRAY])
    assert index.search([*ARRAY, ARRAY.reshape(-1, 24)], 1)[1].ravel().tolist() == [0, 1, 2, 3, 4]


def test_add_with_ids_resolves_3d_array_by_id_count(index):
    index.add_with_ids(ARRAY, [10, 11, 12, 13])
    index.add_with_ids(ARRAY, [7])
    assert index.search([*ARRAY, ARRAY], 1)[1].ravel().tolist() == [10, 11, 12, 13, 7]


def test_index_accepts_unambiguous_arrays(index):
    assert len(index.encode(ARRAY[:1])) == len(index.encode(ARRAY[0])) == 1
    assert len(index.encode(ARRAY.reshape(4, 6, 10, 24))) == 4


def test_train_rejects_3d_array_only_where_item_boundaries_matter():
    with pytest.raises(InputError, match=AMBIGUITY_MESSAGE):
        ntn.index_factory(24, "NTN8,VLAD,PCA2,Flat").train(ARRAY)
    from_array, from_list = (ntn.index_factory(24, "NTN8,ASMK64") for _ in range(2))
    from_array.train(ARRAY)
    from_list.train(list(ARRAY))
    assert from_array.fingerprint == from_list.fingerprint
