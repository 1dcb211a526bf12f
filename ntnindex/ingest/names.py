"""Gives files a source root, and images a unique name."""

import os
from collections.abc import Callable
from itertools import count
from pathlib import Path, PurePosixPath

from ntnindex.sources.image_source import DEFAULT_FPS, ImageSource
from ntnindex.sources.scan import Scan
from ntnindex.storage.records import Location, SourceRoot
from ntnindex.storage.roots import SourceResolver


def make_unique_name(name: str, is_taken: Callable[[str], bool]) -> str:
    """Return `name`, or else the first free one of name~2, name~3, ..., before any extension."""
    if not is_taken(name):
        return name
    suffix = PurePosixPath(name).suffix
    candidates = (f"{name.removesuffix(suffix)}~{number}{suffix}" for number in count(2))
    return next(candidate for candidate in candidates if not is_taken(candidate))


def make_default_name(resolver: SourceResolver, location: Location, source: ImageSource) -> str:
    prefix = resolver.roots[location.root_index].name_prefix
    return prefix + source.make_name(location.relative_path)


def register_sources(resolver: SourceResolver, scan: Scan) -> None:
    """Add roots so that every scanned file has a location, and watch the scanned directories."""
    for directory, includes_videos in scan.directories.items():
        root_index, relative_path, _ = _add_root(resolver, directory)
        watched = resolver.roots[root_index].watched
        fps = scan.fps or watched.get(relative_path)
        watched[relative_path] = fps or (DEFAULT_FPS if includes_videos else None)
    parents = [path.parent for path in scan.explicit_files if resolver.locate(path) is None]
    for anchor in dict.fromkeys(parent.anchor for parent in parents):
        _add_root(resolver, Path(os.path.commonpath([p for p in parents if p.anchor == anchor])))


def _add_root(resolver: SourceResolver, directory: Path) -> Location:
    """Return the location of `directory`, as a new root if no root contains it."""
    if location := resolver.locate(directory):
        return location
    roots = resolver.roots

    def is_taken(label: str) -> bool:
        is_prefix = any(root.name_prefix == f"{label}/" for root in roots)
        return is_prefix or os.path.lexists(Path(roots[0].path, label))

    prefix = f"{make_unique_name(directory.name or 'root', is_taken)}/" if roots else ""
    roots.append(SourceRoot(directory.as_posix(), prefix))
    return Location(len(roots) - 1, "")
