import numpy as np
import pytest
from PIL import Image

import ntnindex as ntn
from ntnindex.model.presets import get_max_training_images, get_presets
from tests.conftest import SAMPLES

NAMES = ["astronaut.png", "camera.png", "chelsea.png", "coffee.png", "coins.png", "rocket.jpg"]
BLANK = np.empty((0, 128), np.uint8)


def get_recipe(image_count):
    return get_presets(image_count)["compact"]


@pytest.fixture(scope="module")
def views():
    """Each photo's features, and those of a rotated crop of it."""
    photos = [Image.open(SAMPLES / name).resize((320, 320)) for name in NAMES]
    crops = [photo.rotate(90).crop((30, 20, 300, 310)) for photo in photos]
    return [[ntn.DenseSIFT()(image) for image in images] for images in (photos, crops)]


def check_preset(training_items, photos, queries):
    index = ntn.index_factory(128, get_recipe(len(training_items)))
    index.train(training_items)
    index.add([*photos, BLANK])
    assert index.faiss_index.code_size <= 128
    assert index.search(queries, 1)[1].ravel().tolist() == list(range(len(photos)))


@pytest.mark.parametrize("image_count", [0, 1, 6])
def test_compact_preset_trains_on_few_images(views, image_count):
    photos, queries = views
    check_preset([*photos[:image_count], BLANK], photos, queries)


def test_compact_preset_depends_on_image_count(views):
    photos, queries = views
    assert get_recipe(400) != get_recipe(40)
    parts = [part for photo in photos for part in np.array_split(photo.descriptors, 50)]
    check_preset([*parts, *[BLANK] * 100], photos, queries)
    assert ntn.index_factory(128, get_recipe(get_max_training_images("compact"))).d == 128
