"""Recognizes moved files by content, so that they keep their codes and metadata."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ntnindex.ingest.indexed_files import IndexedFile
from ntnindex.ingest.plan import Plan
from ntnindex.sources.fingerprints import FileFingerprint, read_fingerprint
from ntnindex.sources.image_source import DescriptorSource, make_file_source
from ntnindex.storage.records import Location
from ntnindex.storage.roots import SourceResolver

Fingerprints = dict[IndexedFile, FileFingerprint]


class _Arrival(NamedTuple):
    """A path whose content is new to it."""

    path: Path
    location: Location
    fingerprint: FileFingerprint


Moves = dict[IndexedFile, _Arrival]


def find_moves(
    resolver: SourceResolver, present: Fingerprints, missing: list[IndexedFile], paths: list[Path]
) -> Moves:
    """Return the destination of each moved file: an indexed path, or one of the new `paths`."""
    changed = {
        file: _Arrival(file.path, file.location, fingerprint)
        for file, fingerprint in present.items()
        if not file.fingerprint.has_same_content(fingerprint)
    }
    departed = [file.fingerprint for file in (*missing, *changed)]
    contents, sizes = {_list_content_keys(f)[0] for f in departed}, {f.size for f in departed}
    # Renumbering or swapping files moves them onto paths that are already indexed.
    overwritten = {
        file: arrival
        for file, arrival in changed.items()
        if contents.intersection(_list_content_keys(arrival.fingerprint))
    }
    arrivals = list(overwritten.values())
    for path in paths if sizes else ():
        with suppress(OSError):  # reported when the file is indexed
            if path.stat().st_size in sizes and (location := resolver.locate(path)):
                arrivals.append(_Arrival(path, location, read_fingerprint(path)))
    # Any other changed file was edited, even if a copy was kept, unless its inode was renamed.
    inodes = {_get_inode_key(arrival.fingerprint) for arrival in arrivals} - {None}
    edited = changed.keys() - overwritten.keys()
    edited -= {file for file in edited if _get_inode_key(file.fingerprint) in inodes}
    moves = _match_content(missing + [file for file in changed if file not in edited], arrivals)
    # Without inodes, the start of a chain of moves shows by its content at a vacated path.
    destinations = {arrival.path for arrival in moves.values()}
    vacated = [new for f, new in overwritten.items() if f in moves and f.path not in destinations]
    return moves | _match_content([file for file in changed if file in edited], vacated)


def _match_content(files: list[IndexedFile], arrivals: list[_Arrival]) -> Moves:
    """Pair equal contents. Among copies, prefer the same inode, and then the same file name."""
    moves: Moves = {}
    for rank in range(3):
        pool, unmatched = defaultdict[object, list[IndexedFile]](list), []
        for file in reversed(files):
            hint = _list_hints(file.path, file.fingerprint)[rank]
            if hint and file not in moves:
                pool[hint, _list_content_keys(file.fingerprint)[0]].append(file)
        for arrival in arrivals:
            hint = _list_hints(arrival.path, arrival.fingerprint)[rank]
            keys = _list_content_keys(arrival.fingerprint)
            if copies := next(filter(None, (pool.get((hint, key)) for key in keys)), None):
                moves[copies.pop()] = arrival
            else:
                unmatched.append(arrival)
        arrivals = unmatched
    return moves


def _list_hints(path: Path, fingerprint: FileFingerprint) -> tuple[object, ...]:
    return fingerprint.inode, path.name, True


def _list_content_keys(fingerprint: FileFingerprint) -> list[object]:
    """The first key identifies the content. Old records of some files have no digest."""
    return list(filter(None, (fingerprint.digest, (fingerprint.size, fingerprint.mtime_ns))))


def _get_inode_key(fingerprint: FileFingerprint) -> tuple[int, str] | None:
    return (fingerprint.inode, fingerprint.digest) if fingerprint.inode else None


def apply_moves(
    plan: Plan, moves: Moves, present: Fingerprints, new_paths: list[Path]
) -> tuple[Fingerprints, list[Path]]:
    """Move the records, and return `present` and `new_paths` as they are afterwards."""
    destinations = {arrival.path for arrival in moves.values()}
    vacated_paths = [file.path for file in moves if file in present]
    new_paths = [path for path in new_paths + vacated_paths if path not in destinations]
    remaining = {}
    for file, fingerprint in present.items():
        if file in moves:
            continue
        if file.path not in destinations:
            remaining[file] = fingerprint
            continue
        for record in file.records:
            if record.is_upserted:
                plan.writer.update_record(replace(record, location=None))
            else:
                plan.remove_record(record)
    for file in moves:
        for record in file.synced_records:
            if not _has_own_name(file, record.location):
                plan.release_name(record.name)
    for file, (path, location, fingerprint) in moves.items():
        remaining[_move_records(plan, file, path, location)] = fingerprint
    return remaining, new_paths


def transfer_metadata(plan: Plan, deleted: list[IndexedFile], present: Fingerprints) -> None:
    """Complete the moves of files that `add` has already indexed at their new paths."""
    old_files = {_get_inode_key(file.fingerprint): file for file in deleted}
    old_files.pop(None, None)
    for file, fingerprint in present.items() if old_files else ():
        if old_file := old_files.get(_get_inode_key(fingerprint)):
            by_part = {r.location.part: r.metadata for r in old_file.synced_records if r.location}
            for index, record in enumerate(file.records):
                if record.location and (metadata := by_part.get(record.location.part)):
                    file.records[index] = replace(record, metadata=metadata | record.metadata)
                    plan.writer.update_record(file.records[index])


def _has_own_name(file: IndexedFile, location: Location | None) -> bool:
    """An entry of a descriptor file is not named after the file."""
    source = make_file_source(file.path, location.part if location else "")
    return isinstance(source, DescriptorSource) and bool(source.entry)


def _move_records(plan: Plan, file: IndexedFile, path: Path, location: Location) -> IndexedFile:
    moved_records = []
    for record in file.records:
        assert record.location is not None
        moved = replace(record, location=location._replace(part=record.location.part))
        if not record.is_upserted:
            if not _has_own_name(file, record.location):
                source = make_file_source(path, record.location.part)
                moved = replace(moved, name=plan.allocate_name(location, source))
            plan.changes.moved.append(moved.name)
        plan.writer.update_record(moved)
        moved_records.append(moved)
    return IndexedFile(location, path, moved_records)
