"""Creating an empty collection, and upserting images under the caller's names."""

import io
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import ntnindex as ntn
from ntnindex.errors import ImageError, InputError, StoreError
from ntnindex.ingest import encode
from ntnindex.media.images import decode_image
from tests.conftest import SAMPLES, make_rotated_crop, make_scene, write_scenes


def encode_png(image):
    image.save(output := io.BytesIO(), "PNG")
    return output.getvalue()


def find_verified(collection, seed):
    return sorted(hit.name for hit in collection.search(make_scene(seed), k=100) if hit.verified)


@pytest.fixture
def collection(tmp_path):
    return ntn.Collection.create(tmp_path / "index")


def test_create_gives_empty_searchable_collection(collection):
    reopened = ntn.Collection.open(collection.path)
    assert (len(reopened), reopened.search(make_scene(0)), reopened.info()["finished"]) == (
        0,
        [],
        True,
    )
    assert reopened.search(make_scene(0), where={"a": 1}, group_by="a") == []
    assert reopened.sync() == ntn.Changes()
    reopened.check()


def test_create_replaces_collection_only_with_overwrite(collection):
    collection.upsert("a", make_scene(0))
    with pytest.raises(StoreError, match="already holds an index"):
        ntn.Collection.create(collection.path)
    assert list(collection) == ["a"]
    ntn.Collection.create(collection.path, overwrite=True)
    assert list(collection) == []


def test_create_with_trained_recipe_needs_model(tmp_path):
    recipe = "NTN64,ASMK128"
    with pytest.raises(InputError, match="model="):
        ntn.Collection.create(tmp_path / "index", recipe)
    assert not (tmp_path / "index").exists()
    model = ntn.Collection.build(write_scenes(tmp_path / "p", range(3)), tmp_path / "m", recipe)
    created = ntn.Collection.create(tmp_path / "index", model=model)
    created.upsert("a", make_scene(1))
    assert created.search(make_scene(1))[0].score == model.search(make_scene(1))[0].score


def test_upsert_gives_same_codes_for_every_image_type(collection, tmp_path):
    path = shutil.copy(SAMPLES / "coffee.png", tmp_path)
    collection.add(path)
    with open(path, "rb") as file, Image.open(path) as image:  # noqa: PTH123
        images = {"str": path, "file": file, "pil": image, "array": np.asarray(image)}
        for name, value in images.items():
            assert collection.upsert(name, value).added == [name]
    collection.upsert("bytes", bytearray((SAMPLES / "coffee.png").read_bytes()))
    hits = ntn.Collection.open(collection.path).search(path)
    assert len(hits) == 6 and len({(hit.score, hit.size) for hit in hits}) == 1
    assert (
        {hit.name for hit in hits if hit.path} == {"coffee.png", "str"} == set(collection.files())
    )


@pytest.mark.parametrize(
    "name", ["../../escape.jpg", "/abs", "a\0b", "x' OR '1'='1", "clip.mp4#t=0,1", " ", "é\udcff"]
)
def test_upsert_treats_name_as_text(collection, tmp_path, name):
    collection.upsert(name, make_scene(0))
    (hit,) = collection.search(make_scene(0))
    assert (hit.name, hit.time, list(collection)) == (name, None, [name])
    assert os.listdir(tmp_path) == ["index"]
    with pytest.raises(InputError, match="no image named"):
        collection.remove("clip.mp4")
    assert collection.remove(name).removed == [name]


def test_upsert_replaces_image_and_keeps_metadata_unless_given(collection):
    collection.upsert("a", make_scene(0), {"sku": "1"})
    assert collection.upsert("a", make_scene(1)) == ntn.Changes(updated=["a"])
    assert (find_verified(collection, 0), find_verified(collection, 1)) == ([], ["a"])
    assert collection.get_metadata("a") == {"sku": "1"}
    collection.upsert("a", make_scene(1), {})
    assert (collection.get_metadata("a"), len(collection)) == ({}, 1)


