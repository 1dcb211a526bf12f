"""Splits a stream of queries into batches, and searches each in one snapshot."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ntnindex._checks import validate_int
from ntnindex._parallel import iter_batches, map_ordered
from ntnindex.errors import Error, InputError
from ntnindex.model.model import Model
from ntnindex.search.context import SearchContext, SearchOptions
from ntnindex.search.executor import search_executor
from ntnindex.search.hits import Hits
from ntnindex.search.pipeline import search_batch
from ntnindex.search.query import Query, QueryLike, make_stored_query, read_query
from ntnindex.sources.fingerprints import is_unchanged
from ntnindex.sources.image_source import read_file_object
from ntnindex.sources.loading import IMAGE_ERRORS
from ntnindex.storage.filters import And, Exists, parse_filter
from ntnindex.storage.records import Record
from ntnindex.storage.snapshot import SnapshotReader

log = logging.getLogger("ntnindex")
Request = tuple[QueryLike, Sequence[float] | None]  # a query and its box
DEFAULT_SHORTLIST_SIZE = 100
_MAX_BATCH_SIZE = 64
_MAX_BATCH_HITS = 1 << 18
_MAX_BATCH_BYTES = 1 << 38  # of the index, times queries, which bounds the delay of a first result


def make_search_options(
    k: int, verify: int, expand: bool, where: Mapping[str, Any] | None, group_by: str | None
) -> SearchOptions:
    metadata_filter = None if where is None else parse_filter(where)
    if group_by is not None:
        if not isinstance(group_by, str) or not group_by:
            raise InputError(f"group_by must be a metadata key, got {group_by!r:.60}")
        metadata_filter = And((Exists(group_by), *filter(None, [metadata_filter])))
    k, shortlist_size = validate_int(k, "k", 1), validate_int(verify, "verify", 0)
    return SearchOptions(k, shortlist_size, expand, metadata_filter, group_by)


class Searcher:
    """A query that cannot be read yields empty `Hits` with an `error`, and the rest continue."""

    def __init__(self, reader: SnapshotReader, options: SearchOptions) -> None:
        self._reader, self._options, self._executor = reader, options, search_executor.get()

    def _prepare(self) -> tuple[Model, int]:
        """Return the model and the batch size."""
        snapshot, model = self._reader.load_model()
        options, state = self._options, snapshot.state
        depth = min(max(options.k, 16 * options.shortlist_size), state.image_count) + 1
        size_limit = _MAX_BATCH_BYTES // sum(file.size for file in state.files)
        return model, max(min(_MAX_BATCH_SIZE, _MAX_BATCH_HITS // depth, size_limit), 1)

    def _begin(self, names: Sequence[str] = ()) -> tuple[SearchContext, list[Record | None]]:
        metadata_filter = self._options.metadata_filter
        with self._reader.begin() as (snapshot, catalog):
            mask = snapshot.evaluate_filter(metadata_filter, catalog) if metadata_filter else None
            records = [catalog.find_by_name(n) if isinstance(n, str) else None for n in names]
        return SearchContext(snapshot, self._executor, mask), records

    def _search(self, context: SearchContext, queries: list[Query | Error]) -> list[Hits]:
        valid_queries = [query for query in queries if isinstance(query, Query)]
        results = iter(search_batch(context, valid_queries, self._options))
        batch = [next(results) if isinstance(query, Query) else Hits() for query in queries]
        for query, hits in zip(queries, batch, strict=True):
            hits.error = query if isinstance(query, Error) else None
            hits._collection_path = self._reader.store.path
        return batch

    def search_images(self, requests: Iterable[Request]) -> Iterator[Hits]:
        model, batch_size = self._prepare()

        def read_request(request: Request) -> tuple[Request, Query | Error]:
            return request, _catch_image_error(partial(read_query, model, *request))

        def search_requests(batch: list[tuple[Request, Query | Error]]) -> list[Hits]:
            context, _ = self._begin()
            queries = [query for _, query in batch]
            if context.model is not model:  # the collection has been retrained or replaced
                readers = (partial(read_query, context.model, *request) for request, _ in batch)
                queries = list(map(_catch_image_error, readers))
            return self._search(context, queries)

        requests = ((read_file_object(image), box) for image, box in requests)
        for batch in iter_batches(map_ordered(read_request, requests), batch_size):
            yield from self._reader.retry_if_stale(partial(search_requests, batch))

    def search_names(self, names: Iterable[str]) -> Iterator[Hits]:
        def search_batch_of_names(batch: list[str]) -> list[Hits]:
            context, records = self._begin(batch)
            return self._search(context, _make_indexed_queries(context, batch, records))

        for batch in iter_batches(names, self._prepare()[1]):
            yield from self._reader.retry_if_stale(partial(search_batch_of_names, batch))


def unwrap_single_result(results: Iterable[Hits]) -> Hits:
    (hits,) = results
    if hits.error:
        raise hits.error
    return hits


def log_failures(results: Iterable[Hits]) -> Iterator[Hits]:
    for query_index, hits in enumerate(results):
        if hits.error:
            log.warning("Skipped query %d: %s", query_index + 1, hits.error)
        yield hits


def _catch_image_error(read: Callable[[], Query]) -> Query | Error:
    try:
        return read()
    except IMAGE_ERRORS as error:
        return error


def _make_indexed_queries(
    context: SearchContext, names: list[str], records: list[Record | None]
) -> list[Query | Error]:
    """Use the stored codes if they can serve as queries, and otherwise load each image."""
    model, snapshot = context.model, context.snapshot
    uses_codes = all(channel.can_expand and channel.is_match_kernel for channel in model.channels)
    stored = context.read_stored_codes(r.id for r in records if r and uses_codes)

    def make_query(name: str, record: Record | None) -> Query:
        if record is None:
            raise InputError(f"the index has no image named {name!r}")
        if uses_codes:
            query = make_stored_query(record, stored[record.id])
        else:
            source = snapshot.get_source(record)
            query = read_query(model, source, None)
            if source.path and record.file and not is_unchanged(source.path, record.file):
                raise InputError(f"{source.path} has changed since it was indexed; run sync")
        return replace(query, excluded_ids=(record.id,))

    tasks = [partial(make_query, *pair) for pair in zip(names, records, strict=True)]
    return list((map if uses_codes else map_ordered)(_catch_image_error, tasks))
