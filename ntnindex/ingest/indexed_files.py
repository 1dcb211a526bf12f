"""Groups a collection's records by the file that they came from."""

from dataclasses import dataclass
from pathlib import Path

from ntnindex.sources.fingerprints import FileFingerprint
from ntnindex.storage.records import Location, Record
from ntnindex.storage.roots import SourceResolver


@dataclass(eq=False)
class IndexedFile:
    location: Location
    path: Path
    records: list[Record]

    @property
    def synced_records(self) -> list[Record]:
        return [record for record in self.records if not record.is_upserted]

    @property
    def fingerprint(self) -> FileFingerprint:
        """The file as it was last indexed."""
        fingerprint = self.synced_records[-1].file
        assert fingerprint is not None
        return fingerprint

    @property
    def unavailable_path(self) -> Path | None:
        """The path that looked unmounted when an earlier `sync` kept this file."""
        path = self.synced_records[-1].unavailable_path
        return Path(path) if path else None


def group_by_file(resolver: SourceResolver, records: list[Record]) -> list[IndexedFile]:
    files: dict[Location, IndexedFile] = {}
    for record in records:
        if record.location:
            location = record.location._replace(part="")
            if location not in files:
                files[location] = IndexedFile(location, resolver.get_path(location), [])
            files[location].records.append(record)
    return list(files.values())
