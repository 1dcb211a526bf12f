"""Verifies every byte of a collection, and that its catalog agrees with its segments."""

from contextlib import closing

import numpy as np

from ntnindex._parallel import track_progress
from ntnindex.storage.catalog import Catalog
from ntnindex.storage.snapshot import SnapshotReader


def check_integrity(reader: SnapshotReader) -> None:
    """Works on a copy of the catalog and on mapped files, so it holds no lock while it reads."""
    with reader.begin() as (snapshot, catalog):
        files = [reader.store.map_file(file) for file in snapshot.state.files]
        shards = snapshot.shards if snapshot.state.segments else []
        copy = catalog.database.copy()
    with closing(copy):
        listed_ids = Catalog(copy).check()
    for file in track_progress(files, "Checking", len(files)):
        file.verify()
    stored_ids = [shard.ids[shard.live_mask] for shard in shards]
    if not np.array_equal(np.concatenate([[], *stored_ids]), listed_ids) or not all(
        np.array_equal(channel.ids, shard.ids) for shard in shards for channel in shard.channels
    ):
        raise copy.make_corrupt_error("it lists other images than the segments hold")
