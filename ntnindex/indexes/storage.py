"""How an index stores the codes of its rows: in inverted lists, or in a FAISS float index."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np

from ntnindex import _faiss
from ntnindex._checks import Array, Bytes, Floats
from ntnindex._faiss import float_indexes
from ntnindex._files.checksummed import ChecksummedFile, Payload
from ntnindex.errors import InputError
from ntnindex.indexes.postings import (
    DIRECT_CHANGE_MESSAGE,
    ConcatenatedPostings,
    MappedPostings,
    MemoryPostings,
    Postings,
)

Storage = TypeVar("Storage")


class StorageFormat(Protocol[Storage]):
    """Creates, copies and serializes the storage of one trained model. Rows count from 0."""

    def create(self) -> Storage:
        """Return empty, writable storage."""

    def open(self, file: ChecksummedFile, mapped: bool) -> Storage:
        """Load a file. If `mapped`, the result may be read-only and keep reading the file."""

    def append_rows(self, target: Storage, source: Storage, keep_mask: Array) -> None:
        """Append the selected rows of `source` in order, leaving `source` unchanged."""

    def concatenate(self, parts: Sequence[tuple[Storage, Array]]) -> Storage:
        """Return the selected rows of each part. The result may only support `serialize`."""

    def serialize(self, storage: Storage) -> tuple[Payload, dict[str, Array]]:
        """Return the writer of the FAISS payload, and the other arrays that `open` needs."""

    def get_faiss_index(self, storage: Storage) -> Any: ...


@dataclass(frozen=True)
class PostingsFormat:
    """Inverted lists of fixed-size codes. `norm_shape` is the shape of one row's norm."""

    list_count: int
    code_size: int
    norm_shape: tuple[int, ...] = ()

    def create(self) -> Postings:
        return MemoryPostings(self.list_count, self.code_size, self.norm_shape)

    def open(self, file: ChecksummedFile, mapped: bool) -> Postings:
        source = MappedPostings(file, self.list_count, self.code_size)
        if mapped:
            return source
        postings = self.create()
        self.append_rows(postings, source, np.ones(source.row_count, bool))
        return postings

    def append_rows(self, target: Postings, source: Postings, keep_mask: Array) -> None:
        assert isinstance(target, MemoryPostings)
        target.append_rows(source, keep_mask)

    def concatenate(self, parts: Sequence[tuple[Postings, Array]]) -> Postings:
        return ConcatenatedPostings(parts)

    def serialize(self, storage: Postings) -> tuple[Payload, dict[str, Array]]:
        return storage.write, {"norms": storage.norms.values}

    def get_faiss_index(self, storage: Postings) -> Any:
        assert isinstance(storage, MemoryPostings)
        return storage.expose_faiss_index()


class FaissStorage:
    """A FAISS float index whose ids are row numbers. It detects direct changes by its size."""

    def __init__(self, index: Any) -> None:
        self.unchecked_index, self._row_count = index, int(index.ntotal)

    @property
    def index(self) -> Any:
        if self.unchecked_index.ntotal != self._row_count:
            raise InputError(DIRECT_CHANGE_MESSAGE)
        return self.unchecked_index

    def add(self, vectors: Floats) -> None:
        float_indexes.add_vectors(self.index, vectors)
        self._row_count += len(vectors)

    def append_rows(self, source: "FaissStorage", keep_mask: Array) -> None:
        float_indexes.append_rows(self.index, source.index, keep_mask)
        self._row_count += int(np.count_nonzero(keep_mask))


@dataclass(frozen=True)
class FaissFormat:
    """Copies of one trained, empty FAISS index, which is given serialized."""

    empty_index: Bytes

    def create(self) -> FaissStorage:
        return FaissStorage(_faiss.deserialize_index(self.empty_index))

    def open(self, file: ChecksummedFile, mapped: bool) -> FaissStorage:
        file.verify()  # FAISS trusts the sizes that it reads
        return FaissStorage(_faiss.deserialize_index(file.payload))

    def append_rows(self, target: FaissStorage, source: FaissStorage, keep_mask: Array) -> None:
        target.append_rows(source, keep_mask)

    def concatenate(self, parts: Sequence[tuple[FaissStorage, Array]]) -> FaissStorage:
        storage = self.create()
        for source, keep_mask in parts:
            storage.append_rows(source, keep_mask)
        return storage

    def serialize(self, storage: FaissStorage) -> tuple[Payload, dict[str, Array]]:
        return partial(_faiss.write_index, storage.index), {}

    def get_faiss_index(self, storage: FaissStorage) -> Any:
        return storage.unchecked_index
