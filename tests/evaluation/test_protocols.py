"""`evaluate` on small collections."""

import json

import pytest
from PIL import Image

import ntnindex as ntn
from ntnindex.errors import ImageError, InputError
from tests.conftest import make_rotated_crop, make_scene


def build_collection(directory, images, *recipe):
    for name, image in images.items():
        image.save(directory / name)
    return ntn.Collection.build(directory, directory / ".index", *recipe)


def write_truth(directory, entries):
    (directory / "truth.json").write_text(json.dumps(entries))
    return directory / "truth.json"


def test_evaluate_derives_holidays_labels_and_requires_positives(tmp_path):
    images = {f"10{seed}000.jpg": make_scene(seed) for seed in range(3)}
    images |= {f"10{seed}001.jpg": make_rotated_crop(seed) for seed in range(3)}
    collection = build_collection(tmp_path, images)
    assert ntn.evaluate(collection, tmp_path) == {"queries": 3, "mAP": 100, "mP@1": 100}
    collection.remove("102001.jpg")
    with pytest.raises(InputError, match="not in the index, such as '102001'"):
        ntn.evaluate(collection, tmp_path)


@pytest.mark.parametrize("recipe", ["default", "compact"])
def test_evaluate_ranks_images_with_nonpositive_scores(tmp_path, recipe):
    images = {f"{seed}.png": make_scene(seed) for seed in range(8)}
    images["blank.png"] = Image.new("L", (64, 64))
    collection = build_collection(tmp_path, images, recipe)
    truth = write_truth(tmp_path, [{"query": "0.png", "positives": list(images)}])
    assert ntn.evaluate(collection, truth)["mAP"] == pytest.approx(100)


def test_evaluate_accepts_positive_without_file(tmp_path):
    collection = build_collection(tmp_path, {f"{seed}.png": make_scene(seed) for seed in range(3)})
    collection.upsert("uploaded", make_rotated_crop(0))
    truth = write_truth(tmp_path, [{"query": "0.png", "positives": ["uploaded"]}])
    assert ntn.evaluate(collection, truth)["mAP"] == 100


@pytest.mark.parametrize("distance, expected_recall", [(10, 100), (1000, 0)])
def test_evaluate_excludes_indexed_query_from_place_recognition(
    tmp_path, distance, expected_recall
):
    images = {"@0@0@.png": make_scene(0), f"@{distance}@0@.png": make_rotated_crop(0)}
    assert ntn.evaluate(build_collection(tmp_path, images), tmp_path)["R@1"] == expected_recall


def test_evaluate_names_each_failed_query(tmp_path):
    collection = build_collection(tmp_path, {f"{seed}.png": make_scene(seed) for seed in range(3)})
    (tmp_path / "invalid.png").write_text("not an image")
    entries = [
        {"query": name, "positives": ["1.png"]} for name in ("0.png", "invalid.png", "missing.png")
    ]
    entries.append({"query": "2.png", "positives": ["1.png"], "box": [900, 0, 950, 50]})
    with pytest.raises(ImageError, match=r"3 of 4 queries .*invalid\.png.*missing\.png.*2\.png"):
        ntn.evaluate(collection, write_truth(tmp_path, entries))
