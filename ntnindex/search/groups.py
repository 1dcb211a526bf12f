"""`group_by`: the best image for each value of a metadata key."""

from ntnindex.search.context import SearchContext, SearchOptions
from ntnindex.search.rank import Ranking, rank_images
from ntnindex.search.verify import QueryState
from ntnindex.storage.filters import Comparison, In
from ntnindex.storage.metadata import IndexedValue, ValueType, encode_value, iter_attributes

_RECORD_BATCH_SIZE = 64
_MIN_COMPOSITE = IndexedValue(ValueType.COMPOSITE, b"")


def select_group_leaders(
    context: SearchContext, ranking: Ranking, key: str, k: int
) -> tuple[list[int], set[IndexedValue]]:
    """Return up to `k` ids, best first, that each have a new value of `key`, and those values.

    An image with a list belongs to the group of each element.
    """
    leaders, seen_values = list[int](), set[IndexedValue]()
    remaining = ranking.select_top(len(ranking.ids))
    while len(remaining):
        batch, remaining = remaining[:_RECORD_BATCH_SIZE].tolist(), remaining[_RECORD_BATCH_SIZE:]
        context.load_records(batch)
        for image_id in batch:
            attributes = iter_attributes(context.records[image_id].metadata)
            values = {
                encode_value(value)
                for name, value in attributes
                if name == key and not (isinstance(value, list) and value)
            }
            if values - seen_values:
                leaders.append(image_id)
                seen_values |= values
            if len(leaders) == k:
                return leaders, seen_values
        if len(
            remaining
        ):  # with few groups, the index rules out the rest faster than their records
            is_seen = context.snapshot.evaluate_filter(In(key, frozenset(seen_values)))
            has_list = context.snapshot.evaluate_filter(Comparison(key, "$gte", _MIN_COMPOSITE))
            remaining = remaining[has_list[remaining] | ~is_seen[remaining]]
    return leaders, seen_values


def extend_to_groups(
    context: SearchContext, state: QueryState, options: SearchOptions
) -> list[int]:
    """Deepen the ranking until it spans `k` groups, and return their leaders.

    A few large groups may fill a ranking, so each further scan leaves out the groups seen so far.
    """
    assert options.group_by is not None and context.allowed_ids is not None
    while True:
        leaders, values = select_group_leaders(context, state.ranking, options.group_by, options.k)
        if len(leaders) == options.k or not leaders:
            return leaders
        seen_ids = context.snapshot.evaluate_filter(In(options.group_by, frozenset(values)))
        remaining_ids = context.allowed_ids & ~seen_ids
        remaining_ids[[*state.ranking.ids.tolist(), *state.query.excluded_ids]] = False
        if not remaining_ids.any():
            return leaders
        (deeper,) = rank_images(context, [state.query.codes], options.depth, remaining_ids)
        if not len(deeper.ids):
            return leaders
        state.ranking = state.ranking.add_scores(*deeper)
