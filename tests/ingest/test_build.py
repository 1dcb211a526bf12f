"""Building, resuming, overwriting and retraining."""

import logging
import os
import shutil

import numpy as np
import pytest
from PIL import Image

import ntnindex as ntn
from ntnindex.codebooks.approximate import ApproximateSearchModel
from ntnindex.errors import InputError, RecipeError, StoreError
from ntnindex.ingest import build as build_module
from ntnindex.ingest import encode
from ntnindex.model.model import Model
from ntnindex.model.presets import SIFT_RECIPE
from tests.conftest import collect_scores, make_scene, write_scenes
from tests.storage.helpers import SMALL_RECIPE, interrupt_indexing, read_seeds

for_each_vocabulary = pytest.mark.parametrize(
    "recipe", ["default", SIFT_RECIPE], ids=["built-in", "trained"]
)


@for_each_vocabulary
def test_build_accepts_single_image(tmp_path, recipe):
    path = write_scenes(tmp_path / "single", [5]) / "5.png"
    collection = ntn.Collection.build(path, tmp_path / "index", recipe)
    for query in (path, make_scene(5), np.asarray(make_scene(5).convert("RGB")) / 255):
        (hit,) = ntn.Collection.open(tmp_path / "index").search(query)
        assert (hit.name, hit.verified) == ("5.png", True)
    assert not any(hit.verified for hit in collection.search(make_scene(6)))


@pytest.mark.parametrize("image_count", [1, 3])
def test_default_recipe_trains_nothing_for_tiny_collection(
    photos, tmp_path, monkeypatch, image_count
):
    paths = sorted(photos.iterdir())[:image_count]
    monkeypatch.delattr(ApproximateSearchModel, "train")
    ntn.Collection.build(paths, tmp_path / "index")
    assert ntn.Collection.open(tmp_path / "index").search(paths[0])[0].verified


def test_build_decodes_each_file_once_unless_it_changes(photos, tmp_path, monkeypatch):
    paths, decoded, decode = sorted(photos.iterdir()), [], Model.decode
    monkeypatch.setattr(Model, "decode", lambda *args: decoded.append(args[1]) or decode(*args))
    monkeypatch.setattr(build_module, "estimate_job", lambda *args: None)

    def change_after_training(stage, done, total):
        if (stage, done) == ("Indexing", 0):
            shutil.copy(paths[1], paths[0])

    with ntn.threads(1), ntn.progress(change_after_training):
        collection = ntn.Collection.build(photos, tmp_path / "index", SIFT_RECIPE)
    assert sorted(decoded) == [paths[0], *paths]
    first, second = collection.search(paths[1], k=2)
    assert {first.path, second.path} == set(paths[:2]) and first.score == second.score


@for_each_vocabulary
def test_build_skips_unreadable_files_and_keeps_blank_ones(photos, tmp_path, caplog, recipe):
    (photos / "text.jpg").write_text("no image")
    (photos / "cut.png").write_bytes((photos / "1.png").read_bytes()[:900])
    (photos / "dangling.jpg").symlink_to("nowhere")
    os.mkfifo(photos / "pipe.jpg")
    Image.new("L", (300, 200), 90).save(photos / "blank.png")
    make_scene(7).resize((3, 2)).save(photos / "tiny.png")
    collection = ntn.Collection.build(photos, tmp_path / "index", recipe)
    reasons = {path.name: reason for path, reason in collection.changes.skipped.items()}
    assert reasons.keys() == {"text.jpg", "cut.png", "dangling.jpg", "pipe.jpg"}
    assert "not an image" in reasons["text.jpg"]
    assert all(reason in caplog.text for reason in reasons.values())
    assert len(collection) == 6
    assert collection.search(photos / "blank.png") == collection.search(photos / "tiny.png") == []
    assert not {"blank.png", "tiny.png"} & collect_scores(collection, [0])[0].keys()


