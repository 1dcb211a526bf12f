"""The frame rate at which a video is sampled."""

from pathlib import PurePosixPath

from ntnindex.sources.image_source import DEFAULT_FPS, parse_interval
from ntnindex.storage.records import Location, Record, SourceRoot


def get_watched_fps(roots: list[SourceRoot], location: Location) -> float:
    """Return the rate of the innermost watched directory that has one."""
    watched = roots[location.root_index].watched
    directories = ("/".join(p.parts) for p in PurePosixPath(location.relative_path).parents)
    return next(filter(None, map(watched.get, directories)), DEFAULT_FPS)


def get_indexed_fps(records: list[Record], fallback: float) -> float:
    """Return the rate of an indexed video, whose newest record is the last."""
    if fps := records[-1].fps:
        return fps
    # Format versions 1 and 2 stored no rate for a video. Its n-th frame starts at n / fps seconds.
    intervals = sorted(parse_interval(r.location.part) for r in records if r.location)
    (first_start, first_end), (last_start, _) = intervals[0], intervals[-1]
    duration = max(end - start for start, end in intervals[:-1] or intervals)
    if not last_start:
        return fallback if (first_end - first_start) * fallback <= 1.25 else 1 / duration
    estimates = [
        max(round(last_start / duration), 1) / last_start,
        (len(intervals) - 1) / last_start,
    ]
    for fps in (fallback, *(round(e, digits) for digits in range(10) for e in estimates)):
        is_near = fps and abs(1 / fps - duration) < 0.0015
        if is_near and all(round(round(start * fps) / fps, 3) == start for start, _ in intervals):
            return fps
    return estimates[0]
