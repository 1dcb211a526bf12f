"""A search sees one commit, whatever is committed while it runs."""

import shutil

import pytest

import ntnindex as ntn
from ntnindex.search import searcher
from ntnindex.storage import locks
from ntnindex.storage.store import CollectionStore
from ntnindex.storage.writer import Writer
from tests.conftest import collect_scores, make_scene, write_scenes


def search_collection(collection):
    hits = collection.search(make_scene(1), where={"seed": {"$gte": 0}})
    return [(hit.name, hit.score, hit.metadata) for hit in hits]


@pytest.fixture(name="changes")
def make_changes(collection, build, photos):
    def move_file():
        (photos / "1.png").rename(photos / "moved.png")
        collection.sync()

    def remove_and_compact():
        collection.remove(["1.png", "2.png"])
        collection.compact()

    return {
        "upsert": lambda: collection.upsert("1.png", make_scene(2), {"seed": 7}),
        "set_metadata": lambda: [collection.set_metadata("1.png", {"x": x}) for x in range(2)],
        "move": move_file,
        "remove": lambda: collection.remove(["0.png", "1.png", "2.png"]),
        "compact": remove_and_compact,
        "overwrite": lambda: build(photos, overwrite=True, metadata={"2.png": {"seed": 1}}),
        "retrain": lambda: ntn.Collection.build(
            photos, collection.path, "NTN32,BoW", overwrite=True, metadata={"1.png": {"seed": 5}}
        ),
    }


@pytest.mark.parametrize(
    "change", ["upsert", "set_metadata", "move", "remove", "compact", "overwrite", "retrain"]
)
@pytest.mark.parametrize("are_files_open", [False, True])
def test_search_sees_one_commit(collection, changes, monkeypatch, change, are_files_open):
    monkeypatch.setattr(locks, "CATALOG_TIMEOUT", 0)
    reader = collection if are_files_open else ntn.Collection.open(collection.path)
    old_hits, search_batch = search_collection(collection), searcher.search_batch

    def commit_and_search(*args):
        monkeypatch.setattr(searcher, "search_batch", search_batch)
        changes[change]()
        return search_batch(*args)

    monkeypatch.setattr(searcher, "search_batch", commit_and_search)
    hits, new_hits = search_collection(reader), search_collection(collection)
    assert old_hits != new_hits == search_collection(reader)
    is_old_commit_retained = change in ("upsert", "set_metadata", "move")
    assert hits == old_hits if is_old_commit_retained else hits in (old_hits, new_hits)


def test_snapshot_is_retaken_once_its_history_expires(collection, monkeypatch):
    monkeypatch.setattr(Writer.commit, "__defaults__", (2,))
    reader, commit_counts = collection._reader, [3, 2]

    def read_during_commits():
        snapshot = reader.take_snapshot()
        for index in range(commit_count := commit_counts.pop(0)):
            collection.set_metadata("0.png", {"commit": [commit_count, index]})
        return snapshot.get_records([0])[0].metadata

    assert reader.retry_if_stale(read_during_commits) == {"commit": [3, 2]}


def test_search_reads_copy_without_files_and_never_writes(collection, photos, tmp_path):
    expected, ignore = collect_scores(collection, [1]), shutil.ignore_patterns("*.lock")
    copy = shutil.copytree(collection.path, tmp_path / "copy", ignore=ignore)
    shutil.rmtree(photos)
    mtimes = {path: path.stat().st_mtime_ns for path in [copy, *copy.iterdir()]}
    assert collect_scores(ntn.Collection.open(copy), [1]) == expected
    ntn.Collection.open(copy).check()
    assert mtimes == {path: path.stat().st_mtime_ns for path in [copy, *copy.iterdir()]}


def test_search_opens_each_file_once(collection, photos, monkeypatch):
    collection.add(write_scenes(photos, [4]))
    expected = collect_scores(collection, [1])
    collection.set_metadata("0.png", {})
    monkeypatch.delattr(CollectionStore, "map_file")
    assert collect_scores(collection, [1]) == expected


def test_snapshot_reads_records_of_its_own_commit(collection):
    snapshots = []
    for seed in range(3):
        collection.set_metadata("0.png", {"seed": seed + 10})
        snapshots.append(collection._reader.take_snapshot())
    assert [snapshot.get_records([0])[0].metadata["seed"] for snapshot in snapshots] == [10, 11, 12]
