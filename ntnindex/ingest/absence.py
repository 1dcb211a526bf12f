"""Distinguishes deleted files from those on a disk that may be unmounted.

An unmounted disk leaves a dangling symlink, a directory with none of its files, or no directory at
all. So a file counts as deleted only if the nearest directory above it that still exists is
evidently mounted: it holds another indexed file, from the same device. Files that were written to
the bare mount point are no evidence, so a record remembers that its path looked unmounted.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

from ntnindex.ingest.indexed_files import IndexedFile
from ntnindex.sources.directories import is_excluded_name
from ntnindex.storage.records import SourceRoot


class AbsenceClassifier:
    """`present` maps each indexed file that was found to its current path."""

    def __init__(self, roots: list[SourceRoot], present: Mapping[IndexedFile, Path]) -> None:
        self._roots = roots
        self._watched = {Path(root.path, path) for root in roots for path in root.watched}
        self._devices = _collect_devices(present.items())
        self._remounted = {f.unavailable_path for f, path in present.items() if f.path == path}
        self._exists = cache(os.path.lexists)
        self._has_visible_entries = cache(_has_visible_entries)

    def find_unmounted_source(self, missing: list[IndexedFile]) -> Path | None:
        """Return an outermost watched directory, or else the only root, that lost all its files."""
        with_missing = _collect_devices((file, file.path) for file in missing)
        for directory in sorted(self._watched & with_missing.keys() - self._devices.keys()):
            if self._watched.isdisjoint(directory.parents):
                return directory
        root = self._get_root(missing[0])
        return None if self._devices or self._has_visible_entries(root) else root

    def find_unavailable_path(self, file: IndexedFile) -> Path | None:
        """Return the path that looks unmounted, or None if the missing `file` was deleted."""
        root, earlier_path = self._get_root(file), file.unavailable_path
        # A root may be a copy in progress, so the return of some files says nothing of the rest.
        is_unresolved = earlier_path == root or earlier_path not in self._remounted
        if earlier_path and is_unresolved and os.path.isdir(earlier_path):
            return earlier_path
        ancestor = next(filter(self._exists, (file.path, *file.path.parents)), None)
        if ancestor is None or not ancestor.is_relative_to(root):
            return root
        is_parent = ancestor == file.path.parent
        if ancestor not in self._devices:  # as for a dangling symlink
            # Files that were added one by one may be the only indexed ones in their directory.
            is_explicit = is_parent and self._watched.isdisjoint(file.path.parents)
            if not is_explicit or not self._has_visible_entries(ancestor):
                return ancestor
        devices = {None, ancestor.stat().st_dev, *self._devices.get(ancestor, ())}
        if file.fingerprint.device in devices:
            return None
        return ancestor if is_parent else ancestor / file.path.relative_to(ancestor).parts[0]

    def _get_root(self, file: IndexedFile) -> Path:
        return Path(self._roots[file.location.root_index].path)


def _collect_devices(files: Iterable[tuple[IndexedFile, Path]]) -> dict[Path, set[int | None]]:
    """Return, for each directory, the devices that the files below it were indexed from.

    A moved file counts only for the directories that contain both of its paths.
    """
    devices: defaultdict[Path, set[int | None]] = defaultdict(set)
    for old, new, device in {(f.path.parent, p.parent, f.fingerprint.device) for f, p in files}:
        for directory in {old, *old.parents} & {new, *new.parents}:
            devices[directory].add(device)
    return dict(devices)


def _has_visible_entries(directory: Path) -> bool:
    try:
        return not all(map(is_excluded_name, os.listdir(directory)))
    except OSError:
        return False