@pytest.mark.parametrize(
    "name, image, metadata, message",
    [
        ("a", b"not an image", None, "not an image"),
        ("a", "missing.jpg", None, "missing.jpg"),
        ("a", io.StringIO("x"), None, "text mode"),
        ("a", ntn.Features(np.ones((3, 128))), None, "cannot take"),
        ("", make_scene(1), None, "non-empty string"),
        (17, make_scene(1), None, "non-empty string"),
        ("é" * 513, make_scene(1), None, "1,024 bytes"),
        ("a", make_scene(1), [1], "must be a dict"),
        ("a", make_scene(1), {"x": float("nan")}, r"metadata\['x'\] is nan"),
        ("a", make_scene(1), {"x": {1: 2}}, "must be strings"),
        ("a", make_scene(1), {"x": b"1"}, "got bytes"),
        ("a", make_scene(1), {"x": 2**63}, "as a string"),
        ("a", make_scene(1), {"x": "y" * 65536}, "65,536 bytes"),
        ("a", make_scene(1), {"x" * 257: 1}, "256 bytes"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_upsert_of_invalid_input_changes_nothing(collection, name, image, metadata, message):
    collection.upsert("a", make_scene(0), {"kept": True})
    with pytest.raises(InputError, match=message):
        collection.upsert(name, image, metadata)
    assert find_verified(collection, 0) == list(collection) == ["a"]
    assert collection.get_metadata("a") == {"kept": True}


def test_set_metadata_refuses_cycle_and_converts_numpy(collection):
    collection.upsert("a", make_scene(0), {"old": 1})
    cyclic = {}
    cyclic["self"] = cyclic
    with pytest.raises(InputError, match="16 levels"):
        collection.set_metadata("a", cyclic)
    collection.set_metadata("a", {"n": np.int64(3), "v": np.array([0.5]), "t": (np.True_, None)})
    assert repr(collection.get_metadata("a")) == repr({"n": 3, "v": [0.5], "t": [True, None]})
    for call in (collection.get_metadata, lambda name: collection.set_metadata(name, {})):
        with pytest.raises(InputError, match="no image named 'b'"):
            call("b")


@pytest.mark.parametrize("thread_count", [1, 2])
def test_upsert_many_skips_bad_rows_and_applies_repeats_in_order(
    collection, monkeypatch, thread_count
):
    monkeypatch.setattr(encode, "MAX_SEGMENT_IMAGES", 3)
    rows = [
        ("a", make_scene(0), {"v": 1}),
        ("a", make_scene(1)),
        ("bad", b"x"),
        ("b", make_scene(2)),
    ]
    rows += [
        ("big", make_scene(5), {"x": "y" * 70000}),
        ("b", make_scene(3), {"v": 2}),
        ("c", make_scene(4)),
    ]
    with ntn.threads(thread_count):
        changes = collection.upsert_many(iter(rows))
    assert (changes.added, sorted(changes.skipped)) == (["a", "b", "c"], ["bad", "big"])
    assert [find_verified(collection, seed) for seed in range(5)] == [[], ["a"], [], ["b"], ["c"]]
    assert list(map(collection.get_metadata, "abc")) == [{"v": 1}, {"v": 2}, {}]
    collection.check()


def test_upsert_many_captures_reused_buffers(collection):
    def iter_rows():
        pixels, metadata = np.empty((120, 160), np.uint8), {}
        for seed in range(3):
            pixels[:], metadata["seed"] = make_scene(seed), seed
            yield f"array{seed}", pixels, metadata
            with io.BytesIO(encode_png(make_scene(seed))) as file:
                yield f"file{seed}", file

    with ntn.threads(2):
        collection.upsert_many(iter_rows())
    for seed in range(3):
        assert find_verified(collection, seed) == [f"array{seed}", f"file{seed}"]
        assert collection.get_metadata(f"array{seed}") == {"seed": seed}


def test_upsert_many_commits_rows_before_malformed_row(collection):
    with pytest.raises(InputError, match="each row must be"):
        collection.upsert_many([("a", make_scene(0)), "b.jpg", ("c", make_scene(1))])
    assert list(collection) == ["a"]


def test_upsert_is_atomic_for_concurrent_searches(collection):
    collection.upsert_many([("a", make_scene(0), {"version": 0}), ("other", make_scene(9))])
    stop = threading.Event()

    def collect_results():
        reader, results = ntn.Collection.open(collection.path), set()
        while not stop.is_set():
            hits = [hit for hit in reader.search(make_scene(0)) if hit.name == "a"]
            results.add(tuple((hit.verified, hit.metadata["version"]) for hit in hits))
        return results

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(collect_results)
        try:
            for step in range(1, 30):
                collection.upsert("a", make_scene(step % 2), {"version": step % 2})
        finally:
            stop.set()
    assert future.result() and future.result() <= {((True, 0),), ((False, 1),)}


def test_sync_leaves_upserted_images_alone(collection, tmp_path):
    photos = write_scenes(tmp_path / "photos", range(2))
    collection.add(photos)
    collection.upsert("0.png", make_scene(5))
    collection.upsert("sku", write_scenes(photos, [6]) / "6.png")
    collection.upsert("upload", upload := write_scenes(tmp_path / "uploads", [7]) / "7.png")
    upload.unlink()
    assert collection.sync(prune=True) == ntn.Changes()
    assert [find_verified(collection, seed) for seed in (5, 6, 7)] == [
        ["0.png"],
        ["sku"],
        ["upload"],
    ]


def test_preview_is_small_and_has_no_photo_comment(collection):
    photo = Image.open(SAMPLES / "coffee.png").resize((1800, 1200))
    photo.save(output := io.BytesIO(), "JPEG", comment="private note")
    collection.upsert("a", output.getvalue())
    catalog = (collection.path / "catalogue.sqlite").read_bytes()
    assert len(catalog) < 80_000 and b"private note" not in catalog
    (hit,) = collection.search(photo)
    preview = hit._source.load(lambda jpeg: decode_image(jpeg, color=True))
    assert preview.size == (1800, 1200) and 200 <= preview.image.width <= 400
    expected = photo.resize(preview.image.size, Image.Resampling.BOX)
    assert np.abs(np.float32(preview.image) - np.float32(expected)).mean() < 6
    collection.remove("a")
    with pytest.raises(ImageError, match="removed"):
        hit._source.load(None)


def test_default_collections_merge_and_never_retrain(collection, tmp_path):
    collection.upsert("a", make_scene(0), {"sku": "007"})
    built = ntn.Collection.build(write_scenes(tmp_path / "photos", [1]), tmp_path / "built")
    assert not built.add(write_scenes(tmp_path / "photos", [2, 3])).retrained
    merged = ntn.Collection.merge([collection, built], tmp_path / "merged")
    hit = merged.search(make_rotated_crop(0))[0]
    assert (hit.name, hit.verified, hit.metadata, len(merged)) == ("a", True, {"sku": "007"}, 4)


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="counts descriptors as on Linux")
def test_single_upserts_keep_few_segments_and_open_files(collection):
    open_count = len(os.listdir("/proc/self/fd"))
    for seed in range(40):
        collection.upsert(str(seed), make_scene(seed, (64, 48)))
        collection.search(make_scene(0, (64, 48)), verify=0)
    segment_count = collection.info()["segments"]
    assert segment_count <= 9
    assert len(os.listdir("/proc/self/fd")) <= open_count + 2 * segment_count + 1
