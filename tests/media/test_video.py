"""Interval listing and frame decoding, on videos whose frames encode their own index."""

import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from ntnindex.errors import ImageError
from ntnindex.media import frames
from ntnindex.media.video import decode_frames, is_video_file, list_sample_intervals
from tests.conftest import make_scene

FRAME_RATE = 5
BIT_COUNT = 8


def draw_index(frame_index):
    """Return an image with one vertical stripe per bit of `frame_index`."""
    bits = np.uint8([[255 * (frame_index >> bit & 1) for bit in range(BIT_COUNT)]])
    return Image.fromarray(bits).resize((128, 32), Image.Resampling.NEAREST).convert("RGB")


def read_index(image):
    stripes = np.asarray(image.convert("L"))[16, 8::16]
    return sum(int(value > 128) << bit for bit, value in enumerate(stripes))


def write_video(
    path,
    timestamps,
    codec="libx264",
    first_index=0,
    last_frame_seconds=None,
    audio_seconds=0,
    options=None,
    codec_options=None,
):
    """Write one frame per timestamp, in units of 1 / FRAME_RATE, and return `path`."""
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream(codec, FRAME_RATE, codec_options, width=128, height=32)
        stream.codec_context.gop_size, stream.codec_context.pix_fmt = 10, "yuv420p"
        if last_frame_seconds or np.ptp(np.diff([*timestamps, timestamps[-1] + 1])):
            stream.codec_context.max_b_frames = 0
        packets = []
        if audio_seconds:
            audio_stream = container.add_stream("aac", 8000, layout="mono")
            silence = np.zeros((1, 8000 * audio_seconds), np.float32)
            audio = av.AudioFrame.from_ndarray(silence, "fltp", "mono")
            audio.sample_rate, audio.pts = 8000, 0
            packets += audio_stream.encode(audio) + audio_stream.encode()
        for frame_index, timestamp in enumerate(timestamps, first_index):
            frame = av.VideoFrame.from_image(draw_index(frame_index))
            frame.pts, frame.time_base = timestamp, Fraction(1, FRAME_RATE)
            packets += stream.encode(frame)
        packets += stream.encode()
        if last_frame_seconds:
            packets[-1].duration = int(last_frame_seconds / packets[-1].time_base)
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path


def sample_video(path):
    """Return {interval start: frame index} at 1 fps. Starting late must give the same frames."""
    intervals = list_sample_intervals(path, 1)
    indexes = [read_index(image) for image in decode_frames(path, intervals)]
    assert [read_index(*decode_frames(path, [interval])) for interval in intervals] == indexes
    return {round(start): index for (start, _), index in zip(intervals, indexes, strict=True)}


def list_expected_samples(seconds, start=0):
    return {start + second: FRAME_RATE * second + 2 for second in range(seconds)}


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "m2ts", "flv", "h264"])
def test_decode_frames_returns_frame_at_interval_midpoint(tmp_path, suffix):
    path = write_video(tmp_path / f"clip.{suffix}", range(40))
    assert sample_video(path) == list_expected_samples(8)


def test_decode_frames_counts_open_gop_frames_of_raw_stream(tmp_path):
    codec_options = {"x264-params": "open-gop=1:b-adapt=0:scenecut=0"}
    path = write_video(tmp_path / "clip.h264", range(40), codec_options=codec_options)
    assert sample_video(path) == list_expected_samples(8)


@pytest.mark.parametrize("suffix", ["ts", "mkv"])
@pytest.mark.parametrize("first_start", [0, 500])
def test_video_continues_after_timestamp_reset(tmp_path, suffix, first_start):
    path = tmp_path / f"clip.{suffix}"
    first_part = write_video(path, range(first_start, first_start + 20)).read_bytes()
    path.write_bytes(first_part + write_video(path, range(20), first_index=20).read_bytes())
    assert sample_video(path) == list_expected_samples(8)


@pytest.mark.parametrize("pid, lost_frame_count", [(256, 0), (768, 1)])
def test_transport_stream_continues_after_forward_jump(tmp_path, pid, lost_frame_count):
    path = tmp_path / "clip.ts"
    first_part = write_video(path, range(20)).read_bytes()
    write_video(path, range(90000, 90020), first_index=20, options={"mpegts_start_pid": str(pid)})
    path.write_bytes(first_part + path.read_bytes())
    # FFmpeg drops the last packet before a change of PID.
    samples, expected = sample_video(path), list_expected_samples(8)
    np.testing.assert_allclose(list(samples.items()), list(expected.items()), atol=lost_frame_count)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_intervals_include_start_offset_relative_to_audio(tmp_path, suffix):
    path = write_video(tmp_path / f"clip.{suffix}", range(25, 45), audio_seconds=9)
    samples = sample_video(path)
    assert list(samples) == [5, 6, 7, 8]
    np.testing.assert_allclose(list(samples.values()), [2, 7, 12, 17], atol=1)  # audio priming


