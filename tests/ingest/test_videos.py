"""Frame rates, stale frames and metadata of indexed videos."""

from itertools import pairwise

import pytest

import ntnindex as ntn
from ntnindex.errors import ImageError
from ntnindex.ingest import encode
from ntnindex.ingest.changes import Changes
from ntnindex.ingest.frame_rates import get_indexed_fps
from ntnindex.model.model import Model
from ntnindex.sources import fingerprints
from ntnindex.sources.image_source import FrameSource
from ntnindex.storage.records import Location, Record
from tests.conftest import make_scene
from tests.storage.helpers import (
    downgrade_catalog,
    find_top_name,
    interrupt_indexing,
    read_seeds,
    write_video,
)


@pytest.mark.parametrize("is_version_2", [False, True])
def test_sync_keeps_frame_rate_of_each_video(build, tmp_path, is_version_2):
    videos = write_video(tmp_path / "videos/a.mp4", [0, 1]).parent
    collection = build(videos, fps=1)
    collection.add(write_video(videos / "b.mp4", [2]), fps=3)
    collection.add(write_video(videos / "c.mp4", [3, 4, 5]), fps=0.5)
    if is_version_2:
        downgrade_catalog(collection, root_fps=0.5)
    assert collection.sync() == collection.add(videos) == Changes()
    write_video(videos / "a.mp4", [0, 1, 2])
    write_video(videos / "b.mp4", [2, 3])
    assert collection.sync().added == [
        "a.mp4#t=2,3",
        *("b.mp4#t=1,1.333", "b.mp4#t=1.333,1.667", "b.mp4#t=1.667,2"),
    ]


def test_sync_samples_new_video_at_rate_of_its_directory(build, tmp_path):
    videos = write_video(tmp_path / "videos/a.mp4", [0]).parent
    collection = build(videos, fps=1)
    collection.add(write_video(videos / "fast/b.mp4", [1]).parent, fps=4)
    collection.add(videos)
    write_video(videos / "c.mp4", [2])
    write_video(videos / "fast/deep/d.mp4", [3])
    added = collection.sync().added
    assert [name.partition("#")[0] for name in added] == ["c.mp4"] + ["fast/deep/d.mp4"] * 4


@pytest.mark.parametrize("fps", [0.01, 0.3, 1, 1.5, 3, 7, 23.976, 29.97, 240])
@pytest.mark.parametrize("frame_count", [2, 5, 2000])
def test_get_indexed_fps_reproduces_stored_intervals(fps, frame_count):
    def list_boundaries(fps):
        return [round(index / fps, 3) for index in range(frame_count)]

    intervals = pairwise([*list_boundaries(fps), round((frame_count - 0.4) / fps, 3)])
    locations = [Location(0, "a.mp4", FrameSource(None, pair).part) for pair in intervals]
    records = [Record(0, "", location, "", (0, 0)) for location in locations]
    assert list_boundaries(get_indexed_fps(records, 2.0)) == list_boundaries(fps)


@pytest.mark.parametrize("command", ["add", "sync"])
def test_shortened_video_loses_stale_frames(build, tmp_path, command):
    collection = build(video := write_video(tmp_path / "a.mp4", [0, 1, 2]), fps=1)
    write_video(video, [5])
    changes = collection.sync() if command == "sync" else collection.add(video)
    assert changes == Changes(updated=["a.mp4#t=0,1"], removed=["a.mp4#t=1,2", "a.mp4#t=2,3"])
    assert list(collection) == ["a.mp4#t=0,1"]


def test_add_resamples_video_and_keeps_its_metadata(build, tmp_path):
    video = write_video(tmp_path / "a.mp4", [0])
    collection = build(video, fps=1, metadata={"a.mp4": {"seed": 0}})
    assert collection.add(video, fps=2).removed == ["a.mp4#t=0,1"]
    assert read_seeds(collection) == {"a.mp4#t=0,0.5": 0, "a.mp4#t=0.5,1": 0}
    assert collection.sync() == Changes()


def test_interrupted_resampling_loses_no_video(build, tmp_path, monkeypatch):
    monkeypatch.setattr(encode, "MAX_SEGMENT_IMAGES", 2)
    videos = [write_video(tmp_path / "a.mp4", [0, 1]), write_video(tmp_path / "b.mp4", [2])]
    collection = build(videos, fps=1, metadata={"a.mp4": {"seed": 0}, "b.mp4": {"seed": 2}})
    with interrupt_indexing(3):
        collection.add(videos, fps=2)
    collection.sync()
    seeds = read_seeds(collection)
    assert (seeds.pop("b.mp4#t=0,1"), list(seeds.values())) == (2, [0] * 4)


@pytest.mark.parametrize("is_version_2", [False, True])
@pytest.mark.parametrize("is_watched", [False, True])
def test_sync_follows_moved_video(build, photos, is_version_2, is_watched):
    collection = build(photos, fps=2 if is_watched else None)
    collection.add(video := write_video(photos / "a.mp4", [7, 8]), fps=1)
    if is_version_2:
        downgrade_catalog(collection)
    collection.set_metadata("a.mp4#t=1,2", {"seed": 8})
    video.rename(photos / "b.mp4")
    assert collection.sync() == Changes(moved=["b.mp4#t=0,1", "b.mp4#t=1,2"])
    assert find_top_name(collection, 8, where={"seed": 8}) == "b.mp4#t=1,2"
    assert collection.sync() == Changes()


def test_sync_keeps_upserted_frame(build, tmp_path):
    first = write_video(tmp_path / "videos/a.mp4", [0, 1])
    second = write_video(tmp_path / "videos/b.mp4", [2, 3])
    collection = build(first.parent, fps=1)
    collection.upsert("a.mp4#t=1,2", make_scene(9))
    assert collection.sync() == Changes()
    write_video(first, [4])
    assert collection.sync() == Changes(updated=["a.mp4#t=0,1"])
    second.replace(first)
    collection.sync()
    assert (len(collection), find_top_name(collection, 9)) == (3, "a.mp4#t=1,2")
    collection.check()


def test_sync_completes_partly_indexed_video(build, tmp_path, monkeypatch):
    monkeypatch.setattr(encode, "MAX_SEGMENT_IMAGES", 2)
    monkeypatch.setattr(fingerprints, "_TIMESTAMP_RESOLUTION_NS", 0)
    with interrupt_indexing(3):
        build(write_video(tmp_path / "a.mp4", [0, 1, 2, 3]), fps=1)
    assert ntn.Collection.open(tmp_path / "index").sync().added == ["a.mp4#t=2,3", "a.mp4#t=3,4"]


def test_new_frames_do_not_inherit_metadata_of_single_frame(build, tmp_path):
    collection = build(video := write_video(tmp_path / "a.mp4", [0, 1]), fps=1)
    collection.set_metadata("a.mp4#t=0,1", {"seed": 0})
    collection.add(write_video(video, [0, 1, 2]))
    assert list(read_seeds(collection).values()) == [0, None, None]


def test_sync_removes_old_frames_whose_replacements_fail(build, tmp_path, monkeypatch):
    def fail_decoding(*args):
        raise ImageError(f"cannot decode {path}")

    collection = build(path := write_video(tmp_path / "a.mp4", [0]), fps=1)
    write_video(path, [1])
    monkeypatch.setattr(Model, "decode", fail_decoding)
    changes = collection.sync()
    assert (changes.removed, list(changes.skipped), len(collection)) == (["a.mp4#t=0,1"], [path], 0)
