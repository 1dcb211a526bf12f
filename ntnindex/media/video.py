"""Sampling of a video: its time intervals, and the frame that represents each."""

import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ntnindex.media.containers import open_video
from ntnindex.media.frames import decode_timed_frames
from ntnindex.media.timeline import get_start_offset, read_timeline

SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".f4v", ".mkv", ".webm", ".avi", ".divx"),
    *(".mpg", ".mpeg", ".vob", ".m2v", ".ts", ".mts", ".m2ts", ".m2t", ".wmv", ".asf"),
    *(".flv", ".ogv", ".mxf", ".dv", ".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg"),
}
MAX_SECONDS = 7 * 24 * 3600
_TYPESCRIPT_SUFFIXES = {".ts", ".mts"}
_MAX_RESAMPLED_SECONDS = 60  # a frame that is displayed for longer gets one long interval
_MIN_INTERVAL_FRACTION = 0.25  # of 1 / fps; a shorter first or last interval joins its neighbor


def is_video_file(path: Path) -> bool:
    """Return whether `path` has a video suffix and is not TypeScript source code."""
    suffix = path.suffix.lower()
    if suffix in _TYPESCRIPT_SUFFIXES and path.is_file():
        with suppress(OSError), path.open("rb") as file:
            # A transport stream has NUL or 0xFF bytes in its first packets; UTF-8 text has none.
            prefix = file.read(4096)
            is_utf16 = prefix.startswith((b"\xff\xfe", b"\xfe\xff"))
            return (b"\0" in prefix or b"\xff" in prefix) and not is_utf16
    return suffix in SUFFIXES


def list_sample_intervals(path: Path, fps: float) -> list[tuple[float, float]]:
    """Return consecutive (start, end) intervals in seconds of playback, `fps` of them per second.

    A truncated file gets one more interval past its last frame, for which `decode_frames` raises.
    """
    with open_video(path) as (container, stream):
        timeline = read_timeline(path)
        offset = get_start_offset(container, stream)
        origin = (stream.start_time or 0) - offset
        start, end = (float(tick * stream.time_base) for tick in (offset, timeline.end - origin))
        if end > MAX_SECONDS:
            raise OSError(f"its duration is {end:,.0f} s; the limit is {MAX_SECONDS:,} s (a week)")
        frame_times = (np.sort(timeline.timestamps) - origin) * float(stream.time_base)
    frame_times = np.append(frame_times, end).clip(start, end)
    # Interval boundaries are at index / fps, for the indexes in these half-open ranges.
    first_index = math.floor(start * fps + _MIN_INTERVAL_FRACTION) + 1
    stop_index = math.ceil(end * fps - _MIN_INTERVAL_FRACTION)
    index_ranges = []
    for frame_index in np.flatnonzero(np.diff(frame_times) > _MAX_RESAMPLED_SECONDS):
        first_inside = math.ceil(frame_times[frame_index] * fps)
        index_ranges.append(range(first_index, min(first_inside + 1, stop_index)))
        last_inside = math.floor(frame_times[frame_index + 1] * fps)
        first_index = max(last_inside, first_inside + 1, first_index)
    index_ranges.append(range(first_index, stop_index))
    boundaries = [start, *(index / fps for index in chain(*index_ranges)), end]
    if timeline.is_truncated:
        boundaries.append(end + max(1 / fps, 1))
    return list(pairwise(round(boundary, 3) for boundary in boundaries))


def decode_frames(path: Path, intervals: Sequence[tuple[float, float]]) -> Iterator[Image.Image]:
    """Yield the upright RGB frame that is displayed at the midpoint of each ascending interval.

    Decoding is sequential from the keyframe before the first interval. If the video is damaged,
    the frames before the damage are yielded and then `ImageError` is raised.
    """
    if not intervals:
        return
    with open_video(path) as (container, stream):
        time_base, aspect_ratio = float(stream.time_base), stream.sample_aspect_ratio or 1
        origin = (stream.start_time or 0) - get_start_offset(container, stream)
        targets = [origin + int((start + end) / 2 / time_base) for start, end in intervals]
        with closing(decode_timed_frames(path, container, stream, targets)) as frames:
            first_frame = next(frames, None)
            if first_frame is None:
                raise OSError("it has no decodable frames")
            # Read once: side data forms a reference cycle that delays freeing its frame.
            is_mirrored, angle = _read_display_transform(first_frame[1])
            for frame in _select_frames(path, chain([first_frame], frames), targets, time_base):
                image = frame.to_image(width=round(frame.width * aspect_ratio), height=frame.height)
                if is_mirrored:
                    image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
                yield image.rotate(angle, expand=True) if angle else image


def _select_frames(
    path: Path, frames: Iterator[tuple[int, Any]], targets: list[int], time_base: float
) -> Iterator[Any]:
    """Yield the last of the (timestamp, frame) pairs at or before each target timestamp."""
    timestamp, frame = next(frames)
    target_index = 0
    try:
        for next_timestamp, next_frame in frames:
            while targets[target_index] < next_timestamp:
                yield frame
                target_index += 1
                if target_index == len(targets):
                    return
            timestamp, frame = next_timestamp, next_frame
    except Exception:  # the last frame before the damage still serves its own targets
        for target in targets[target_index:]:
            if target >= timestamp + (frame.duration or 0):
                raise
            yield frame
        return
    for target in targets[target_index:]:
        if target > timestamp + (frame.duration or 0):
            timeline = read_timeline(path)
            if target > timeline.end + 0.001 / time_base:  # intervals are rounded to 1 ms
                raise OSError(
                    "it is truncated"
                    if timeline.is_truncated
                    else f"it ends {(target - timeline.end) * time_base:g} s before the "
                    "requested time"
                )
        yield frame


def _read_display_transform(frame: Any) -> tuple[bool, int]:
    """Return whether to mirror horizontally, and the counterclockwise degrees to rotate then."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return False, 0
    # The pixel (x, y) is displayed at (ax + cy, bx + dy). Mirroring x negates a and b.
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    is_mirrored = a * d < b * c
    sign = -1 if is_mirrored else 1
    return is_mirrored, round(-math.degrees(math.atan2(sign * b, sign * a)))