@pytest.mark.parametrize("name, codec", [("clip.wmv", "wmv2"), ("clip.mkv", "libx264")])
def test_duration_excludes_container_start_time(tmp_path, name, codec):
    assert sample_video(write_video(tmp_path / name, range(25, 45), codec)) == (
        list_expected_samples(4)
    )


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "flv"])
def test_long_last_frame_fills_its_duration(tmp_path, suffix):
    path = write_video(tmp_path / f"clip.{suffix}", range(6), last_frame_seconds=16)
    assert sample_video(path) == {0: 2} | dict.fromkeys(range(1, 17), 5)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_variable_frame_rate_repeats_displayed_frame(tmp_path, suffix):
    path = write_video(tmp_path / f"clip.{suffix}", [0, 1, *range(75, 80)], audio_seconds=16)
    assert sample_video(path) == dict.fromkeys(range(15), 1) | {15: 4}


def test_frame_displayed_for_hours_gets_one_interval(tmp_path):
    path = write_video(tmp_path / "clip.mkv", [*range(6), *range(450000, 450005)])
    assert sample_video(path) == {0: 2, 1: 5, 90000: 8}


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("a, b", [(1, 0), (0, 1), (-1, 0), (0, -1)])
def test_decode_frames_applies_display_matrix(tmp_path, a, b, is_mirrored):
    path = tmp_path / "clip.mp4"
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", FRAME_RATE, width=160, height=120)
        container.mux(stream.encode(av.VideoFrame.from_image(make_scene(1))) + stream.encode())
    stored = np.asarray(*decode_frames(path, [(0, 0.2)]))
    c, d = (b, -a) if is_mirrored else (-b, a)
    data = bytearray(path.read_bytes())
    struct.pack_into(">5i", data, data.index(b"tkhd") + 44, a << 16, b << 16, 0, c << 16, d << 16)
    path.write_bytes(data)
    y, x = np.indices(stored.shape[:2])
    displayed_x, displayed_y = a * x + c * y, b * x + d * y
    displayed = np.asarray(*decode_frames(path, [(0, 0.2)]))
    np.testing.assert_array_equal(
        displayed[displayed_y - displayed_y.min(), displayed_x - displayed_x.min()], stored
    )


def test_video_stream_is_preferred_to_cover_art(tmp_path):
    path = write_video(tmp_path / "clip.mp4", range(10))
    make_scene(1).save(tmp_path / "cover.jpg")

    def pack_box(box_type, payload):
        return struct.pack(">I4s", 8 + len(payload), box_type) + payload

    cover = pack_box(b"data", struct.pack(">II", 13, 0) + (tmp_path / "cover.jpg").read_bytes())
    handler = pack_box(b"hdlr", bytes(8) + b"mdirappl" + bytes(9))
    metadata = pack_box(b"meta", bytes(4) + handler + pack_box(b"ilst", pack_box(b"covr", cover)))
    head, _, movie = path.read_bytes().rpartition(b"moov")
    path.write_bytes(head[:-4] + pack_box(b"moov", pack_box(b"udta", metadata) + movie))
    with av.open(path) as container:
        assert container.streams.video[0].disposition & av.stream.Disposition.attached_pic
    assert sample_video(path) == list_expected_samples(2)


def test_video_with_latin1_tag_is_decoded(tmp_path):
    path = write_video(tmp_path / "clip.mp4", range(10))
    assert b"Lavf" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"caf\xe9"))
    assert sample_video(path) == list_expected_samples(2)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "h264"])
def test_decode_frames_starts_near_first_interval(tmp_path, monkeypatch, suffix):
    path = write_video(tmp_path / f"clip.{suffix}", range(250))
    decoded_timestamps, decode_packets = [], frames._decode_packets

    def record_frames(stream, packets):
        for timestamp, frame in decode_packets(stream, packets):
            decoded_timestamps.append(timestamp)
            yield timestamp, frame

    monkeypatch.setattr(frames, "_decode_packets", record_frames)
    assert read_index(*decode_frames(path, [(45, 46)])) == 227
    assert 0 < len(decoded_timestamps) <= 25


@pytest.mark.parametrize(
    "name, codec, options",
    [
        ("clip.mp4", "mpeg4", {"movflags": "faststart"}),
        ("clip.mkv", "mpeg4", None),
        ("clip.avi", "mpeg4", None),
        ("clip.wmv", "wmv2", None),
    ],
)
def test_decode_frames_raises_after_frames_before_truncation(tmp_path, name, codec, options):
    path = write_video(tmp_path / name, range(250), codec, options=options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    indexes = []
    with pytest.raises(ImageError, match=name):
        for image in decode_frames(path, list_sample_intervals(path, 1)):
            indexes.append(read_index(image))
    assert 10 < len(indexes) < 45
    assert indexes[:-1] == list(list_expected_samples(len(indexes) - 1).values())


@pytest.mark.parametrize("content", [None, b"", b"export const value = 1;\n" * 100])
def test_invalid_video_raises_image_error_with_path(tmp_path, content):
    path = tmp_path / "clip.ts"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(ImageError, match=r"clip\.ts"):
        list_sample_intervals(path, 1)
    with pytest.raises(ImageError, match=r"clip\.ts"):
        list(decode_frames(path, [(0, 1)]))


def test_is_video_file_rejects_typescript(tmp_path):
    for name, encoding in [("module.ts", "utf-8"), ("module.mts", "utf-16")]:
        (tmp_path / name).write_text("Greeter.greet('é');\n" * 100, encoding)
        assert not is_video_file(tmp_path / name)
    assert is_video_file(write_video(tmp_path / "clip.TS", range(2)))
    assert not is_video_file(tmp_path / "photo.jpg")
