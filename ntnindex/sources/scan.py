"""Expands source arguments (directories, files and path lists) to files."""

import logging
import os
import stat
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from ntnindex import _checks
from ntnindex._files.atomic import translate_os_errors
from ntnindex._files.layout import is_collection_directory
from ntnindex._files.paths import get_file_identity, normalize_paths
from ntnindex.errors import InputError
from ntnindex.media import images, video
from ntnindex.sources import descriptor_files, path_lists
from ntnindex.sources.directories import walk_directory

log = logging.getLogger("ntnindex")
_MAX_REPORTED_FAILURES = 3


@dataclass
class Scan:
    """The files that some source arguments lead to."""

    arguments: list[Path] = field(default_factory=list)
    fps: float | None = None
    files: list[Path] = field(default_factory=list)
    directories: dict[Path, bool] = field(default_factory=dict)  # whether videos are included
    explicit_files: list[Path] = field(default_factory=list)  # those not found by traversal
    failures: dict[Path, str] = field(default_factory=dict)
    ignored: set[Path] = field(default_factory=set)  # because of their extension

    @property
    def input_paths(self) -> list[Path]:
        return [*self.arguments, *self.files]

    @property
    def ignored_counts(self) -> dict[str, int]:
        """The number of ignored files for each extension, the most frequent first."""
        paths = sorted(self.ignored.difference(self.files))
        return dict(Counter(path.suffix.lower() for path in paths).most_common())

    def add_files(self, paths: list[Path], suffixes: Collection[str]) -> None:
        """Add the `paths` that have one of `suffixes`, and count the rest as ignored."""
        for path in paths:
            suffix = path.suffix.lower()
            if suffix in suffixes and (suffix not in video.SUFFIXES or video.is_video_file(path)):
                self.files.append(path)
            else:
                self.ignored.add(path)

    def remove_links(self) -> None:
        """Keep one path for each file: the first that is no symlink, or else the first."""
        by_stat: defaultdict[object, list[Path]] = defaultdict(list)
        self.files = list(dict.fromkeys(self.files))
        for path in self.files:  # grouping by stat first spares most files a realpath call
            try:
                file_stat = path.stat()
            except OSError:
                continue
            by_stat[file_stat.st_ino, file_stat.st_size, file_stat.st_mtime_ns].append(path)
        links = set()
        for paths in (paths for paths in by_stat.values() if len(paths) > 1):
            first_paths: dict[object, Path] = {}
            for path in sorted(paths, key=lambda path: os.path.realpath(path) != str(path)):
                if first_paths.setdefault(get_file_identity(path) or path, path) != path:
                    links.add(path)
        if links:
            log.info("Links to other listed files are indexed once: %d left out.", len(links))
            self.files = [path for path in self.files if path not in links]


def scan_sources(arguments: list[Path], fps: float | None = None) -> Scan:
    """Expand normalized paths. Raise `InputError` if one is missing, or they lead to no file."""
    scan = Scan(arguments, None if fps is None else _checks.validate_float(fps, "fps", 0.001, 240))
    for argument in arguments:
        with translate_os_errors("read", argument):
            if not argument.exists():
                raise InputError(f"{argument} does not exist")
            paths = [argument]
            if argument.suffix.lower() in path_lists.SUFFIXES and not argument.is_dir():
                paths = normalize_paths(path_lists.read_path_list(argument))
            for path in paths:
                _scan_path(scan, path)
    scan.files += scan.explicit_files
    scan.remove_links()
    if not scan.files:
        reasons = list(scan.failures.values())[:_MAX_REPORTED_FAILURES]
        if scan.ignored:
            reasons.append(f"ignored {format_ignored_counts(scan.ignored_counts)}")
        searched = ", ".join(map(str, arguments)) or "[]"
        raise InputError("; ".join([f"found no images in {searched}", *reasons]))
    return scan


def _scan_path(scan: Scan, path: Path) -> None:
    try:
        is_directory = stat.S_ISDIR(path.stat().st_mode)
    except OSError as error:  # kept out of `explicit_files`, whose common root gives the names
        scan.failures[path] = f"cannot read {path}: {error.strerror}"
        return
    if not is_directory:
        scan.explicit_files.append(path)
    elif is_collection_directory(path):
        scan.failures[path] = f"{path} is an index, not a directory of images"
    else:
        _scan_directory(scan, path)


def _scan_directory(scan: Scan, directory: Path) -> None:
    """Take images; videos too with `fps` or without images; and failing both, descriptor files."""
    paths = list(walk_directory(directory, scan.failures))
    suffixes = {path.suffix.lower() for path in paths}
    # A PDF beside videos or descriptors is more likely their documentation than the subject.
    has_images = bool(suffixes & images.SUFFIXES - {".pdf"})
    has_videos = any(map(video.is_video_file, paths))
    includes_videos = scan.fps is not None or (has_videos and not has_images)
    scan.directories[directory] = includes_videos
    if has_videos and not includes_videos:
        log.warning("The videos in %s are left out; give --fps to index them too.", directory)
    if not has_images and not has_videos and suffixes & descriptor_files.DIRECTORY_SUFFIXES:
        scan.add_files(paths, descriptor_files.DIRECTORY_SUFFIXES)
    elif includes_videos:
        paths.sort(key=lambda path: path.suffix.lower() in video.SUFFIXES)  # images first
        scan.add_files(paths, images.SUFFIXES | video.SUFFIXES)
    else:
        scan.add_files(paths, images.SUFFIXES)


def format_ignored_counts(counts: dict[str, int]) -> str:
    total = sum(counts.values())
    parts = [f"{count:,} {suffix or 'without one'}" for suffix, count in counts.items()]
    details = ", ".join(parts[:5] + ["..."] * (len(parts) > 5))
    return f"{total:,} {'file' if total == 1 else 'files'} by extension ({details})"
