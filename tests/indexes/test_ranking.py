import numpy as np
import pytest

from ntnindex.indexes.ranking import select_top_rows


@pytest.mark.parametrize("k", [0, 1, 7, 100])
@pytest.mark.parametrize("is_filtered", [False, True])
def test_select_top_rows_orders_by_score_then_id(rng, k, is_filtered):
    scores, ids = np.float32(rng.integers(-2, 3, 40)), rng.permutation(40)
    allowed = rng.random(40) < 0.5 if is_filtered else None
    rows = [row for row in range(40) if allowed is None or allowed[row]]
    expected = sorted(rows, key=lambda row: (-scores[row], ids[row]))[:k]
    assert select_top_rows(scores, ids, k, allowed).tolist() == expected
