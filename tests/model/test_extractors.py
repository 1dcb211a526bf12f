"""Custom extractors in collections."""

import numpy as np
import pytest

import ntnindex as ntn
from ntnindex.errors import InputError, MismatchError, MissingExtractorError, RecipeError
from ntnindex.model.custom_extractors import CUSTOM_FUNCTIONS
from tests.conftest import make_scene, run_cli, write_scenes

INDEX_RECIPE = "NTN512,ASMK128"


def extract_keypoints(image):
    features = ntn.DenseSIFT()(image)
    return features.descriptors, features.frames


def extract_grid(image):
    return ntn.DenseSIFT.phow(sizes=(4,))(image).grids[0]


@pytest.fixture(autouse=True)
def clear_registry():
    yield
    CUSTOM_FUNCTIONS.clear()


@pytest.fixture
def photos(tmp_path):
    return write_scenes(tmp_path / "photos", range(4))


@pytest.mark.parametrize(
    "function", [extract_keypoints, ntn.DenseSIFT()], ids=["tuple", "Features"]
)
def test_custom_keypoints_score_like_builtin_extractor(photos, tmp_path, function):
    ntn.register_extractor("MyNet", function)
    custom = ntn.Collection.build(photos, tmp_path / "custom", f"MyNet,{INDEX_RECIPE}")
    builtin = ntn.Collection.build(photos, tmp_path / "builtin", f"SIFT,{INDEX_RECIPE}")
    hits, expected = (
        c.search(make_scene(2), box=(20, 10, 150, 110), verify=0) for c in (custom, builtin)
    )
    assert hits[0].name == expected[0].name == "2.png"
    assert hits[0].score == pytest.approx(expected[0].score, rel=0.2)


def test_custom_grid_is_verified_in_original_pixels(photos, tmp_path):
    ntn.register_extractor("Grid", extract_grid)
    model = ntn.Collection.build(photos, tmp_path / "model", f"Grid,{INDEX_RECIPE}")
    collection = ntn.Collection.create(tmp_path / "index", model=model)
    collection.upsert_many((str(seed), make_scene(seed)) for seed in (7, 8))
    hit = collection.search(make_scene(7), box=(16, 8, 160, 120))[0]
    assert (hit.name, hit.verified) == ("7", True)
    np.testing.assert_allclose(hit.polygon, [[16, 8], [160, 8], [160, 120], [16, 120]], atol=5)


def test_open_names_extractor_to_register(photos, tmp_path):
    ntn.register_extractor("MyNet", extract_keypoints, version=2)
    path = ntn.Collection.build(photos, tmp_path / "index", f"MyNet,{INDEX_RECIPE}").path
    assert not any(b"extract_keypoints" in file.read_bytes() for file in path.iterdir())
    message = 'register_extractor("MyNet", function, version=2)'
    assert message in run_cli("search", path, photos / "0.png", code=1).stderr
    assert run_cli("check", path).stdout == "OK: 4 images.\n"
    CUSTOM_FUNCTIONS.clear()
    ntn.register_extractor("MyNet", extract_grid, version=3)
    with pytest.raises(MissingExtractorError, match=r"version 2 .*registered: version 3"):
        ntn.Collection.open(path)
    with pytest.raises(MissingExtractorError):
        ntn.Collection.open(path, require_extractors=False).add(write_scenes(photos, [5]))
    ntn.register_extractor("MyNet", extract_keypoints, version=2)
    assert ntn.Collection.open(path).search(make_scene(0))[0].name == "0.png"


def test_extractor_failure_skips_only_its_image(photos, tmp_path):
    def extract_or_fail(image):
        if image.width == 100:
            raise ZeroDivisionError("bad width")
        descriptors, frames = extract_keypoints(image)
        return descriptors[:, : 64 if image.width == 90 else None], frames

    ntn.register_extractor("MyNet", extract_or_fail)
    make_scene(9, (100, 80)).save(photos / "fails.png")
    collection = ntn.Collection.build(photos, tmp_path / "index", f"MyNet,{INDEX_RECIPE}")
    (reason,) = collection.changes.skipped.values()
    assert len(collection) == 4 and "fails.png" in reason and "bad width" in reason
    with pytest.raises(MismatchError, match="dimension 64, expected 128"):
        collection.upsert("narrow", make_scene(9, (90, 80)))


@pytest.mark.parametrize(
    "name, function, message",
    [
        ("SIFT8", len, "reserved"),
        ("NTNx", len, "reserved"),
        ("a,b", len, "letters"),
        ("a", 1, "callable"),
    ],
)
def test_register_extractor_rejects_invalid_arguments(name, function, message):
    with pytest.raises(InputError, match=message):
        ntn.register_extractor(name, function)


def test_recipe_with_unregistered_name_mentions_registration(photos, tmp_path):
    with pytest.raises(RecipeError, match="register_extractor"):
        ntn.Collection.build(photos, tmp_path / "index", f"MyNet,{INDEX_RECIPE}")
