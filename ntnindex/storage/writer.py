"""`Writer`: writes data files, commits the catalog, and only then deletes obsolete files."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from ntnindex._files.checksummed import write_checksummed_file
from ntnindex._files.layout import DATA_FILE_PATTERN, make_data_file_name
from ntnindex.errors import Error
from ntnindex.indexes.segments import IndexSegment
from ntnindex.model.model import Model
from ntnindex.storage.catalog import HISTORY_LENGTH, Catalog, open_catalog
from ntnindex.storage.database import begin_transaction, replace_database, vacuum_database
from ntnindex.storage.locks import lock_writer
from ntnindex.storage.merge_policy import find_compaction, find_merge
from ntnindex.storage.records import CollectionState, FileRef, Record, Segment
from ntnindex.storage.roots import SourceResolver
from ntnindex.storage.store import CollectionStore, Shard


def write_segment(directory: Path, channels: Sequence[IndexSegment]) -> Segment:
    """Write each channel's rows, which have the same ascending ids."""
    files, ids = [], channels[0].ids
    for channel in channels:
        name = make_data_file_name("segment")
        files.append(FileRef(name, *channel.write(directory / name)))
    return Segment(files, int(ids[0]), int(ids[-1]), len(ids))


class Writer:
    """Buffers changes to `state` and the records until `commit`. Needs the writer lock."""

    def __init__(self, store: CollectionStore, state: CollectionState) -> None:
        self.store = store
        self.state = replace(
            state,
            segments=[replace(s, deleted_ids=list(s.deleted_ids)) for s in state.segments],
            roots=[replace(root, watched=dict(root.watched)) for root in state.roots],
        )
        self.resolver = SourceResolver(self.state.roots)
        self._clear_buffers()

    def _clear_buffers(self) -> None:
        self._records: dict[int, Record] = {}
        self._superseded_ids: set[int] = set()
        self._previews: list[Iterable[tuple[int, bytes]]] = []
        self._replaces_catalog = False

    @property
    def model(self) -> Model:
        return self.store.open_model(self.state.model)

    def reset(self, model: Model | None, training_image_count: int | None = None) -> None:
        """Drop every image and adopt `model`. The next commit replaces the whole catalog."""
        state = self.state
        if model is not None:
            name = make_data_file_name("model")
            checksum = write_checksummed_file(self.store.path / name, *model.serialize())
            state.model, state.custom_extractors = FileRef(name, *checksum), model.custom_extractors
            self.store.cache_model(state.model, model)
        state.training_image_count, state.segments, state.image_count = training_image_count, [], 0
        state.oldest_generation = state.generation + 1
        self._clear_buffers()
        self._replaces_catalog = True

    def allocate_ids(self, count: int) -> range:
        self.state.next_id += count
        return range(self.state.next_id - count, self.state.next_id)

    def append(
        self,
        segment: Segment,
        records: Iterable[Record],
        previews: Iterable[tuple[int, bytes]] = (),
    ) -> None:
        """Add a written segment. `previews` is consumed during the commit."""
        self.state.segments.append(segment)
        self.state.image_count += segment.row_count
        self._records.update((record.id, record) for record in records)
        self._previews.append(previews)

    def update_record(self, record: Record) -> None:
        """Change an image's name, location or metadata, but not its codes."""
        self._superseded_ids.add(record.id)
        self._records[record.id] = record

    def get_pending_record(self, image_id: int) -> Record | None:
        return self._records.get(image_id)

    def delete(self, image_id: int) -> None:
        segments = self.state.segments
        position = bisect_left(segments, image_id, key=lambda segment: segment.last_id)
        segments[position].deleted_ids.append(image_id)
        if len(segments[position].deleted_ids) == segments[position].row_count:
            del segments[position]
        self.state.image_count -= 1
        self._superseded_ids.add(image_id)
        self._records.pop(image_id, None)

    def commit(self, history_length: int = HISTORY_LENGTH) -> None:
        """Make the buffered changes durable and visible, atomically."""
        path, previews = self.store.path, chain.from_iterable(self._previews)
        with (
            replace_database(path) if self._replaces_catalog else begin_transaction(path, True)
        ) as database:
            Catalog(database).write_changes(
                self.state, self._superseded_ids, self._records, previews, history_length
            )
        self._clear_buffers()
        _delete_unreferenced_files(path, self.state)

    def concatenate(self, shards: Sequence[Shard], new_ids: Sequence[int] | None = None) -> Segment:
        """Write the live rows of `shards` as one segment, under `new_ids` if given."""
        ids = np.concatenate([shard.ids[shard.live_mask] for shard in shards])
        ids = ids if new_ids is None else np.array(new_ids, np.int64)
        channels = [
            IndexSegment.concatenate([(s.channels[index], s.live_mask) for s in shards], ids)
            for index in range(len(shards[0].channels))
        ]
        return write_segment(self.store.path, channels)

    def merge_segments(self, fully: bool = False) -> None:
        """Merge small segments and rewrite sparse ones; if `fully`, all that can shrink."""
        segments = self.state.segments
        while span := (find_compaction if fully else find_merge)(segments):
            shards = [self.store.open_shard(self.model, s, cache=False) for s in segments[span]]
            segments[span] = [self.concatenate(shards)]
            self.commit()

    def commit_and_merge(self) -> None:
        self.commit()
        self.merge_segments()

    def compact(self) -> None:
        """Release the space of deleted images, in the segments and in the catalog."""
        self.commit(history_length=0)
        self.merge_segments(fully=True)
        vacuum_database(self.store.path)


def _delete_unreferenced_files(directory: Path, state: CollectionState) -> None:
    """A file that cannot be deleted now, such as a mapped one on Windows, goes next time."""
    referenced = {file.name for file in state.files}
    with suppress(OSError):
        for path in directory.iterdir():
            if DATA_FILE_PATTERN.fullmatch(path.name) and path.name not in referenced:
                with suppress(OSError):
                    path.unlink()


@contextmanager
def roll_back_on_error(store: CollectionStore) -> Iterator[None]:
    """If the block fails, delete the files that it did not commit."""
    try:
        yield
    except BaseException:
        with suppress(Error), open_catalog(store.path) as catalog:
            _delete_unreferenced_files(store.path, catalog.state)
        raise


@contextmanager
def open_writer(store: CollectionStore) -> Iterator[Writer]:
    """Hold the writer lock, and yield a writer at the latest commit."""
    with lock_writer(store.path), roll_back_on_error(store):
        with open_catalog(store.path) as catalog:
            writer = Writer(store, catalog.state)
        store.evict_except(set(writer.state.files))
        yield writer
