"""`sync --folder`: finds, by content, the source root that has moved to a given directory."""

import os
from collections import defaultdict
from pathlib import Path

from ntnindex.errors import InputError
from ntnindex.ingest.indexed_files import IndexedFile, group_by_file
from ntnindex.sources.directories import walk_directory
from ntnindex.sources.fingerprints import is_unchanged
from ntnindex.storage.records import CollectionState, Record
from ntnindex.storage.roots import SourceResolver

_SAMPLE_SIZE = 64  # files of each root that are compared


def relocate_roots(
    state: CollectionState, records: list[Record], directories: list[Path]
) -> set[int]:
    """Point the matching roots at `directories`, and return their indexes."""
    if not directories:
        return set()
    roots, files_by_root = state.roots, defaultdict(list)  # a merge can repeat a root
    for file in group_by_file(SourceResolver(roots), records):
        if file.synced_records:
            files_by_root[roots[file.location.root_index].path].append(file)
    new_paths: dict[str, Path] = {}
    for directory in dict.fromkeys(directories):
        if not os.path.isdir(directory):
            raise InputError(f"{directory} is not a directory, so nothing was changed")
        candidates = {path: files for path, files in files_by_root.items() if path not in new_paths}
        new_paths[_find_moved_root(candidates, directory)] = directory

    def translate_path(path: str) -> str:
        """A path below a moved root has moved with it, unless it still exists."""
        for old_root in sorted(new_paths, key=len, reverse=True):
            is_nested = Path(path).is_relative_to(old_root) and not os.path.exists(path)
            if path == old_root or is_nested:
                return (new_paths[old_root] / Path(path).relative_to(old_root)).as_posix()
        return path

    state.pending_build = state.pending_build and list(map(translate_path, state.pending_build))
    relocated = set()
    for root_index, root in enumerate(roots):
        if (new_path := translate_path(root.path)) != root.path:
            root.path = new_path
            relocated.add(root_index)
    return relocated


def _find_moved_root(files_by_root: dict[str, list[IndexedFile]], directory: Path) -> str:
    if directory.as_posix() in files_by_root:
        return directory.as_posix()
    samples = {
        root: files[:: len(files) // _SAMPLE_SIZE + 1] for root, files in files_by_root.items()
    }
    # At the same relative paths, half of the files suffice: some may have been edited since.
    scores = {
        root: sum(_is_copy(directory / file.location.relative_path, file) for file in sample)
        / len(sample)
        for root, sample in samples.items()
    }
    matches = [root for root, score in scores.items() if score >= 0.5]
    matches = matches or _find_reorganized_roots(samples, directory)
    if not matches:
        raise InputError(
            f"{directory} does not hold the images of any indexed source "
            f"({', '.join(files_by_root) or 'none'}), so nothing was changed"
        )
    root = max(matches, key=lambda root: (not os.path.exists(root), scores[root]))
    for file in files_by_root[root]:
        if os.path.exists(file.path) and not os.path.exists(
            directory / file.location.relative_path
        ):
            raise InputError(
                f"{directory} lacks {file.location.relative_path}, which is still in {root}, so "
                f"nothing was changed"
            )
    return root


def _is_copy(path: Path, file: IndexedFile) -> bool:
    if file.fingerprint.digest:
        return is_unchanged(path, file.fingerprint)
    # Older format versions have no digest of a video or descriptor file, and copying sets mtime.
    is_namesake = path.name == file.path.name and os.path.exists(path)
    return is_namesake and path.stat().st_size == file.fingerprint.size


def _find_reorganized_roots(samples: dict[str, list[IndexedFile]], directory: Path) -> list[str]:
    """Return the roots whose every sampled file is somewhere below `directory`."""
    paths_by_size = defaultdict(list)
    for path in filter(os.path.isfile, walk_directory(directory, {})):
        paths_by_size[path.stat().st_size].append(path)

    def has_copy(file: IndexedFile) -> bool:
        return any(_is_copy(path, file) for path in paths_by_size[file.fingerprint.size])

    return [root for root, sample in samples.items() if all(map(has_copy, sample))]
