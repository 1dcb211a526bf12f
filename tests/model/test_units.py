import numpy as np
import pytest
from sklearn.cluster import KMeans

import ntnindex as ntn
from ntnindex.errors import MismatchError
from ntnindex.model.units import check_units
from tests.conftest import SAMPLES


@pytest.mark.parametrize("word_count", [4, 128])
@pytest.mark.parametrize("is_centered", [False, True])
def test_check_units_rejects_only_rescaled_codebook(word_count, is_centered):
    rows = np.float32(ntn.DenseSIFT()(SAMPLES / "coffee.png").descriptors[::4])
    rows -= rows.mean(axis=0) * is_centered  # the centroids are then far shorter than the rows
    centroids = KMeans(word_count, n_init=1, random_state=0).fit(rows).cluster_centers_
    check_units(rows, centroids, 1.5, 512)
    for scale in (1 / 255, 1 / 2, 255) if is_centered else (1 / 255, 1 / 2, 2, 255):
        with pytest.raises(MismatchError, match="different units"):
            check_units(rows, centroids * scale, 1.5, 512)
