"""Attaches rows of metadata to the images of a plan, and to those already indexed."""

import logging
import os
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from ntnindex._files.paths import PathLike, normalize_path
from ntnindex.errors import InputError
from ntnindex.ingest.encode import Job
from ntnindex.ingest.plan import Plan
from ntnindex.sources.image_source import FrameSource, PageSource
from ntnindex.sources.metadata_files import MetadataRow, read_metadata_file
from ntnindex.sources.scan import Scan
from ntnindex.storage.catalog import open_catalog
from ntnindex.storage.filters import Comparison
from ntnindex.storage.metadata import encode_value, validate_metadata
from ntnindex.storage.records import Record
from ntnindex.storage.writer import Writer

log = logging.getLogger("ntnindex")
MetadataTable: TypeAlias = PathLike | Mapping[str, Mapping[str, Any]]
_MAX_LOGGED_NAMES = 10


def apply_metadata(plan: Plan, scan: Scan, table: MetadataTable) -> None:
    """Set the keys of each row on its image, or on every frame or page of its file. Others stay."""
    rows, base_directories = _read_rows(plan, table)
    finder = _TargetFinder(plan, scan, base_directories, {row.name for row in rows})
    for row in rows:
        if not (targets := finder.find_targets(row.name)):
            plan.changes.unmatched.append(row.name)
        for target in targets:
            _apply_row(plan, row, target)
    if unmatched := plan.changes.unmatched:
        names = [*map(repr, unmatched[:_MAX_LOGGED_NAMES]), "..."][: len(unmatched)]
        log.warning("Metadata rows that match no image (%d): %s", len(unmatched), ", ".join(names))


def _read_rows(plan: Plan, table: MetadataTable) -> tuple[list[MetadataRow], list[Path]]:
    """Return the rows, and the directories that their names may be relative to."""
    if isinstance(table, Mapping):
        if wrong_names := [name for name in table if not isinstance(name, str)]:
            raise InputError(f"the keys of metadata must be names, got {wrong_names[0]!r:.60}")
        return [MetadataRow(name, validate_metadata(table[name])) for name in table], [Path()]

    def is_text_key(key: str) -> bool:
        """A column of IDs stays text even if this file has only those without a leading zero."""
        has_text = Comparison(key, "$gte", encode_value(""))
        return plan.catalog is not None and bool(plan.catalog.evaluate_filter(has_text).any())

    path = normalize_path(table)
    return read_metadata_file(path, is_text_key), [path.parent, Path()]


def _apply_row(plan: Plan, row: MetadataRow, target: Job | Record) -> None:
    if isinstance(target, Record):
        target = plan.writer.get_pending_record(target.id) or target
    retained = {key: value for key, value in target.metadata.items() if key not in row.cleared_keys}
    try:
        metadata = validate_metadata(retained | row.values)
    except InputError as error:
        raise InputError(f"in the row for {row.name!r}, {error}") from error
    if isinstance(target, Job):
        target.metadata = metadata
    elif repr(metadata) != repr(target.metadata):  # True == 1, but they filter differently
        plan.writer.update_record(replace(target, metadata=metadata))
        plan.changes.updated.append(target.name)


class _TargetFinder:
    """Matches a row's name as an image name, or else as the path of a scanned file."""

    def __init__(
        self, plan: Plan, scan: Scan, base_directories: list[Path], row_names: set[str]
    ) -> None:
        self._plan, self._row_names, self._scanned_files = plan, row_names, set(scan.files)
        self._removed_names = set(plan.changes.removed)
        parents = list(dict.fromkeys(path.parent for path in scan.explicit_files))
        self._base_directories = [*scan.directories, *parents[:1] * (len(parents) == 1)]
        self._base_directories += base_directories
        self._jobs_by_name: defaultdict[str, list[Job]] = defaultdict(list)
        self._jobs_by_path: defaultdict[Path | None, list[Job]] = defaultdict(list)
        for job in plan.new_jobs + plan.update_jobs:
            self._jobs_by_name[job.name].append(job)
            self._jobs_by_path[job.source.path].append(job)
            if isinstance(job.source, FrameSource | PageSource):
                self._jobs_by_name[job.name.rpartition("#")[0]].append(job)

    def find_targets(self, name: str) -> list[Job | Record]:
        # Windows writes backslashes, and macOS decomposes accents.
        posix_name = name.replace("\\", "/").removeprefix("./")
        forms = (unicodedata.normalize(form, posix_name) for form in ("NFC", "NFD"))
        spellings = list(dict.fromkeys([name, posix_name, *forms]))
        named = next(filter(None, map(self._find_by_name, spellings)), [])
        if named and len(self._plan.resolver.roots) < 2:
            return named
        scanned = next(filter(None, map(self._find_by_path, spellings)), [])
        if not named or not scanned or named[0].name == scanned[0].name:
            return named or scanned
        if scanned[0].name not in self._row_names:
            raise InputError(
                f"the metadata row {name!r} could mean the indexed image of that name or "
                f"{scanned[0].name!r}; give each image a row with its full name"
            )
        return named

    def _find_by_name(self, name: str) -> list[Job | Record]:
        records = self._plan.catalog.find_named(name) if self._plan.catalog else []
        return self._combine(self._jobs_by_name.get(name, []), records)

    def _find_by_path(self, name: str) -> list[Job | Record]:
        candidates = (base / name for base in self._base_directories)
        for candidate in filter(os.path.isfile, candidates):
            for path in self._scanned_files & {candidate, normalize_path(candidate)}:
                catalog, resolver = self._plan.catalog, self._plan.resolver
                records = resolver.find_records(catalog, [path]).get(path, []) if catalog else []
                return self._combine(self._jobs_by_path.get(path, []), records)
        return []

    def _combine(self, jobs: list[Job], records: list[Record]) -> list[Job | Record]:
        """Include the records that jobs replace: they remain if their job fails."""
        return [*jobs, *(record for record in records if record.name not in self._removed_names)]


def replace_metadata(writer: Writer, name: str, metadata: dict[str, Any]) -> None:
    with open_catalog(writer.store.path) as catalog:
        records = catalog.get_named(name)
    for record in records:
        writer.update_record(replace(record, metadata=metadata))
    writer.commit()
