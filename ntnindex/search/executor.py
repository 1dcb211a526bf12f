"""Executor interface for shard scans. The default runs in-process; Dask can replace it."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

from ntnindex.search.shards import ShardGroup
from ntnindex.storage.snapshot import Snapshot

T = TypeVar("T")


class SearchExecutor:
    def map_shards(self, snapshot: Snapshot, method: Callable[..., T], *arguments: Any) -> list[T]:
        """Call a method of `ShardGroup` on groups that hold every segment once."""
        group = ShardGroup(snapshot.model, snapshot.state.segments, snapshot.shards)
        return [method(group, *arguments)]


_LOCAL_EXECUTOR = SearchExecutor()
search_executor = ContextVar("search_executor", default=_LOCAL_EXECUTOR)
