"""A codebook as the coarse quantizer of FAISS indexes, against those indexes on their own."""

import faiss
import numpy as np
import pytest

import ntnindex as ntn
from ntnindex.errors import InputError, MismatchError, NotTrainedError

VECTORS = np.float32(np.random.default_rng(0).normal(size=(3000, 16)))


def train_faiss_index(recipe):
    index = faiss.index_factory(16, recipe)
    index.train(VECTORS)
    return index


@pytest.mark.parametrize(
    "recipe",
    [
        *("IVF20,Flat", "IVF20,SQ8", "IVF20,PQ4x6np"),
        *("IVF20,PQ8x4fs", "IVF20,PQ8x4fsr", "PCA8,IVF20,PQ4x4"),
    ],
)
def test_adapter_matches_faiss(recipe):
    reference = train_faiss_index(recipe)
    adapter = ntn.IVFAdapter(faiss.deserialize_index(faiss.serialize_index(reference)))
    reference.add(VECTORS[:1000])
    reference.add_with_ids(VECTORS[1000:2000], np.arange(1000) * 7 + 5000)
    adapter.add(VECTORS[:333])
    adapter.add(VECTORS[:0])
    adapter.add(VECTORS[333:1000].reshape(23, 29, 16))
    adapter.add(VECTORS[1000:2000], np.arange(1000) * 7 + 5000)
    for index in (reference, adapter.faiss_index):
        faiss.extract_index_ivf(index).nprobe = 5
    expected_distances, expected_ids = reference.search(VECTORS[2900:], 4)
    assert adapter.faiss_index.ntotal == 2000
    for index in (adapter, adapter.faiss_index):
        distances, ids = index.search(VECTORS[2900:], 4)
        np.testing.assert_allclose(
            distances, expected_distances, rtol=0.02 if "fs" in recipe else 1e-4
        )
        assert np.mean(ids == expected_ids) > 0.95  # ties may be ordered differently


def test_centroids_round_trip_through_faiss():
    codebook = ntn.Codebook.train(VECTORS, 30)
    adapter = ntn.IVFAdapter.from_codebook(codebook, "SQ8", VECTORS)
    np.testing.assert_array_equal(
        ntn.codebook_from_faiss(adapter.faiss_index).centroids, codebook.centroids
    )
    kmeans = faiss.Kmeans(16, 9)
    kmeans.train(VECTORS)
    np.testing.assert_array_equal(
        ntn.codebook_from_faiss(kmeans).assign(VECTORS), kmeans.assign(VECTORS)[1]
    )
    with pytest.raises(MismatchError):
        ntn.IVFAdapter(train_faiss_index("IVF30,Flat"), codebook=codebook)


@pytest.mark.parametrize("flag", [faiss.IO_FLAG_MMAP, faiss.IO_FLAG_MMAP_IFC])
@pytest.mark.parametrize("codes", ["Flat", "PQ8x4fs"])
def test_adapter_add_never_writes_mapped_file(tmp_path, flag, codes):
    index, path = train_faiss_index(f"IVF20,{codes}"), tmp_path / "index"
    index.add(VECTORS)
    faiss.write_index(index, str(path))
    original_content, mapped_index = path.read_bytes(), faiss.read_index(str(path), flag)
    try:
        ntn.IVFAdapter(mapped_index).add(VECTORS[:5])
        assert mapped_index.ntotal == 3005  # FAISS copies FastScan's lists while reading them
    except InputError as error:
        assert "mapped" in str(error)
    assert path.read_bytes() == original_content


@pytest.mark.parametrize(
    ("recipe", "message"),
    [("IDMap,IVF9,Flat", "got IndexIDMap"), ("IMI2x2,Flat", "one list of centroids")],
)
def test_adapter_rejects_unsupported_index(recipe, message):
    with pytest.raises(InputError, match=message):
        ntn.IVFAdapter(train_faiss_index(recipe))


def test_adapter_rejects_invalid_arguments():
    with pytest.raises(NotTrainedError, match="not trained"):
        ntn.IVFAdapter(faiss.index_factory(16, "IVF9,Flat"))
    with pytest.raises(InputError, match="dimension 16, got 8"):
        ntn.IVFAdapter(train_faiss_index("IVF9,Flat")).add(VECTORS[:, :8])
    with pytest.raises(InputError, match="cannot create"):
        ntn.IVFAdapter.from_codebook(ntn.Codebook(VECTORS[:4]), "PQ5", VECTORS)