def test_add_reports_truncated_png_as_truncated(collection, photos):
    (path := photos / "cut.png").write_bytes((photos / "1.png").read_bytes()[:900])
    assert "is truncated" in collection.add(path).skipped[path]


@for_each_vocabulary
def test_add_extends_collection_of_blank_images(tmp_path, recipe):
    Image.new("L", (99, 99)).save(tmp_path / "blank.png")
    collection = ntn.Collection.build(tmp_path / "blank.png", tmp_path / "index", recipe)
    assert collection.search(make_scene(1)) == []
    collection.add(write_scenes(tmp_path / "more", [1]))
    assert collection.search(make_scene(1))[0].verified


@pytest.mark.parametrize(
    "source, recipe, error, message",
    [
        ("missing", None, InputError, "missing does not exist"),
        ("empty", None, InputError, "found no images in"),
        ("bad.jpg", None, InputError, "bad.jpg"),
        ("bad.jpg", SMALL_RECIPE, InputError, "bad.jpg"),
        ("photos", "fastest", RecipeError, "neither a preset"),
        ("photos", "NTN65536,ASMK128", InputError, "65,536 words need"),
    ],
)
def test_failed_build_names_cause_and_leaves_nothing(
    photos, tmp_path, source, recipe, error, message
):
    (tmp_path / "empty").mkdir()
    (tmp_path / "bad.jpg").write_text("no image")
    with pytest.raises(error, match=message):
        ntn.Collection.build(tmp_path / source, tmp_path / "index", recipe)
    assert not (tmp_path / "index").exists()


def test_build_overwrites_only_an_index_and_only_on_request(collection, photos, tmp_path):
    expected, other = collect_scores(collection, [0]), write_scenes(tmp_path / "other", [8, 9])
    file_names = set(os.listdir(collection.path))
    for target, overwrite in [(collection.path, False), (photos, True), (photos / "0.png", True)]:
        with pytest.raises(StoreError):
            ntn.Collection.build(other, target, overwrite=overwrite)
    (tmp_path / "bad.jpg").write_text("no image")
    with pytest.raises(InputError):
        ntn.Collection.build(tmp_path / "bad.jpg", collection.path, overwrite=True)
    assert (collect_scores(collection, [0]), len(list(photos.iterdir()))) == (expected, 4)
    assert set(os.listdir(collection.path)) == file_names
    ntn.Collection.build(other, collection.path, overwrite=True)
    assert read_seeds(collection) == {"8.png": None, "9.png": None}
    assert collection.search(make_scene(8), where={"seed": {"$gte": 0}}) == []


def test_interrupted_overwrite_keeps_old_collection(collection, build, tmp_path, monkeypatch):
    monkeypatch.setattr(encode, "MAX_SEGMENT_IMAGES", 2)
    expected = collect_scores(collection, [0]), read_seeds(collection)
    with interrupt_indexing(5):
        build(write_scenes(tmp_path / "other", range(10, 17)), overwrite=True)
    assert (collect_scores(collection, [0]), read_seeds(collection)) == expected
    assert collection.info()["finished"]


def test_interrupted_build_resumes_from_last_commit(tmp_path, monkeypatch):
    monkeypatch.setattr(encode, "MAX_SEGMENT_IMAGES", 2)
    photos, path = write_scenes(tmp_path / "photos", range(7)), tmp_path / "index"
    with interrupt_indexing(5):
        ntn.Collection.build(photos, path, SMALL_RECIPE)
    assert len(ntn.Collection.open(path)) == 4
    for source, recipe in [(photos / "1.png", SMALL_RECIPE), (photos, "default")]:
        with pytest.raises(StoreError, match=r"already holds.*original arguments"):
            ntn.Collection.build(source, path, recipe)
    stages = set()
    with ntn.progress(lambda stage, done, total: stages.add(stage)):
        collection = ntn.Collection.build(photos, path, SMALL_RECIPE)
    assert (collection.changes.added, stages) == (["4.png", "5.png", "6.png"], {"Indexing"})
    assert collection.info()["finished"]


