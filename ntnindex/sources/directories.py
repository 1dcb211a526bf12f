"""Recursive directory traversal."""

import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from ntnindex._files.layout import CATALOG_FILE, is_collection_directory

# Trash, snapshot and thumbnail directories of operating systems and NAS devices, in lower case.
_SYSTEM_DIRECTORIES = {
    *("$recycle.bin", "recycler", "#recycle", "@recycle", "network trash folder", "lost+found"),
    *("#snapshot", "~snapshot", "@snapshot", "@snapshots", "@recently-snapshot", "@sharesnap"),
    *("system volume information", "@eadir", "@__thumb", "__macosx", "trashbox"),
}


def is_excluded_name(name: str) -> bool:
    name = name.casefold()  # an SMB share lists its snapshots as @GMT-2024.01.31-12.00.00
    return name.startswith((".", "@gmt-")) or name in _SYSTEM_DIRECTORIES


def walk_directory(root: Path, failures: dict[Path, str]) -> Iterator[Path]:
    """Yield the files below `root` in a fixed order, visiting each directory once.

    Hidden entries, system directories and collections are skipped. Directories that cannot be
    listed are added to `failures`, with the reason.
    """
    pending, pending_links, visited = deque([root]), deque[Path](), set[str]()
    while pending or pending_links:
        directory = (pending or pending_links).popleft()  # links last: real paths give the names
        if (real_path := os.path.realpath(directory)) in visited:
            continue
        visited.add(real_path)
        try:
            with os.scandir(directory) as scanner:
                entries = {entry.name: entry for entry in scanner}
        except OSError as error:
            failures[directory] = f"cannot list {directory}: {error.strerror}"
            continue
        if CATALOG_FILE in entries and is_collection_directory(directory):
            continue
        for name, entry in sorted(entries.items()):
            if is_excluded_name(name):
                continue
            # Unlike DirEntry.is_dir, os.path.isdir does not raise on a symlink loop.
            if os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir():
                (pending_links if entry.is_symlink() else pending).append(directory / name)
            else:
                yield directory / name
