"""The stages of a batch of searches: rank, verify a shortlist, expand, and build the hits."""

from dataclasses import replace

import numpy as np

from ntnindex.search.context import SearchContext, SearchOptions
from ntnindex.search.expand import MAX_EXPANSION_IMAGES, SAME_IMAGE_SIMILARITY, expand_queries
from ntnindex.search.groups import extend_to_groups, select_group_leaders
from ntnindex.search.hits import Hit, Hits
from ntnindex.search.query import Query
from ntnindex.search.rank import Ranking, rank_images
from ntnindex.search.verify import QueryState, Shortlist, verify_shortlists
from ntnindex.sources.image_source import FrameSource, PageSource

_TAIL_FRACTION = 10  # the last tenth of a shortlist is its end


def search_batch(
    context: SearchContext, queries: list[Query], options: SearchOptions
) -> list[Hits]:
    image_count = context.snapshot.state.image_count
    if not image_count:
        return [Hits() for _ in queries]
    codes = [query.codes for query in queries]
    rankings = rank_images(context, codes, options.depth, context.allowed_ids)
    states = [
        QueryState(query, ranking.exclude(query.excluded_ids), context.model.min_inliers)
        for query, ranking in zip(queries, rankings, strict=True)
    ]
    shortlists = [_select_shortlist(context, state, options) for state in states]
    _verify_candidates(context, states, shortlists, options)
    for state in states:
        is_informative = state.ranking.make_mask(state.verified_ids)
        is_informative &= state.ranking.scores < SAME_IMAGE_SIMILARITY
        state.add_support(state.matches)
        if options.expand and len(state.verified_ids) < min(options.k, image_count):
            state.expansion_ids = state.ranking.select_top(
                MAX_EXPANSION_IMAGES, is_informative
            ).tolist()
    expand_queries(context, [state for state in states if state.expansion_ids], options)
    results = [_select_results(context, state, options) for state in states]
    context.load_records(image_id for scores in results for image_id in scores)
    return [
        Hits(_make_hit(context, state, image_id, score) for image_id, score in scores.items())
        for state, scores in zip(states, results, strict=True)
    ]


def _select_shortlist(
    context: SearchContext, state: QueryState, options: SearchOptions
) -> Shortlist:
    leaders = [] if options.group_by is None else extend_to_groups(context, state, options)
    ids = state.ranking.select_top(options.shortlist_size)
    if leaders:  # one group must not use up the whole shortlist
        ids = np.union1d(ids, np.array(leaders[: options.shortlist_size], np.int64))
    return Shortlist(state.query.entries, state.query.size, ids)


def _verify_candidates(
    context: SearchContext,
    states: list[QueryState],
    shortlists: list[Shortlist],
    options: SearchOptions,
) -> None:
    """Verify the shortlists. While the end of one still verifies, continue down to rank `k`."""
    size = checked_count = options.shortlist_size
    while states:
        for state, matches in zip(
            states, verify_shortlists(context, shortlists, True), strict=True
        ):
            state.matches |= matches
        if not 0 < checked_count < options.k:
            return
        continued, shortlists = [], []
        for state in states:
            ids = state.ranking.select_top(min(checked_count + size, options.k))
            tail = ids[checked_count - max(size // _TAIL_FRACTION, 1) : checked_count].tolist()
            if len(ids) > checked_count and not set(tail).isdisjoint(state.verified_ids):
                continued.append(state)
                shortlists.append(
                    Shortlist(state.query.entries, state.query.size, ids[checked_count:])
                )
        states, checked_count = continued, checked_count + size


def _select_results(
    context: SearchContext, state: QueryState, options: SearchOptions
) -> dict[int, float]:
    """Return the final scores by id, best first: 1 + s if verified, and otherwise s / (1 + |s|)."""
    ids, scores = state.ranking
    if state.matches:
        is_verified = state.ranking.make_mask(state.verified_ids)
        scores = np.where(is_verified, 1 + scores, scores / (1 + np.abs(scores)))
    ranking = Ranking(ids, scores)
    if options.group_by is None:
        top_ids = ranking.select_top(options.k).tolist()
    else:
        top_ids, _ = select_group_leaders(context, ranking, options.group_by, options.k)
    return dict(zip(top_ids, scores[ids.searchsorted(top_ids)].tolist(), strict=True))


def _make_hit(context: SearchContext, state: QueryState, image_id: int, score: float) -> Hit:
    snapshot, record, query = context.snapshot, context.records[image_id], state.query
    source = snapshot.get_source(record)
    hit = Hit(
        *(record.name, score, None, None, None),
        path=source.path or snapshot.resolver.get_record_path(record),
        size=record.size,
        time=source.interval if isinstance(source, FrameSource) else None,
        metadata=record.metadata,
        page=source.page_number if isinstance(source, PageSource) else None,
        _source=source,
        _collection_path=snapshot.store.path,
    )
    if (match := state.matches.get(image_id)) is None:
        return hit
    if match.inliers < state.min_inliers:
        return replace(hit, verified=False, inliers=match.inliers)
    polygons = [
        instance.compute_polygon(query.size, hit.size).round(1).tolist()
        for instance in (match, *match.other_instances)
    ]
    matches = match.compute_pixel_matches(query.size, hit.size) + np.array([*query.origin, 0, 0])
    return replace(
        hit,
        verified=True,
        inliers=match.inliers,
        polygon=polygons[0],
        polygons=polygons,
        matches=matches,
    )