def test_interrupted_build_stays_unfinished_until_its_sources_are_indexed(photos, build, tmp_path):
    second = write_scenes(tmp_path / "second", [7])
    with interrupt_indexing(0):
        build([photos, second])
    collection = ntn.Collection.open(tmp_path / "index")
    second.rename(tmp_path / "unmounted")
    second.mkdir()
    for change in (
        lambda: collection.upsert("upload", make_scene(8)),
        lambda: collection.add(photos),
        lambda: collection.remove("0.png"),
        collection.compact,
        collection.sync,
    ):
        change()
        assert not collection.info()["finished"]
    (tmp_path / "unmounted").replace(second)
    assert collection.sync().added == ["second/7.png"]
    assert collection.info()["finished"]


def test_interrupted_build_stays_unfinished_without_its_metadata(photos, build, tmp_path):
    metadata = {"3.png": {"seed": 3}}
    with interrupt_indexing(0):
        build(photos, metadata=metadata)
    collection = ntn.Collection.open(tmp_path / "index")
    collection.sync()
    assert not collection.info()["finished"]
    build(photos, metadata=metadata)
    assert collection.info()["finished"] and collection.get_metadata("3.png") == {"seed": 3}


@pytest.mark.parametrize("overwrite", [False, True])
def test_rejected_build_keeps_model_of_interrupted_build(photos, tmp_path, overwrite):
    path = tmp_path / "index"
    with interrupt_indexing(0):
        ntn.Collection.build(photos, path, SMALL_RECIPE)
    (model_path,) = path.glob("*.model")
    (tmp_path / "bad.jpg").write_text("no image")
    with pytest.raises(InputError if overwrite else StoreError):
        ntn.Collection.build(tmp_path / "bad.jpg", path, overwrite=overwrite)
    assert len(ntn.Collection.build(photos, path, SMALL_RECIPE)) == 4
    assert list(path.glob("*.model")) == [model_path]


def test_add_retrains_outgrown_vocabulary_only_with_all_files(photos, tmp_path, caplog):
    caplog.set_level(logging.WARNING)
    collection = ntn.Collection.build(photos, tmp_path / "trained", SMALL_RECIPE)
    collection.set_metadata("1.png", {"seed": 1})
    reader = ntn.Collection.open(collection.path)
    assert reader.search(make_scene(0))[0].verified
    (photos / "0.png").rename(tmp_path / "aside.png")
    assert not collection.add(write_scenes(tmp_path / "more", range(4, 9))).retrained
    assert "missing or changed" in caplog.text
    (tmp_path / "aside.png").rename(photos / "0.png")
    names = list(collection)
    assert collection.add(write_scenes(tmp_path / "more", [9])).retrained
    assert "Retraining" in caplog.text
    assert (collection.info()["trained_on"], list(collection)) == (10, [*names, "more/9.png"])
    assert reader.search(make_scene(0))[0].name == "0.png"
    assert [hit.name for hit in reader.search(make_scene(1), where={"seed": 1})] == ["1.png"]


def test_add_keeps_vocabulary_if_upserted_images_cannot_be_reencoded(photos, tmp_path):
    collection = ntn.Collection.build(photos / "0.png", tmp_path / "index", SMALL_RECIPE)
    collection.upsert("upload", make_scene(9))
    assert not collection.add(photos).retrained
    assert collection.search(make_scene(9))[0].name == "upload"


def test_add_never_retrains_reused_or_builtin_vocabulary(collection, photos, tmp_path):
    builtin = ntn.Collection.build(photos / "0.png", tmp_path / "builtin")
    assert not builtin.add(photos).retrained
    assert not collection.add(write_scenes(tmp_path / "many", range(30, 60))).retrained
