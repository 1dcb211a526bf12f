"""Sequential decoding of a video stream from the keyframe before a given time."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ntnindex._extras import import_extra
from ntnindex.media.containers import get_declared_seconds, has_continuous_timestamps, open_video
from ntnindex.media.timeline import Timeline, read_timeline

TimedFrames: TypeAlias = Generator[tuple[int, Any], None, None]

_BYTE_SEEK_FORMATS = ("mpegts", "mpeg")  # these resynchronize at any offset
_SEEK_MARGINS_SECONDS = (0, 1, 4, 16, 64)


def decode_timed_frames(
    path: Path, container: Any, stream: Any, targets: Sequence[int]
) -> TimedFrames:
    """Yield (timestamp, frame) from a keyframe at or before `targets[0]`, in `Timeline` ticks.

    `container` must be at its initial position.
    """
    # Concatenated Matroska files declare only the duration of their first part.
    declared_end = get_declared_seconds(container) / float(stream.time_base)
    is_seekable = has_continuous_timestamps(container) and (
        stream.frames > 0 or targets[-1] <= declared_end
    )
    if not is_seekable:
        yield from _decode_by_timeline(container, stream, read_timeline(path), targets[0])
        return
    # An index of decoding times, or a missing index, makes a seek overshoot: retry further back.
    for margin_seconds in _SEEK_MARGINS_SECONDS:
        seek_target = targets[0] - round(margin_seconds / float(stream.time_base))
        if seek_target <= (stream.start_time or 0):
            break
        try:
            container.seek(seek_target, stream=stream)
            frames = _decode_packets(stream, container.demux(stream))
            first_frame = next(frames, None)
        except import_extra("av", "video").FFmpegError:
            continue
        if first_frame is not None and first_frame[0] <= targets[0]:
            yield from chain([first_frame], frames)
            return
    with open_video(path) as (container, stream):
        yield from _decode_packets(stream, container.demux(stream))


def _decode_packets(stream: Any, packets: Iterable[Any]) -> TimedFrames:
    """Decode `packets`. After an error, yield the frames that the decoder buffers, then raise."""
    ffmpeg_error = import_extra("av", "video").FFmpegError
    timestamp = 0
    failure = None

    def decode_until_failure() -> Iterator[Any]:
        nonlocal failure
        try:
            for packet in packets:
                if packet.size:
                    yield from stream.decode(packet)
        except ffmpeg_error as error:
            failure = error
        yield from stream.decode(None)

    for frame in decode_until_failure():
        timestamp = timestamp if frame.pts is None else frame.pts
        yield timestamp, frame
    if failure is not None:
        raise failure


def _decode_by_timeline(
    container: Any, stream: Any, timeline: Timeline, target: int
) -> TimedFrames:
    """Decode a stream whose own timestamps cannot be used for seeking."""
    earlier_keyframes = np.flatnonzero(timeline.timestamps[timeline.keyframe_indexes] <= target)
    keyframe = int(earlier_keyframes[-1]) if earlier_keyframes.size else 0
    if stream.start_time is not None:
        yield from _decode_from_keyframe(container, stream, timeline, keyframe)
        return
    # A raw stream has no presentation times, so its frames are counted in output order. Starting
    # one keyframe early keeps the leading frames of an open GOP in the count.
    frames = _decode_from_keyframe(container, stream, timeline, max(keyframe - 1, 0))
    timestamps = np.sort(timeline.timestamps[timeline.get_packet_index(keyframe) :])
    counted_frames = dropwhile(lambda timed_frame: timed_frame[0] < timestamps[0], frames)
    for (_, frame), timestamp in zip(counted_frames, timestamps, strict=False):
        yield int(timestamp), frame


def _decode_from_keyframe(
    container: Any, stream: Any, timeline: Timeline, keyframe: int
) -> TimedFrames:
    packets = _demux_from_keyframe(container, stream, timeline, keyframe)
    timestamps = timeline.timestamps[timeline.get_packet_index(keyframe) :]
    return _decode_packets(stream, _assign_timestamps(packets, timestamps))


def _demux_from_keyframe(
    container: Any, stream: Any, timeline: Timeline, keyframe: int
) -> Iterator[Any]:
    packets = (packet for packet in container.demux(stream) if packet.size)
    offsets = timeline.keyframe_offsets[max(keyframe - 1, 0) : keyframe + 1]
    if container.format.name in _BYTE_SEEK_FORMATS and keyframe and 0 <= offsets[0] < offsets[1]:
        # Starting one keyframe early lets the parser find the frame boundaries.
        container.seek(int(offsets[0]), unsupported_byte_offset=True)
        return dropwhile(
            lambda packet: not packet.is_keyframe or (packet.pos or 0) < offsets[1], packets
        )
    return islice(packets, timeline.get_packet_index(keyframe), None)


def _assign_timestamps(packets: Iterable[Any], timestamps: Iterable[int]) -> Iterator[Any]:
    for packet, timestamp in zip(packets, timestamps, strict=False):
        packet.pts = int(timestamp)
        yield packet
