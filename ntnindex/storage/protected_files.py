"""Applies the output guard to the files of collections, and the files that they have indexed."""

import os
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

from ntnindex._files.outputs import OutputKind, validate_output
from ntnindex._files.paths import PathLike
from ntnindex.storage.catalog import open_catalog
from ntnindex.storage.roots import SourceResolver, is_indexed_file


def validate_collection_output(
    path: PathLike,
    kind: OutputKind,
    overwrite: bool,
    inputs: Iterable[Path],
    collection_paths: Collection[Path],
) -> Path:
    """`validate_output` for a command that reads these collections."""
    # `is_indexed_file` finds a link's target by its mtime, which may have changed. Without
    # `overwrite`, `kind` protects such a file, which spares a stat of every indexed file.
    indexed_paths = _iter_indexed_paths(collection_paths) if overwrite else ()
    inputs = chain(inputs, collection_paths, indexed_paths)
    return validate_output(
        path, kind, overwrite, inputs, partial(is_indexed_file, collection_paths)
    )


def _iter_indexed_paths(collection_paths: Iterable[Path]) -> Iterator[Path]:
    for collection_path in filter(os.path.isdir, collection_paths):
        with open_catalog(collection_path) as catalog:
            resolver, records = SourceResolver(catalog.state.roots), catalog.fetch_records()
        yield from filter(None, map(resolver.get_record_path, records))
