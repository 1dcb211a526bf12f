"""Consistent reads of one commit, without a lock between catalog transactions."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from ntnindex._checks import Array
from ntnindex.model.model import Model
from ntnindex.sources.image_source import ImageSource, make_file_source
from ntnindex.storage.catalog import Catalog, open_catalog
from ntnindex.storage.filters import Filter
from ntnindex.storage.previews import PreviewSource
from ntnindex.storage.records import CollectionState, Record
from ntnindex.storage.roots import SourceResolver
from ntnindex.storage.store import CollectionStore, MissingFileError, Shard

R = TypeVar("R")
_MAX_CACHED_FILTERS = 16


class _StaleSnapshotError(Exception):
    """The catalog can no longer restore the snapshot's records."""


class Snapshot:
    """Later commits do not affect it: segments stay mapped, and the catalog keeps a history."""

    def __init__(self, store: CollectionStore, state: CollectionState) -> None:
        self.store, self.state, self.resolver = store, state, SourceResolver(state.roots)
        self._shards: list[Shard] | None = None
        self._filter_masks: dict[Filter, Array] = {}

    @property
    def model(self) -> Model:
        return self.store.open_model(self.state.model)

    @property
    def shards(self) -> list[Shard]:
        if self._shards is None:
            model = self.model
            self._shards = [self.store.open_shard(model, s) for s in self.state.segments]
        return self._shards

    @contextmanager
    def _reopen_catalog(self) -> Iterator[Catalog]:
        with open_catalog(self.store.path) as catalog:
            current = catalog.state
            is_retained = current.oldest_generation <= self.state.generation <= current.generation
            if not is_retained or current.model != self.state.model:
                raise _StaleSnapshotError
            yield catalog

    def get_records(self, image_ids: Iterable[int]) -> list[Record]:
        with self._reopen_catalog() as catalog:
            return [catalog.get_record(image_id, self.state.generation) for image_id in image_ids]

    def evaluate_filter(self, metadata_filter: Filter, catalog: Catalog | None = None) -> Array:
        """Return a mask over ids, by the `catalog` of this snapshot or else by the latest one."""
        if (mask := self._filter_masks.get(metadata_filter)) is not None:
            return mask
        if catalog is None:
            with self._reopen_catalog() as latest:
                if latest.state is self.state:
                    return self.evaluate_filter(metadata_filter, latest)
                return latest.evaluate_filter(metadata_filter)[: self.state.next_id]
        if len(self._filter_masks) >= _MAX_CACHED_FILTERS:
            self._filter_masks = {}
        mask = self._filter_masks[metadata_filter] = catalog.evaluate_filter(metadata_filter)
        return mask

    def get_source(self, record: Record) -> ImageSource:
        if record.is_upserted or record.location is None:
            return PreviewSource(self.store.path, record.id, record.name, record.size)
        return make_file_source(self.resolver.get_path(record.location), record.location.part)


class SnapshotReader:
    """Takes snapshots of a store, and reuses the latest until the next commit."""

    def __init__(self, store: CollectionStore) -> None:
        self.store = store
        self._latest: Snapshot | None = None

    @contextmanager
    def begin(self) -> Iterator[tuple[Snapshot, Catalog]]:
        """Yield the latest commit, within a catalog transaction that must be short."""
        with open_catalog(self.store.path) as catalog:
            snapshot = self._latest
            if snapshot is None or snapshot.state is not catalog.state:
                snapshot = self._latest = Snapshot(self.store, catalog.state)
                self.store.evict_except(set(catalog.state.files))
            yield snapshot, catalog

    def take_snapshot(self) -> Snapshot:
        with self.begin() as (snapshot, _):
            return snapshot

    def list_records(self) -> tuple[Snapshot, Iterator[Record]]:
        with self.begin() as (snapshot, catalog):
            return snapshot, catalog.fetch_records()

    def load_model(self) -> tuple[Snapshot, Model]:
        return self.retry_if_stale(lambda: (snapshot := self.take_snapshot(), snapshot.model))

    def retry_if_stale(self, read: Callable[[], R]) -> R:
        """Call `read`, and again if a commit deleted a file or record before it was read."""
        while True:
            try:
                return read()
            except _StaleSnapshotError:
                continue
            except MissingFileError as error:
                if any(map(error.is_about, self.take_snapshot().state.files)):
                    raise
