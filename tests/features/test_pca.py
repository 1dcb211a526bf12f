"""`PCA` against the singular value decomposition."""

import numpy as np
import pytest

import ntnindex as ntn
from ntnindex.errors import InputError
from ntnindex.features.pca import PCA

ONES = np.ones((2, 3))


@pytest.mark.parametrize("whiten", [False, True])
def test_pca_matches_svd_and_preserves_grids(rng, whiten):
    rows = np.float32(1000 + rng.normal(size=(6000, 9)) @ rng.normal(size=(9, 9)))
    pca = PCA.from_arrays(PCA.train([rows[:10], rows[:0], rows[10:]], 4, whiten).to_arrays())
    u, s, _ = np.linalg.svd(rows - rows.mean(axis=0, dtype=float), full_matrices=False)
    expected = u[:, :4] * (np.sqrt(6000) if whiten else s[:4])
    np.testing.assert_allclose(abs(pca(rows)), abs(expected), atol=1e-3)
    grid = rows.reshape(60, 100, 9)
    np.testing.assert_array_equal(pca(ntn.Features.from_grid(grid)).grids[0], pca(grid))


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: PCA.train(ONES, 4), "from 1 to 3"),
        (lambda: PCA.train(ONES, 2), "more than 2 descriptors"),
        (lambda: PCA.train([], 2), "no descriptors"),
    ],
)
def test_pca_rejects_invalid_input(call, message):
    with pytest.raises(InputError, match=message):
        call()
