import os

import faiss
import numpy as np
import pytest

import ntnindex as ntn
from ntnindex.errors import InputError, StoreError


@pytest.fixture
def index():
    return ntn.MatchKernelIndex(ntn.Codebook(np.eye(8)))


def test_write_index_follows_symlink(index, tmp_path):
    (tmp_path / "link").symlink_to("target")
    ntn.write_index(index, tmp_path / "link")
    assert ntn.read_index(tmp_path / "target").is_trained


def test_write_index_rejects_non_regular_file(index, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(StoreError, match="a directory or a device"):
        ntn.write_index(index, tmp_path / "pipe")
    assert (tmp_path / "pipe").is_fifo()


def test_write_index_refuses_path_inside_collection(index, tmp_path):
    collection = ntn.Collection.create(tmp_path / "collection")
    (tmp_path / "link").symlink_to(next(collection.path.glob("*.model")))
    for path in (collection.path / "catalogue.sqlite", collection.path / "new", tmp_path / "link"):
        with pytest.raises(InputError, match="inside the index"):
            ntn.write_index(index, path, overwrite=True)
    collection.check()


@pytest.mark.parametrize("content", [b"I", b"Images" * 9, b"IBM " * 9, b"PK\x03\x04" * 20])
def test_write_index_replaces_other_file_only_with_overwrite(index, tmp_path, content):
    (path := tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=r"not a saved index.*overwrite=True"):
        ntn.write_index(index, path)
    assert path.read_bytes() == content
    ntn.write_index(index, path, overwrite=True)
    assert ntn.read_index(path).is_trained


def test_write_index_replaces_saved_index_of_either_library(index, tmp_path):
    path = str(tmp_path / "file")
    recipes = ("Flat", "IVF4,PQ2", "HNSW8", "IDMap,SQ8", "LSH", "PQ2x4fs", "NSG8")
    writers = [
        *((faiss.write_index, faiss.index_factory(8, recipe)) for recipe in recipes),
        (faiss.write_index_binary, faiss.IndexBinaryFlat(64)),
        (ntn.write_index, ntn.index_factory(8, "NTN4,ASMK64")),
        (ntn.write_index, index),
    ]
    for write, old_index in writers:
        write(old_index, path)
        ntn.write_index(index, path)
        assert ntn.read_index(path).is_trained
