import numpy as np
import pytest

import ntnindex as ntn
from ntnindex._files.checksummed import select_prefix
from ntnindex.index_files import serialize_model
from tests.indexes.contract import IndexCase, IndexContract
from tests.indexes.synthetic import make_items


class TestPooledIndex(IndexContract):
    @pytest.fixture(
        scope="class",
        params=["NTN8,VLAD,PCAW16,IVF2,PQ8x4", "NTN4,Fisher", "NTN,VLAD,PCAR64,RaBitQ"],
    )
    @classmethod
    def case(cls, request):
        items = make_items(52)
        return IndexCase(request.param, 24, items[:30], items[30:48], items[48:])


@pytest.mark.parametrize(
    ("pooling", "representation_class", "vocabulary_class"),
    [
        ("BoW", ntn.Histogram, ntn.Codebook),
        ("VLAD_intra_power1", ntn.VLAD, ntn.Codebook),
        ("SV", ntn.SuperVector, ntn.Codebook),
        ("LLC", ntn.LLC, ntn.Codebook),
        ("Fisher", ntn.FisherVector, ntn.Mixture),
        ("GMMSV", ntn.GMMSupervector, ntn.Mixture),
    ],
)
def test_search_returns_distances_of_pooled_vectors(
    pooling, representation_class, vocabulary_class
):
    items = make_items(12)
    index = ntn.index_factory(24, f"NTN8,{pooling},Flat")
    index.train(iter(items))
    index.add(items)
    vocabulary = vocabulary_class.from_arrays(select_prefix("pooling", serialize_model(index)[1]))
    options = {"intra": True, "power": 1} if "_" in pooling else {}
    vectors = np.array(list(map(representation_class(vocabulary, **options), items)))
    distances, ids = index.search(items, 12)
    expected = np.square(vectors[:, None] - vectors[ids]).sum(axis=2)
    np.testing.assert_allclose(distances, expected, atol=1e-5)


def test_pooled_lopq_trains_in_two_passes():
    class CountingList(list):
        pass_count = 0

        def __iter__(self):
            self.pass_count += 1
            return super().__iter__()

    items = CountingList(make_items(260))
    index = ntn.index_factory(24, "NTN8,VLAD,PCAW32,IVF2,LOPQ16")
    index.train(items)
    assert items.pass_count == 2
    index.add(items)
    assert index.search(items[:20], 1)[1].ravel().tolist() == list(range(20))


def test_blank_image_is_rarely_nearest_neighbor():
    items = [np.empty((0, 24)), *make_items(20)]
    index = ntn.index_factory(24, "NTN16,VLAD,Flat")
    index.train(items)
    index.add(items)
    assert (index.search(items[1:], 2)[1] == 0).mean() < 0.15


def test_quantizer_trained_on_few_images_generalizes():
    items = make_items(30)
    index = ntn.index_factory(24, "NTN16,VLAD,PCAW128,SQ8")
    index.train(items[:16])
    index.add(items[16:])
    assert index.search(items[16:], 1)[0].max() < 0.3
