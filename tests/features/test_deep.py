"""Neural network extractors against the reference model."""

import sys
from importlib.util import find_spec

import numpy as np
import pytest
from PIL import Image

import ntnindex as ntn
from ntnindex.errors import InputError, MissingExtraError
from tests.conftest import SAMPLES, make_scene, require_available

IMAGE_NAMES = ["motorcycle_left.png", "coffee.png", "rocket.jpg"]


@pytest.fixture(scope="module")
def transformers():
    require_available(
        find_spec("transformers") and find_spec("torch"), "the deep extra is not installed"
    )
    import transformers

    return transformers


def test_dinov2_matches_reference_model(transformers, tmp_path):
    import torch

    image = Image.open(SAMPLES / "coffee.png").resize((168, 112))
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    values = np.asarray(image, np.float32) / 255 - np.float32([0.485, 0.456, 0.406])
    with torch.no_grad():
        pixels = torch.tensor(values / np.float32([0.229, 0.224, 0.225])).permute(2, 0, 1)
        tokens = torch.nn.functional.normalize(model(pixels[None]).last_hidden_state[0]).numpy()
    model.save_pretrained(tmp_path)
    (grid,) = ntn.DINOv2(tmp_path, pixels=168 * 112)(image).grids
    assert (grid * tokens[1:].reshape(8, 12, 384)).sum(axis=2).mean() > 0.995
    assert ntn.DINOv2(pixels=168 * 112, whole=True)(image).descriptors[0] @ tokens[0] > 0.995


@pytest.mark.parametrize("recipe", ["best", "DINOv2,NTN,ASMK128"])
def test_dinov2_collection_retrieves_matching_image(transformers, tmp_path, recipe):
    Image.new("RGB", (99, 99), "red").save(tmp_path / "blank.png")
    ntn.Collection.build(
        [*(SAMPLES / name for name in IMAGE_NAMES), tmp_path / "blank.png"],
        tmp_path / "index",
        recipe,
    )
    collection = ntn.Collection.open(tmp_path / "index")
    assert collection.search(SAMPLES / "motorcycle_right.png")[0].path.name == IMAGE_NAMES[0]
    assert collection.search(tmp_path / "blank.png") == []


def test_dinov2_load_error_names_remedy(transformers, tmp_path):
    with pytest.raises(InputError, match=r"cannot load the model.*save_pretrained"):
        ntn.DINOv2(tmp_path)(make_scene(0))


def test_dinov2_missing_extra_names_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(MissingExtraError, match=r'pip install "ntnindex\[deep\]"'):
        ntn.DINOv2("another")(make_scene(0))


def test_grid_features_wraps_custom_function():
    extract = ntn.GridFeatures(
        lambda image: (
            np.asarray(image)[..., 0].reshape(30, 4, 40, 4).swapaxes(1, 2).reshape(30, 40, 16)
        )
    )
    items = [extract(make_scene(seed)) for seed in range(5)]
    np.testing.assert_array_equal(items[0].frames[[0, -1], :2], [[2, 2], [158, 118]])
    index = ntn.index_factory(16, "NTN64_walk,ASMK64")
    index.train(items)
    index.add(items)
    assert index.search(items, 1)[1].ravel().tolist() == [0, 1, 2, 3, 4]
