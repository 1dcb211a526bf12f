"""Several instances of an object in one image, several objects in a query, and many copies."""

import numpy as np
from PIL import Image

import ntnindex as ntn
from tests.conftest import SAMPLES, make_scene

COVER = Image.open(SAMPLES / "astronaut.png").convert("L").resize((200, 200))
CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])


def compose_shelf(placements):
    shelf = make_scene(5, (640, 480)).point(lambda value: 100 + value // 8)
    for image, (left, top, side) in placements:
        shelf.paste(image.resize((side, side)), (left, top))
    return shelf


def test_search_outlines_every_instance(tmp_path):
    squares = [(15, 20, 230), (330, 35, 205), (201, 270, 190)]
    collection = ntn.Collection.create(tmp_path / "index")
    collection.upsert("three", compose_shelf((COVER, square) for square in squares))
    collection.upsert("one", compose_shelf([(COVER, squares[0])]))
    collection.upsert("other", make_scene(1))
    hits = {hit.name: hit for hit in collection.search(COVER)}
    assert [len(hits[name].polygons) for name in ("three", "one", "other")] == [3, 1, 0]
    assert hits["three"].polygon == hits["three"].polygons[0]
    expected = sorted((CORNERS * side + (left, top)).tolist() for left, top, side in squares)
    np.testing.assert_allclose(sorted(hits["three"].polygons), expected, atol=15)


def test_search_reports_one_instance_for_scene_with_parallax(tmp_path):
    collection = ntn.Collection.create(tmp_path / "index")
    left_half, right_half = COVER, make_scene(2, (200, 200))
    collection.upsert(
        "a", compose_shelf([(left_half, (20, 20, 220)), (right_half, (380, 240, 220))])
    )
    query = Image.new("L", (400, 200))
    query.paste(left_half), query.paste(right_half, (200, 0))
    assert len(collection.search(query)[0].polygons) == 1


def test_search_verifies_each_object_of_query(tmp_path):
    objects = {"a": COVER, "b": make_scene(1, (200, 200)), "c": make_scene(2, (200, 200))}
    collection = ntn.Collection.create(tmp_path / "index")
    collection.upsert_many([*objects.items(), ("absent", make_scene(3, (200, 200)))])
    squares = [(10, 10, 220), (400, 20, 220), (210, 250, 220)]
    hits = collection.search(compose_shelf(zip(objects.values(), squares, strict=True)))
    assert sorted(hit.name for hit in hits if hit.verified) == ["a", "b", "c"]


def test_search_verifies_copies_past_shortlist_up_to_k(tmp_path):
    collection = ntn.Collection.create(tmp_path / "index")
    collection.upsert_many((f"copy{index}", make_scene(0)) for index in range(7))
    collection.upsert_many((f"other{index}", make_scene(index)) for index in range(1, 6))
    hits = collection.search(make_scene(0), k=12, verify=3)
    assert [hit.verified for hit in hits[:7]] == [True] * 7
    assert sorted(map(str, (hit.verified for hit in hits[7:]))) == ["False"] * 2 + ["None"] * 3
    assert [hit.verified for hit in collection.search(make_scene(0), k=5, verify=3)] == [True] * 5
    assert {hit.verified for hit in collection.search(make_scene(0), k=5, verify=0)} == {None}
