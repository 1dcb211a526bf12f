"""Commits are atomic and durable."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from ntnindex.errors import StoreError
from ntnindex.storage.catalog import Catalog
from ntnindex.storage.database import begin_transaction
from tests.conftest import collect_scores, make_scene
from tests.storage.helpers import read_seeds


@pytest.mark.skipif(sys.platform != "linux", reason="the faults are injected with LD_PRELOAD")
def test_operations_survive_sample_of_faults_and_kills():
    command = [sys.executable, "-m", "tests.storage.crashes", "0.02", "11"]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])


@pytest.mark.parametrize("command", ["upsert", "remove", "overwrite"])
def test_failed_commit_changes_nothing(collection, build, photos, monkeypatch, command):
    expected = (
        collect_scores(collection, [0]),
        read_seeds(collection),
        set(os.listdir(collection.path)),
    )
    write_changes = Catalog.write_changes

    def write_changes_and_fail(*args):
        write_changes(*args)
        raise StoreError("simulated failure")

    monkeypatch.setattr(Catalog, "write_changes", write_changes_and_fail)
    with pytest.raises(StoreError, match="simulated"):
        {
            "upsert": lambda: collection.upsert("0.png", make_scene(9), {}),
            "remove": lambda: collection.remove(list(collection)),
            "overwrite": lambda: build(photos / "0.png", overwrite=True),
        }[command]()
    actual = (
        collect_scores(collection, [0]),
        read_seeds(collection),
        set(os.listdir(collection.path)),
    )
    assert actual == expected


def test_write_transaction_syncs_catalog_and_directory(collection):
    """A kill cannot show this: only a power failure loses unsynced writes."""
    with begin_transaction(collection.path, write=True) as database:
        assert database.execute("PRAGMA synchronous") == [(3,)]  # EXTRA
