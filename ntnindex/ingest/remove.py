"""`remove`: deletes images from a collection. Their files stay."""

import os
from collections.abc import Iterable

from ntnindex._files.paths import PathLike, normalize_path
from ntnindex.errors import InputError
from ntnindex.ingest.changes import Changes
from ntnindex.storage.catalog import open_catalog
from ntnindex.storage.writer import Writer


def remove_images(writer: Writer, names: Iterable[PathLike]) -> Changes:
    """Remove by name, or else by path. If any is unknown, none is removed."""
    names_by_id: dict[int, str] = {}
    with open_catalog(writer.store.path) as catalog:
        for name in names:
            if not isinstance(name, str | os.PathLike):
                raise InputError(f"expected a name or a path, got {name!r:.60}")
            text = os.fspath(name)
            records = catalog.find_named(text)
            if not records and text and "\0" not in text:
                path = normalize_path(text)
                records = writer.resolver.find_records(catalog, [path]).get(path, [])
            if not records:
                raise InputError(f"the index has no image named {text!r}; nothing was removed")
            names_by_id |= {record.id: record.name for record in records}
    for image_id in names_by_id:
        writer.delete(image_id)
    writer.commit_and_merge()
    return Changes(removed=list(names_by_id.values()))
