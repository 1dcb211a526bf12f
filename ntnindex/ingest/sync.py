"""`sync`: makes a collection match its files. Upserted images are left alone."""

import logging
import os
from dataclasses import replace
from pathlib import Path

from ntnindex._files.paths import get_file_identity
from ntnindex.errors import InputError
from ntnindex.ingest.absence import AbsenceClassifier
from ntnindex.ingest.add import apply_plan, list_build_arguments
from ntnindex.ingest.changes import Changes, report_skipped
from ntnindex.ingest.indexed_files import IndexedFile, group_by_file
from ntnindex.ingest.moves import Fingerprints, apply_moves, find_moves, transfer_metadata
from ntnindex.ingest.plan import Plan
from ntnindex.ingest.relocation import relocate_roots
from ntnindex.media import images, video
from ntnindex.sources import descriptor_files
from ntnindex.sources.directories import walk_directory
from ntnindex.sources.fingerprints import read_fingerprint
from ntnindex.sources.scan import Scan
from ntnindex.storage.catalog import open_catalog
from ntnindex.storage.writer import Writer

log = logging.getLogger("ntnindex")


def sync_collection(writer: Writer, new_roots: list[Path], prune: bool) -> Changes:
    """`new_roots` are where sources have moved to. `prune` removes every missing file."""
    resolver = writer.resolver
    with open_catalog(writer.store.path) as catalog:
        plan, records = Plan(writer, catalog), list(catalog.fetch_records())
        relocated = relocate_roots(writer.state, records, new_roots)
        files, scan = group_by_file(resolver, records), _scan_watched_directories(writer)
        report_skipped(plan.changes, scan.failures)
        plan.changes.ignored = scan.ignored_counts
        present, missing = _read_fingerprints(plan, files, scan)

        new_paths = _list_new_paths(plan, scan.files, files, present)
        # A file that was added by name may have an extension that the scan ignores.
        suffixes = {file.path.suffix.lower() for file in missing}
        ignored = [path for path in sorted(scan.ignored) if path.suffix.lower() in suffixes]
        candidates = dict.fromkeys(new_paths + _list_new_paths(plan, ignored, files, present))
        moves = find_moves(resolver, present, missing, list(candidates))
        missing = [file for file in missing if file not in moves]
        if missing and not prune:
            paths = {f: f.path for f in present} | {f: new.path for f, new in moves.items()}
            missing = _keep_unavailable_files(plan, paths, missing, relocated)

        present, new_paths = apply_moves(plan, moves, present, new_paths)
        transfer_metadata(plan, missing, present)
        for file in missing:
            for record in file.synced_records:
                plan.remove_record(record)
        for file, fingerprint in present.items():
            plan.add_file(file.path, file.records, fingerprint=fingerprint)
        for path in new_paths:
            plan.add_file(path, [])
    return apply_plan(plan, list_build_arguments(scan))


def _scan_watched_directories(writer: Writer) -> Scan:
    scan = Scan()
    for root in writer.state.roots:
        for relative_path, fps in root.watched.items():
            suffixes = images.SUFFIXES | (video.SUFFIXES if fps else set())
            if writer.model.takes_descriptors:
                suffixes = descriptor_files.DIRECTORY_SUFFIXES
            if os.path.exists(directory := Path(root.path, relative_path)):
                file_count = len(scan.files)
                scan.add_files(list(walk_directory(directory, scan.failures)), suffixes)
                if len(scan.files) > file_count:  # an empty mount point must not finish a build
                    scan.arguments.append(directory)
    scan.remove_links()
    return scan


def _read_fingerprints(
    plan: Plan, files: list[IndexedFile], scan: Scan
) -> tuple[Fingerprints, list[IndexedFile]]:
    """Return the present files and the missing ones. An unreadable file is neither."""
    present, missing = {}, []
    for file in files:
        if not file.synced_records:
            continue
        try:
            present[file] = read_fingerprint(file.path, file.fingerprint)
        except (FileNotFoundError, NotADirectoryError):
            missing.append(file)
        except OSError as error:
            if os.path.isdir(file.path):
                missing.append(file)
            elif not any(parent in scan.failures for parent in file.path.parents):
                plan.skip_file(file.path, error)
    return present, missing


def _list_new_paths(
    plan: Plan, paths: list[Path], files: list[IndexedFile], present: Fingerprints
) -> list[Path]:
    """Return the `paths` that are not indexed, neither themselves nor through a link."""
    assert plan.catalog is not None
    indexed_paths = {file.path for file in files}
    if not (paths := [path for path in paths if path not in indexed_paths]):
        return []
    links = plan.resolver.find_records(plan.catalog, paths)
    # The catalog cannot find a file that has been replaced since.
    replaced = {get_file_identity(f.path) for f, now in present.items() if now != f.fingerprint}
    paths = [path for path in paths if path not in links]
    return [p for p in paths if get_file_identity(p) not in replaced] if replaced else paths


def _keep_unavailable_files(
    plan: Plan, present: dict[IndexedFile, Path], missing: list[IndexedFile], relocated: set[int]
) -> list[IndexedFile]:
    """Report the missing files whose absence may be temporary, and return the deleted ones."""
    roots, counts, deleted = plan.resolver.roots, plan.changes.unavailable, []
    classifier = AbsenceClassifier(roots, present)
    if directory := classifier.find_unmounted_source(missing):
        raise InputError(
            f"{directory} is missing, or holds none of its indexed images, so nothing was changed. "
            f"Mount it; or if it has moved, give its new path with --folder; or remove its images "
            f"with --prune"
        )
    for file in missing:
        path = classifier.find_unavailable_path(file)
        if file.location.root_index in relocated:  # the copy may be incomplete
            path = Path(roots[file.location.root_index].path)
        if path is None:
            deleted.append(file)
            continue
        counts[path] = counts.get(path, 0) + len(file.synced_records)
        for record in file.synced_records if path != file.unavailable_path else ():
            plan.writer.update_record(replace(record, unavailable_path=path.as_posix()))
    for path, count in counts.items():
        log.warning(
            "Kept the missing images of %s (%d): it may be unmounted or incomplete. If they were "
            "deleted, run sync with --prune.",
            *(path, count),
        )
    return deleted
