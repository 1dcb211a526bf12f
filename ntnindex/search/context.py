"""What the stages of one batch of searches share."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ntnindex._checks import Array
from ntnindex.search.executor import SearchExecutor
from ntnindex.search.shards import ChannelCodes, ShardGroup
from ntnindex.storage.filters import Filter
from ntnindex.storage.records import Record
from ntnindex.storage.snapshot import Snapshot

T = TypeVar("T")


class SearchOptions(NamedTuple):
    k: int
    shortlist_size: int
    expand: bool
    metadata_filter: Filter | None
    group_by: str | None

    @property
    def depth(self) -> int:
        return max(self.k, self.shortlist_size)


class SearchContext:
    """A snapshot with its executor and filter mask, and the records that were read so far."""

    def __init__(
        self, snapshot: Snapshot, executor: SearchExecutor, allowed_ids: Array | None
    ) -> None:
        self.snapshot, self.model, self.allowed_ids = snapshot, snapshot.model, allowed_ids
        self.records: dict[int, Record] = {}
        self.word_counts: dict[int, Array] = {}  # for idf, by channel
        self._executor = executor

    def map_shards(self, method: Callable[..., T], *arguments: Any) -> list[T]:
        return self._executor.map_shards(self.snapshot, method, *arguments)

    def load_records(self, image_ids: Iterable[int]) -> None:
        """Add these images to `records`, in one catalog transaction."""
        if missing_ids := [i for i in dict.fromkeys(image_ids) if i not in self.records]:
            self.records.update(
                zip(missing_ids, self.snapshot.get_records(missing_ids), strict=True)
            )

    def read_stored_codes(self, image_ids: Iterable[int]) -> dict[int, ChannelCodes]:
        """Return each image's codes in the channels whose codes can serve as a query."""
        ids = np.unique(np.fromiter(image_ids, np.int64))
        channel_indexes = [i for i, c in enumerate(self.model.channels) if c.can_expand]
        groups = self.map_shards(ShardGroup.read_codes, ids, channel_indexes) if len(ids) else []
        return {image_id: codes for group in groups for image_id, codes in group.items()}
