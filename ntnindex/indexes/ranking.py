"""Top-k selection with a deterministic tie-break."""

import numpy as np

from ntnindex._checks import Array, Longs


def select_top_rows(scores: Array, ids: Longs, k: int, allowed: Array | None = None) -> Longs:
    """Return up to `k` rows where the mask `allowed` is true, by descending score, then by id."""
    rows = np.arange(len(scores)) if allowed is None else np.flatnonzero(allowed)
    if len(rows) > k > 0:
        candidate_scores = scores if allowed is None else scores[rows]
        rows = rows[candidate_scores >= np.partition(candidate_scores, -k)[-k]]
    return rows[np.lexsort((ids[rows], -scores[rows]))[:k]]
