"""Query expansion: a second query from the verified hits, which reorders the unverified ones."""

import numpy as np

from ntnindex._parallel import map_ordered
from ntnindex.matching.entries import Entries
from ntnindex.search.context import SearchContext, SearchOptions
from ntnindex.search.rank import rank_images
from ntnindex.search.shards import ChannelCodes
from ntnindex.search.verify import QueryState, Shortlist, verify_shortlists

MAX_EXPANSION_IMAGES = 5
SAME_IMAGE_SIMILARITY = 0.5  # from which a hit adds nothing to the query
_GLOBAL_WEIGHT = 2  # of the hits' mean global descriptor, relative to the query's own


def expand_queries(
    context: SearchContext, states: list[QueryState], options: SearchOptions
) -> None:
    """Add the expanded query's scores and geometric support. It never verifies a hit."""
    stored = context.read_stored_codes(i for state in states for i in state.expansion_ids)
    queries = list(map_ordered(lambda state: _build_expanded_query(context, state, stored), states))
    rankings = rank_images(context, queries, options.depth, context.allowed_ids, _GLOBAL_WEIGHT)
    shortlists = []
    for state, codes, ranking in zip(states, queries, rankings, strict=True):
        state.ranking = state.ranking.add_scores(*ranking.exclude(state.verified_ids))
        ids = state.ranking.exclude(state.verified_ids).select_top(options.shortlist_size // 2 + 1)
        entries = {index: codes[index] for index in state.query.entries if index in codes}
        shortlists.append(Shortlist(entries, state.query.size, ids))
    for state, matches in zip(states, verify_shortlists(context, shortlists), strict=True):
        state.add_support(matches)


def _build_expanded_query(
    context: SearchContext, state: QueryState, stored: dict[int, ChannelCodes]
) -> ChannelCodes:
    """Use the postings inside the verified polygons. Global channels use the mean descriptor."""
    expanded: ChannelCodes = {}
    for channel_index in stored[state.expansion_ids[0]]:
        codes = {image_id: stored[image_id][channel_index] for image_id in state.expansion_ids}
        if context.model.channels[channel_index].is_global:
            total = np.sum(list(codes.values()), axis=0)
            expanded[channel_index] = total / np.linalg.norm(total)
        elif channel_index in state.query.entries:
            expanded[channel_index] = _project_entries(context, state, codes)
    return expanded


def _project_entries(
    context: SearchContext, state: QueryState, entries_by_id: dict[int, Entries]
) -> Entries:
    parts = []
    for image_id, entries in entries_by_id.items():
        rows, geometry = state.matches[image_id].project_to_query(
            entries.geometry, state.query.size, context.records[image_id].size
        )
        parts.append((entries.words[rows], entries.codes.take(rows, axis=0), geometry))
    words, codes, geometry = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(words, kind="stable")
    return Entries(words[order], codes.take(order, axis=0), geometry[order])
