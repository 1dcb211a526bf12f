"""Geometric verification against known transformations, and query expansion."""

import numpy as np
import pytest
from PIL import Image

import ntnindex as ntn
from benchmarks.outlines import compute_polygon_iou, compute_view_ious
from tests.collages import build_collage_collection
from tests.conftest import SAMPLES, make_scene, write_scenes


@pytest.fixture(scope="module")
def collection(tmp_path_factory):
    return build_collage_collection(tmp_path_factory.mktemp("collage"))


def test_hit_polygon_outlines_query_or_its_box(collection):
    first, *others = collection.search(SAMPLES / "chelsea.png")
    assert compute_polygon_iou(first.polygon, [[800, 80], [800, 531], [500, 531], [500, 80]]) > 0.9
    assert abs(np.array(first.polygon[0]) - [800, 80]).max() < 15
    assert [hit.verified for hit in others] == [False] * 5

    hit = collection.search(SAMPLES / "chelsea.png", box=(100, 50, 400, 280))[0]
    assert compute_polygon_iou(hit.polygon, [[750, 180], [750, 480], [520, 480], [520, 180]]) > 0.85
    x, y, u, v = hit.matches.T
    assert np.median(np.hypot(800 - y - u, 80 + x - v)) < 5


def test_search_verifies_only_shortlist(collection):
    hits = collection.search(SAMPLES / "chelsea.png", verify=2)
    assert sorted(str(hit.verified) for hit in hits) == ["False", *["None"] * 4, "True"]
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)


def test_expansion_finds_image_that_overlaps_only_verified_hit(tmp_path):
    full = np.asarray(make_scene(1, (480, 240)))
    photos = write_scenes(tmp_path / "photos", range(10, 30))
    Image.fromarray(full).save(photos / "full.png")
    Image.fromarray(full[:, 300:]).save(photos / "right.png")
    collection = ntn.Collection.build(photos, tmp_path / "index")
    query = np.where(np.arange(480) < 180, full, 128).astype(np.uint8)  # occludes the right part
    plain, expanded = (
        {hit.name: hit for hit in collection.search(query, 30, expand=expand)}
        for expand in (False, True)
    )
    assert list(expanded)[:2] == ["full.png", "right.png"]
    assert expanded["right.png"].score > 5 * plain["right.png"].score
    assert expanded["right.png"].verified is False


def test_hit_polygon_matches_homography_of_real_photos(data, tmp_path):
    paths = sorted((data / "warps").glob("*/[23].jpg"))
    collection = ntn.Collection.build(paths, tmp_path / "index")
    for directory in (data / "warps").resolve().iterdir():
        assert min(compute_view_ious(collection, directory, range(2, 4))) >= 0.8, directory.name
