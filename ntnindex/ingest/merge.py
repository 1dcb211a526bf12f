"""`merge`: joins collections that share a model."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ntnindex._files.layout import CATALOG_FILE
from ntnindex.errors import CorruptError, InputError, MismatchError, StoreError
from ntnindex.ingest.build import finish_build
from ntnindex.ingest.changes import Changes
from ntnindex.ingest.names import make_unique_name
from ntnindex.storage.catalog import Catalog
from ntnindex.storage.output_directory import acquire_output_directory
from ntnindex.storage.records import CollectionState, Record
from ntnindex.storage.snapshot import Snapshot, SnapshotReader
from ntnindex.storage.store import CollectionStore, Shard
from ntnindex.storage.writer import Writer

log = logging.getLogger("ntnindex")


class _Part(NamedTuple):
    snapshot: Snapshot
    shards: list[Shard]
    catalog: Catalog  # a private copy, which later commits to the part cannot change


def merge_collections(
    store: CollectionStore, readers: list[SnapshotReader], overwrite: bool
) -> Changes:
    """An image keeps its name unless a different one already has it. Shared images appear once."""
    readers = list({reader.store.path: reader for reader in readers}.values())
    if not readers or any(reader.store.path == store.path for reader in readers):
        raise InputError("merge needs at least one index, and an output that is none of them")
    with ExitStack() as stack:
        return _merge_parts(store, [_open_part(reader, stack) for reader in readers], overwrite)


def _merge_parts(store: CollectionStore, parts: list[_Part], overwrite: bool) -> Changes:
    first = parts[0].snapshot
    for snapshot, *_ in parts:
        if snapshot.model.fingerprint != first.model.fingerprint:
            raise MismatchError(
                f"{snapshot.store.path} and {first.store.path} have different models; build one "
                f"with --model {first.store.path}"
            )
    initial_state = CollectionState(first.state.recipe, pending_build=["merge"])
    with acquire_output_directory(store, initial_state, overwrite) as (writer, _):
        writer.reset(first.model)
        merger = _Merger(writer)
        for part in parts:
            merger.add_part(part)
        finish_build(writer)
    return Changes(added=list(merger.records_by_name))


def _open_part(reader: SnapshotReader, stack: ExitStack) -> _Part:
    def open_files() -> _Part:
        with reader.begin() as (snapshot, catalog):
            copy = stack.enter_context(closing(catalog.database.copy()))
        if snapshot.state.pending_build:
            raise StoreError(f"the build of {reader.store.path} is unfinished; run it again")
        model, segments = snapshot.model, snapshot.state.segments
        shards = [reader.store.open_shard(model, segment, cache=False) for segment in segments]
        return _Part(snapshot, shards, Catalog(copy))

    return reader.retry_if_stale(open_files)


class _Merger:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self.records_by_name: dict[str, Record] = {}
        # The merged name of each image, by its digest with its file and part, or with its name.
        self._merged_names: dict[tuple[object, ...], str] = {}

    def add_part(self, part: _Part) -> None:
        writer, root_offset = self._writer, len(self._writer.state.roots)
        # Equal roots stay separate: on two machines they hold different files.
        writer.state.roots += [replace(root) for root in part.snapshot.state.roots]
        part_records = part.catalog.fetch_records()  # in the order of the shards' live rows
        while part.shards:
            shard, records, preview_ids = part.shards.pop(0), [], dict[int, int]()
            for row in shard.live_mask.nonzero()[0]:
                record = next(part_records, None)
                if record is None or record.id != shard.ids[row]:
                    raise CorruptError(
                        f"{part.snapshot.store.path / CATALOG_FILE} is damaged: it lists other "
                        f"images than the segments hold"
                    )
                merged = self._merge_record(record, part.snapshot, root_offset)
                shard.live_mask[row] = merged is not None
                if merged:
                    records.append(merged)
                    preview_ids |= {merged.id: record.id} if record.is_upserted else {}
            if records:
                segment = writer.concatenate([shard], [record.id for record in records])
                records = [self.records_by_name[record.name] for record in records]
                writer.append(segment, records, _iter_previews(part.catalog, preview_ids))

    def _merge_record(self, record: Record, snapshot: Snapshot, root_offset: int) -> Record | None:
        """Return the record under its new id, or None if the same image is already there."""
        location, name = record.location, record.name
        key: tuple[object, ...] = (record.digest, name)
        if location:
            if not record.is_upserted:
                key = (record.digest, snapshot.resolver.get_path(location), location.part)
            location = location._replace(root_index=root_offset + location.root_index)
        if key in self._merged_names:
            twin = self.records_by_name[self._merged_names[key]]
            if (metadata := record.metadata | twin.metadata) != twin.metadata:
                self.records_by_name[twin.name] = twin = replace(twin, metadata=metadata)
                self._writer.update_record(twin)
            return None
        if name in self.records_by_name:
            if record.location and not record.is_upserted:
                name = f"{Path(snapshot.state.roots[record.location.root_index].path).name}/{name}"
            name = make_unique_name(name, self.records_by_name.__contains__)
            if record.is_upserted:
                log.warning("Two images are named %r; the second is now %r.", record.name, name)
        (image_id,) = self._writer.allocate_ids(1)
        merged = self.records_by_name[name] = replace(
            record, id=image_id, name=name, location=location
        )
        self._merged_names[key] = name
        return merged


def _iter_previews(catalog: Catalog, old_ids: dict[int, int]) -> Iterator[tuple[int, bytes]]:
    for new_id, old_id in old_ids.items():
        if preview := catalog.read_preview(old_id):
            yield new_id, preview
