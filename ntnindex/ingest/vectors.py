"""Recomputes the global descriptors of a collection's images, which its codes only approximate."""

from collections.abc import Iterator
from functools import cache
from operator import itemgetter

from ntnindex._checks import Floats
from ntnindex._parallel import track_progress
from ntnindex.errors import Error, InputError
from ntnindex.sources.fingerprints import is_unchanged
from ntnindex.sources.image_source import make_file_source
from ntnindex.sources.loading import map_sources
from ntnindex.storage.snapshot import SnapshotReader


def compute_global_vectors(reader: SnapshotReader) -> Iterator[tuple[str, Floats]]:
    snapshot, records = reader.list_records()
    model, items, check_file = snapshot.model, [], cache(is_unchanged)
    channel = next((channel for channel in model.channels if not channel.is_match_kernel), None)
    if channel is None:
        raise InputError(
            f"{reader.store.path} has no global vectors; build it with the recipe compact"
        )
    for record in records:
        path = snapshot.resolver.get_record_path(record)
        if path is None or record.file is None:
            raise InputError(f"{record.name!r} was upserted from memory, so it has no file to read")
        if not check_file(path, record.file):
            raise InputError(f"{path} is missing, or has changed since it was indexed; run sync")
        part = record.location.part if record.location and not record.is_upserted else ""
        items.append((record.name, make_file_source(path, part)))

    def iter_vectors() -> Iterator[tuple[str, Floats]]:
        results = map_sources(
            lambda _, load: channel.encode_images(load()), items, itemgetter(1), model.decode
        )
        for (name, _), vector in track_progress(results, "Pooling", len(items)):
            if isinstance(vector, Error):
                raise vector
            yield name, vector

    return iter_vectors()
