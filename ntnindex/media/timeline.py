"""The presentation times of a video's frames, from one pass over its packets without decoding."""

from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ntnindex._checks import Longs
from ntnindex.media.containers import get_declared_seconds, has_continuous_timestamps, open_video

_MAX_GAP_SECONDS = 10  # FFmpeg's own threshold for a timestamp discontinuity
_DURATION_TOLERANCE_SECONDS = 1  # between the header and the packets
_MIN_START_OFFSET_SECONDS = 0.5  # a smaller offset is codec delay
_DEFAULT_FRAME_RATE = 25
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"


@dataclass(frozen=True)
class Timeline:
    """Times in ticks of the stream's time base, with discontinuities removed."""

    timestamps: Longs  # of each packet, in decoding order
    keyframe_indexes: Longs  # into `timestamps`
    keyframe_offsets: Longs  # in the file, in bytes; -1 if unknown
    end: int  # of the last frame
    is_truncated: bool

    def get_packet_index(self, keyframe: int) -> int:
        """Return the packet index of keyframe number `keyframe`, or 0 without keyframes."""
        return int(self.keyframe_indexes[keyframe]) if self.keyframe_indexes.size else 0


def get_start_offset(container: Any, stream: Any) -> int:
    """Return the ticks from the start of playback to the first frame of `stream`."""
    if stream.start_time is None or container.start_time is None:
        return 0
    seconds = float(stream.start_time * stream.time_base) - container.start_time / 1e6
    return round(seconds / float(stream.time_base)) if seconds >= _MIN_START_OFFSET_SECONDS else 0


def read_timeline(path: Path) -> Timeline:
    """Return the timeline of the video at `path`, cached until the file changes."""
    stat = path.stat()
    return _scan_packets(path, (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))


class _TimestampCorrector:
    """Makes each run of packets after a timestamp reset or jump follow the previous run."""

    def __init__(self, container: Any, stream: Any) -> None:
        self.tick_seconds = float(stream.time_base)
        frame_rate = float(stream.guessed_rate or _DEFAULT_FRAME_RATE)
        self.frame_duration = max(round(1 / frame_rate / self.tick_seconds), 1)
        self.allows_jumps = not has_continuous_timestamps(container)
        self.has_sample_table = stream.frames > 0  # MP4 and AVI, whose times cannot decrease
        self.start: int = stream.start_time or 0
        self.end = self.start
        self.has_discontinuity = False
        self.audio_seconds = defaultdict[int, float](float)  # read so far, by stream index
        self._shift = 0
        self._max_timestamp: int | None = None
        self._expected_dts: int | None = None

    def correct_timestamp(self, packet: Any) -> int:
        duration = packet.duration or 0
        timestamp: int | None = packet.dts if packet.pts is None else packet.pts
        if timestamp is None:
            timestamp, duration = self.end, duration or self.frame_duration
        else:
            if self._is_discontinuity(packet, timestamp + self._shift):
                assert self._max_timestamp is not None
                self._shift = max(self.end, self._max_timestamp + self.frame_duration) - timestamp
                self.has_discontinuity = True
            timestamp += self._shift
        if self._max_timestamp is None or timestamp > self._max_timestamp:
            self._max_timestamp = timestamp
        if packet.dts is not None:
            self._expected_dts = packet.dts + duration
        if not packet.is_discard:  # outside an MP4 edit list
            self.end = max(self.end, timestamp + duration)
        return timestamp

    def _is_discontinuity(self, packet: Any, timestamp: int) -> bool:
        if self._max_timestamp is None or self.has_sample_table:
            return False
        # Frames are reordered, but a keyframe is presented after all earlier packets.
        if packet.is_keyframe and timestamp < self._max_timestamp:
            return True
        if not self.allows_jumps or packet.dts is None or self._expected_dts is None:
            return False
        gap_seconds = (packet.dts - self._expected_dts) * self.tick_seconds
        if gap_seconds <= _MAX_GAP_SECONDS:
            return bool(gap_seconds < -1)
        # A gap that audio fills is a pause in the video, not a jump of the clock.
        audio_seconds = max(self.audio_seconds.values(), default=0)
        return (timestamp - self.start) * self.tick_seconds > audio_seconds + _MAX_GAP_SECONDS


