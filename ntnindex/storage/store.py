"""`CollectionStore`: a collection's directory, and a cache of its open files."""

import os
import threading
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ntnindex._checks import Array, Longs
from ntnindex._files.checksummed import ChecksummedFile
from ntnindex.errors import CorruptError, StoreError
from ntnindex.index_files import translate_format_errors
from ntnindex.indexes.segments import IndexSegment
from ntnindex.model.model import Model
from ntnindex.storage.records import FileRef, Segment


class MissingFileError(CorruptError):
    """Damage, unless a later commit has deleted the file. Only the message survives Dask."""

    def is_about(self, file: FileRef) -> bool:
        return str(self).endswith(f"{file.name} is missing")


class Shard(NamedTuple):
    """An open segment. Its files stay readable even after a commit deletes them."""

    channels: list[IndexSegment]
    live_mask: Array  # false for deleted rows

    @property
    def ids(self) -> Longs:
        return self.channels[0].ids


class CollectionStore:
    """Data files are immutable, so each is opened once and shared by all threads."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._cache: dict[FileRef, Any] = {}
        self._cache_lock = threading.Lock()

    def map_file(self, file: FileRef) -> ChecksummedFile:
        path = self.path / file.name
        try:
            return ChecksummedFile(path, file.checksum)
        except StoreError:
            if os.path.exists(path):
                raise
            raise MissingFileError(f"{path} is missing") from None

    def open_model(self, file: FileRef | None) -> Model:
        if file is None:
            raise StoreError(f"the build of {self.path} stopped early; run it again to continue")
        with self._cache_lock:
            if file not in self._cache:
                with translate_format_errors(mapped := self.map_file(file)):
                    self._cache[file] = Model.deserialize(mapped.meta, mapped.arrays)
            model: Model = self._cache[file]
        return model

    def open_shard(self, model: Model, segment: Segment, cache: bool = True) -> Shard:
        """Without `cache`, the files are unmapped as soon as the caller drops the shard."""
        channels = []
        for file, channel in zip(segment.files, model.channels, strict=True):
            with self._cache_lock:
                if (opened := self._cache.get(file)) is None:
                    with translate_format_errors(mapped := self.map_file(file)):
                        opened = IndexSegment.open(channel.index, mapped)
                    if cache:
                        self._cache[file] = opened
            channels.append(opened)
        live_mask = np.ones(channels[0].row_count, bool)
        live_mask[np.searchsorted(channels[0].ids, segment.deleted_ids)] = False
        return Shard(channels, live_mask)

    def cache_model(self, file: FileRef, model: Model) -> None:
        with self._cache_lock:
            self._cache[file] = model

    def evict_except(self, files: Collection[FileRef | None]) -> None:
        with self._cache_lock:
            self._cache = {file: opened for file, opened in self._cache.items() if file in files}
