"""Chooses the segments to merge. Only adjacent ones are merged, which keeps ids ascending."""

import numpy as np

from ntnindex.storage.records import Segment

MAX_SEGMENT_BYTES = 10**9
_FAN_IN = 4


def find_merge(segments: list[Segment]) -> slice | None:
    """Return a half-deleted segment, or a run of similar sizes. A row is copied log4(N) times."""
    for last, segment in enumerate(segments):
        if 2 * len(segment.deleted_ids) >= segment.row_count:
            return slice(last, last + 1)
        sizes = [s.live_byte_count for s in segments[max(last + 1 - _FAN_IN, 0) : last + 1]]
        for count in range(2, len(sizes) + 1):
            oldest_size, total = sizes[-count], sum(sizes[-count:])
            # Near the maximum size, fewer than the fan-in suffice: a search pays for each segment.
            is_full = count == _FAN_IN or total * (count + 1) / count > MAX_SEGMENT_BYTES
            if is_full and total <= MAX_SEGMENT_BYTES and oldest_size <= 1.5 * total / count:
                return slice(last + 1 - count, last + 1)
    return None


def find_compaction(segments: list[Segment]) -> slice | None:
    """Return the first run that has deleted rows or fits in one segment."""
    for first, segment in enumerate(segments):
        totals = np.cumsum([other.live_byte_count for other in segments[first:]])
        count = max(int(np.searchsorted(totals, MAX_SEGMENT_BYTES)), 1)
        if count > 1 or segment.deleted_ids:
            return slice(first, first + count)
    return None