@lru_cache(maxsize=8)
def _scan_packets(path: Path, file_version: tuple[int, ...]) -> Timeline:
    with open_video(path) as (container, stream):
        corrector = _TimestampCorrector(container, stream)
        timestamps: list[int] = []
        keyframes = []
        other_end_seconds, is_last_packet_partial = 0.0, False
        for packet in container.demux():
            if not packet.size:
                continue
            is_last_packet_partial = packet.is_corrupt
            if packet.stream.index == stream.index:
                if packet.is_keyframe:
                    keyframes.append((len(timestamps), -1 if packet.pos is None else packet.pos))
                timestamps.append(corrector.correct_timestamp(packet))
            elif packet.pts is not None:
                tick_seconds, duration = float(packet.time_base), packet.duration or 0
                other_end_seconds = max(other_end_seconds, (packet.pts + duration) * tick_seconds)
                if packet.stream.type == "audio":
                    corrector.audio_seconds[packet.stream.index] += duration * tick_seconds
        if not timestamps:
            raise OSError("it has no frames")
        end = corrector.end
        if end == corrector.start:  # a single frame without a duration
            end += corrector.frame_duration
        is_truncated = has_continuous_timestamps(container) and (
            is_last_packet_partial
            or _is_shorter_than_declared(path)
            or _has_missing_samples(container, stream, len(timestamps), end)
        )
        if not is_truncated and not corrector.has_discontinuity:
            end = _reconcile_end(container, stream, end, other_end_seconds)
    indexes, offsets = np.array(keyframes, np.int64).reshape(-1, 2).T
    return Timeline(np.array(timestamps, np.int64), indexes, offsets, end, is_truncated)


def _reconcile_end(container: Any, stream: Any, packet_end: int, other_end_seconds: float) -> int:
    """Return the end in the header if it is plausible: a long last frame may be only there."""
    tick_seconds, is_continuous = float(stream.time_base), has_continuous_timestamps(container)
    tolerance = _DURATION_TOLERANCE_SECONDS / tick_seconds
    if not stream.duration:
        container_end = round(get_declared_seconds(container) / tick_seconds)
        is_later = container_end > max(packet_end, other_end_seconds / tick_seconds) + tolerance
        return container_end if is_continuous and is_later else packet_end
    start = stream.start_time or 0
    if container.format.name == "asf" and start * tick_seconds >= _MIN_START_OFFSET_SECONDS:
        start = 0  # ASF measures the duration from timestamp 0
    declared_end: int = start + stream.duration
    excess = declared_end - packet_end
    is_plausible = -tolerance <= excess and (is_continuous or excess <= tolerance)
    return declared_end if is_plausible else packet_end


def _has_missing_samples(container: Any, stream: Any, packet_count: int, packet_end: int) -> bool:
    """Return whether the packets end before the sample table does."""
    if container.format.name == "avi":  # its table counts repeated frames, which have no packet
        return False
    missing_ticks = (stream.start_time or 0) + (stream.duration or 0) - packet_end
    missing_seconds = float(missing_ticks * stream.time_base)
    return bool(packet_count < stream.frames) and missing_seconds > _DURATION_TOLERANCE_SECONDS


def _is_shorter_than_declared(path: Path) -> bool:
    """Compare the size of an AVI, ASF or Matroska file with its header, as FFmpeg does not."""
    with path.open("rb") as file:
        header = file.read(128)
    declared_size = 0
    if header.startswith(b"RIFF") and header[4:8] != b"\xff" * 4:
        declared_size = int.from_bytes(header[4:8], "little")
    elif (offset := header.find(_ASF_FILE_PROPERTIES)) >= 0:
        declared_size = int.from_bytes(header[offset + 40 : offset + 48], "little")
    elif (offset := header.find(_MATROSKA_SEGMENT + b"\x01")) >= 0:  # an 8-byte EBML size follows
        size_field = header[offset + 5 : offset + 12]
        declared_size = 0 if size_field == b"\xff" * 7 else int.from_bytes(size_field)
    return path.stat().st_size < declared_size
