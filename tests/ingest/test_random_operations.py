"""Seeded sequences of operations, compared with a dict and with a fresh build."""

import io
import random
from typing import NamedTuple

import pytest

import ntnindex as ntn
from ntnindex.ingest import encode
from tests.conftest import collect_scores, make_scene, write_scenes
from tests.storage.helpers import SMALL_RECIPE, read_metadata


class Entry(NamedTuple):
    seed: int
    metadata: dict
    is_upserted: bool = False


class Simulation:
    """Applies each operation to a collection, its files and the dict `expected`."""

    def __init__(self, collection, photos, seed):
        self.collection, self.photos, self.random = collection, photos, random.Random(seed)
        self.expected = {name: Entry(int(name.removesuffix(".png")), {}) for name in collection}

    def choose_files(self, count):
        names = [name for name, entry in self.expected.items() if not entry.is_upserted]
        return self.random.sample(names, count) if len(names) > 2 else [None] * count

    def make_metadata(self):
        return {"group": self.random.randrange(3)}

    def add_files(self, step):
        metadata = {f"{step}.png": self.make_metadata()}
        self.collection.add(write_scenes(self.photos, [step, step + 100]), metadata=metadata)
        for seed in (step, step + 100):
            self.expected[f"{seed}.png"] = Entry(seed, metadata.get(f"{seed}.png", {}))

    def edit_file(self, step):
        if name := self.choose_files(1)[0]:
            make_scene(step).save(self.photos / name)
            self.collection.add(self.photos / name) if step % 2 else self.collection.sync()
            self.expected[name] = self.expected[name]._replace(seed=step)

    def move_files(self, step):
        """Move one file to a new name, and another onto its old one."""
        first, second = self.choose_files(2)
        if first:
            for old_name, new_name in ((first, f"moved{step}.png"), (second, first)):
                (self.photos / old_name).rename(self.photos / new_name)
                self.expected[new_name] = self.expected.pop(old_name)
            self.collection.sync()

    def delete_file(self, step):
        if name := self.choose_files(1)[0]:
            (self.photos / name).unlink()
            self.collection.remove(name) if step % 2 else self.collection.sync()
            del self.expected[name]

    def upsert_images(self, step):
        names = [self.random.choice(["a", "b", "c", self.choose_files(1)[0] or "d"]) for _ in "12"]
        rows = []
        for name, seed in zip(names, (step, step + 100), strict=True):
            metadata = self.random.choice([None, self.make_metadata()])
            make_scene(seed).save(file := io.BytesIO(), "PNG")
            rows.append((name, file.getvalue(), metadata))
            old_metadata = self.expected[name].metadata if name in self.expected else {}
            self.expected[name] = Entry(seed, metadata or old_metadata, True)
        self.collection.upsert_many(rows)

    def remove_upserted_image(self, step):
        if names := [name for name, entry in self.expected.items() if entry.is_upserted]:
            self.collection.remove(name := self.random.choice(names))
            (self.photos / name).unlink(missing_ok=True)
            del self.expected[name]

    def set_metadata(self, step):
        name, metadata = self.random.choice(list(self.expected)), self.make_metadata()
        self.collection.set_metadata(name, metadata)
        self.expected[name] = self.expected[name]._replace(metadata=metadata)

    def compact_collection(self, step):
        self.collection.compact()

    def merge_collection(self, step):
        self.collection = ntn.Collection.merge([self.collection], self.photos.with_name(str(step)))


@pytest.mark.parametrize(
    "seed, recipe", [(0, "default"), (1, SMALL_RECIPE), (2, "NTN64,BoW"), (3, "PHOW8,NTN64,HE64")]
)
def test_random_operations_equal_dict_and_fresh_build(tmp_path, seed, recipe, monkeypatch):
    monkeypatch.setattr(encode, "MAX_SEGMENT_IMAGES", 2)
    photos = write_scenes(tmp_path / "photos", range(6))
    model = ntn.Collection.build(photos, tmp_path / "model", recipe)
    simulation = Simulation(
        ntn.Collection.build(photos, tmp_path / "index", model=model), photos, seed
    )
    operations = 4 * [
        *(simulation.add_files, simulation.edit_file, simulation.move_files),
        *(simulation.delete_file, simulation.upsert_images, simulation.remove_upserted_image),
        *(simulation.set_metadata, simulation.compact_collection, simulation.merge_collection),
    ]
    simulation.random.shuffle(operations)
    for step, run_operation in enumerate(operations, 10):
        run_operation(step)
        expected = {name: entry.metadata for name, entry in simulation.expected.items()}
        assert read_metadata(simulation.collection) == expected, run_operation.__name__
        simulation.collection.check()

    fresh = ntn.Collection.create(tmp_path / "fresh", model=model)
    fresh.upsert_many(
        (name, make_scene(e.seed), e.metadata) for name, e in simulation.expected.items()
    )
    seeds = [entry.seed for entry in simulation.expected.values()][::3]
    for where in (None, {"group": 1}):
        actual = collect_scores(simulation.collection, seeds, where=where)
        assert actual == collect_scores(fresh, seeds, where=where)
