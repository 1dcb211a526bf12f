"""Videos as sources of a collection."""

import io

import av
import numpy as np
import pytest
from PIL import Image

import ntnindex as ntn
from tests.conftest import make_scene, write_scenes
from tests.videos import write_clip


@pytest.mark.parametrize("name", ["clip.mp4", "clip.MKV", "clip.avi"])
def test_collection_indexes_and_syncs_video_intervals(tmp_path, model_collection, name):
    clip = write_scenes(tmp_path / "clips", []) / name
    write_clip(clip, range(20))
    collection = ntn.Collection.build(
        clip.parent, tmp_path / "index", model=model_collection, fps=1
    )
    assert len(collection) == 20
    hit = collection.search(make_scene(17))[0]
    assert (hit.name, hit.time, hit.verified) == (f"{name}#t=17,18", (17, 18), True)
    assert hit.to_json()["file"] == name

    write_clip(clip, [30, 31])
    changes = collection.sync()
    assert (len(changes.updated), len(changes.removed)) == (2, 18)
    assert collection.search(make_scene(31))[0].time == (1, 2)
    assert len(collection.remove(name).removed) == 2


def test_collection_requires_fps_among_images_and_skips_invalid_video(
    tmp_path, model_collection, caplog
):
    photos = write_scenes(tmp_path / "photos", [1])
    write_clip(photos / "clip.mp4", [2])
    (photos / "broken.mov").write_text("no video")
    collection = ntn.Collection.build(photos, tmp_path / "index", model=model_collection)
    assert list(collection) == ["1.png"] and "--fps" in caplog.text
    changes = collection.add(photos, fps=2)
    assert changes.added == ["clip.mp4#t=0,0.5", "clip.mp4#t=0.5,1"]
    assert list(changes.skipped) == [photos / "broken.mov"]


def test_search_finds_time_of_degraded_frame(data, tmp_path):
    collection = ntn.Collection.build(data / "video" / "bikes.mp4", tmp_path / "index")
    with av.open(data / "video" / "bikes.mp4") as container:
        frames = [(frame.time, frame.to_image()) for frame in container.decode(video=0)][20::45]
    for time, image in frames:
        image.crop((60, 20, 560, 250)).save(degraded := io.BytesIO(), "JPEG", quality=50)
        assert abs(np.mean(collection.search(Image.open(degraded))[0].time) - time) <= 1
