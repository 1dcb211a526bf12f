"""A workflow's source: a collection, or files that are indexed in a temporary directory."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from ntnindex._files.layout import is_collection_directory
from ntnindex._files.outputs import OutputKind
from ntnindex._files.paths import PathLike, PathOrPaths, normalize_paths
from ntnindex.collection import Collection
from ntnindex.ingest.build import build_collection
from ntnindex.ingest.names import register_sources
from ntnindex.sources.fingerprints import FileFingerprint
from ntnindex.sources.image_source import ImageSource, list_image_sources
from ntnindex.sources.loading import IMAGE_ERRORS
from ntnindex.sources.scan import Scan, scan_sources
from ntnindex.storage.protected_files import validate_collection_output
from ntnindex.storage.roots import SourceResolver
from ntnindex.storage.snapshot import SnapshotReader
from ntnindex.storage.store import CollectionStore


class SourcedImage(NamedTuple):
    name: str
    source: ImageSource
    root: Path | None  # the directory that its file was found under; None if it was upserted
    fingerprint: FileFingerprint | None = None  # of its file when it was indexed


class WorkflowSource:
    """Files are only listed at first, so that a bad output is refused before the work starts."""

    def __init__(self, source: PathOrPaths | Collection) -> None:
        self.collection = source if isinstance(source, Collection) else None
        self.scan = Scan()
        if not isinstance(source, Collection):
            paths = normalize_paths(source)
            if len(paths) == 1 and is_collection_directory(paths[0]):
                self.collection = Collection.open(paths[0])
            else:
                self.scan = scan_sources(paths)

    @property
    def collection_paths(self) -> list[Path]:
        return [] if self.collection is None else [self.collection.path]

    def validate_output(
        self, path: PathLike, kind: OutputKind, overwrite: bool, other_inputs: Iterable[Path] = ()
    ) -> Path:
        inputs = [*self.scan.input_paths, *other_inputs]
        return validate_collection_output(path, kind, overwrite, inputs, self.collection_paths)

    def list_images(self) -> list[SourcedImage]:
        if self.collection is None:
            return list_scanned_images(self.scan)
        return list_indexed_images(self.collection)

    @contextmanager
    def open_or_build(self, recipe: str | None = None) -> Iterator[Collection]:
        if self.collection is not None:
            yield self.collection
            return
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
            store = CollectionStore(Path(directory).resolve())
            build_collection(store, self.scan, recipe)
            yield Collection(SnapshotReader(store))


def list_indexed_images(collection: Collection) -> list[SourcedImage]:
    snapshot, records = collection._reader.list_records()
    roots = [Path(root.path) for root in snapshot.state.roots]
    return [
        SourcedImage(
            record.name,
            snapshot.get_source(record),
            roots[record.location.root_index]
            if record.location and not record.is_upserted
            else None,
            record.file,
        )
        for record in records
    ]


def list_scanned_images(scan: Scan) -> list[SourcedImage]:
    """Decodes no image. A file that cannot be listed is added to `scan.failures`."""
    resolver, images = SourceResolver([]), []
    register_sources(resolver, scan)
    for path in scan.files:
        location = resolver.locate(path)
        assert location is not None
        root = Path(resolver.roots[location.root_index].path)
        try:
            images += [SourcedImage(s.name, s, root) for s in list_image_sources(path)]
        except IMAGE_ERRORS as error:
            scan.failures[path] = str(error)
    return images
