"""Helpers and fixtures that the storage and ingest tests share."""

import json
import shutil
import sqlite3
from contextlib import closing, contextmanager
from dataclasses import replace

import av
import numpy as np
import pytest

import ntnindex as ntn
from ntnindex._files.layout import CATALOG_FILE
from ntnindex.storage.catalog import encode_row
from ntnindex.storage.previews import read_preview
from ntnindex.storage.writer import open_writer
from tests.conftest import make_scene, write_scenes

SMALL_RECIPE = "SIFT6,NTN256,ASMK64"
TIMEOUT = 120  # seconds, after which a call counts as deadlocked


@pytest.fixture(name="small_model", scope="session")
def build_small_model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("small_model")
    photos = write_scenes(directory / "photos", range(900, 908))
    return ntn.Collection.build(photos, directory / "index", SMALL_RECIPE)


@pytest.fixture(name="photos")
def write_photos(tmp_path):
    return write_scenes(tmp_path / "photos", range(4))


@pytest.fixture(name="build")
def make_builder(tmp_path, small_model):
    """Return a function that builds a collection in `tmp_path` without training."""

    def build_collection(source, name="index", **options):
        return ntn.Collection.build(source, tmp_path / name, model=small_model, **options)

    return build_collection


@pytest.fixture(name="collection")
def build_labeled_collection(build, photos):
    """Image `<seed>.png` has the metadata `{"seed": seed}`."""
    return build(photos, metadata={f"{seed}.png": {"seed": seed} for seed in range(4)})


def write_video(path, seeds):
    """Write each scene for one second."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", 4, width=160, height=120, bit_rate=10**6)
        for seed in np.repeat(seeds, 4):
            container.mux(stream.encode(av.VideoFrame.from_image(make_scene(seed).convert("RGB"))))
        container.mux(stream.encode())
    return path


def read_metadata(collection):
    return {name: collection.get_metadata(name) for name in collection}


def read_seeds(collection):
    return {name: metadata.get("seed") for name, metadata in read_metadata(collection).items()}


def read_previews(collection):
    records = collection._reader.list_records()[1]
    return {r.name: read_preview(collection.path, r.id) for r in records if r.is_upserted}


def find_top_name(collection, seed, **options):
    return collection.search(make_scene(seed), k=1, verify=0, **options)[0].name


@contextmanager
def interrupt_indexing(image_count):
    """Expect the block to be interrupted once it has indexed `image_count` images."""

    def raise_interrupt(stage, done, total):
        if (stage, done) == ("Indexing", image_count):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), ntn.progress(raise_interrupt):
        yield


def simulate_other_device(collection, name_prefix):
    """Record that the images below `name_prefix` were indexed from another file system."""
    with open_writer(collection._store) as writer:
        for record in collection._reader.list_records()[1]:
            if record.name.startswith(name_prefix):
                file = record.file._replace(device=record.file.device + 1)
                writer.update_record(replace(record, file=file))
        writer.commit()


def downgrade_catalog(collection, root_fps=2.0):
    """Rewrite the catalog as format version 2 stored it, with one frame rate for each root."""
    state_keys = ("recipe", "model", "trained_on", "unfinished", "images", "next_id", "segments")
    record_keys = ("id", "name", "place", "size", "modified", "digest", "width", "height")
    with closing(sqlite3.connect(collection.path / CATALOG_FILE)) as database, database:
        for table in ("attributes", "previews", "history"):
            database.execute(f"DROP TABLE {table}")
        for index in ("images_by_mtime", "images_by_inode"):
            database.execute(f"DROP INDEX {index}")
        state = json.loads(database.execute("SELECT json FROM state").fetchone()[0])
        roots = [
            root
            | {"watched": list(root["watched"]), "videos": any(root["watched"].values())}
            | {"fps": root_fps}
            for root in state["sources"]
        ]
        state = {key: state[key] for key in state_keys} | {"format_version": 2, "sources": roots}
        database.execute("REPLACE INTO state VALUES (?, ?, ?)", encode_row(0, state))
        for image_id, content in database.execute("SELECT id, json FROM images").fetchall():
            row = {key: json.loads(content)[key] for key in record_keys}
            database.execute(
                "UPDATE images SET json = ?2, crc = ?3 WHERE id = ?1", encode_row(image_id, row)
            )


def copy_collection(collection, path):
    return ntn.Collection.open(shutil.copytree(collection.path, path))
