"""Maps file paths to locations below the source roots, and back."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from ntnindex._files.paths import get_file_identity, normalize_path
from ntnindex.storage.catalog import Catalog, open_catalog
from ntnindex.storage.records import Location, Record, SourceRoot


class SourceResolver:
    """A new file belongs to the earliest root that contains it."""

    def __init__(self, roots: list[SourceRoot]) -> None:
        self.roots = roots

    def locate(self, path: Path) -> Location | None:
        return next(self._iter_locations(path), None)

    def _iter_locations(self, path: Path) -> Iterator[Location]:
        """A merge or a relocation can make roots overlap."""
        text = f"{path.as_posix().rstrip('/')}/"
        for root_index, root in enumerate(self.roots):
            prefix = f"{root.path.rstrip('/')}/"
            if text.startswith(prefix):
                yield Location(root_index, text[len(prefix) : -1])

    def get_path(self, location: Location) -> Path:
        return Path(self.roots[location.root_index].path, location.relative_path)

    def get_record_path(self, record: Record) -> Path | None:
        """Return the file that the image was read from, if any."""
        if record.is_upserted or record.location is None:
            return Path(record.upserted_path) if record.upserted_path else None
        return self.get_path(record.location)

    def find_records(self, catalog: Catalog, paths: list[Path]) -> dict[Path, list[Record]]:
        """Return the records of each indexed file, also if it was indexed through a link."""
        records_by_path, stats = {}, {}
        for path in paths:
            if records := self._find_by_location(catalog, path):
                records_by_path[path] = records
            elif os.path.exists(path):
                stats[path] = path.stat()
        by_path: dict[Path | None, list[Record]] = {}
        for record in catalog.find_by_stat(stats.values()) if stats else ():
            by_path.setdefault(self.get_record_path(record), []).append(record)
        by_identity = {get_file_identity(path): by_path[path] for path in by_path if path}
        by_identity.pop(None, None)
        for path in stats:
            records = by_identity.get(get_file_identity(path), []) if by_identity else []
            if not records and path.is_symlink():  # its target may have changed since
                records = self._find_by_location(catalog, Path(os.path.realpath(path)))
            if records:
                records_by_path[path] = records
        return records_by_path

    def _find_by_location(self, catalog: Catalog, path: Path) -> list[Record]:
        return next(filter(None, map(catalog.find_in_file, self._iter_locations(path))), [])


def is_indexed_file(collection_paths: Iterable[Path], path: Path) -> bool:
    """Whether any of these collections has indexed `path`, or the file that it links to."""
    spellings = [normalize_path(path), Path(os.path.realpath(path))]
    for collection_path in collection_paths:
        if os.path.isdir(collection_path):  # a temporary collection may be gone
            with open_catalog(collection_path) as catalog:
                if SourceResolver(catalog.state.roots).find_records(catalog, spellings):
                    return True
    return False
