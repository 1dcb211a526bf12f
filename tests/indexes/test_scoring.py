"""Norms and idf that are derived at search time, against indexes that store them."""

import numpy as np
import pytest

import ntnindex as ntn
from ntnindex.indexes.scanning import create_scanner, encode_for_storage, encode_query
from ntnindex.indexes.segments import IndexSegment
from tests.indexes.synthetic import make_items

ITEMS = make_items(8)
CODEBOOK = ntn.Codebook(np.concatenate(make_items(3, seed=1))[:40] + 0.1)


def build_index(kernel, items=ITEMS):
    index = ntn.MatchKernelIndex(CODEBOOK, kernel, "exact")
    index.add(items)
    return index


@pytest.mark.parametrize("setting", [{"alpha": 1}, {"tau": 0.5}, {"idf": True}])
def test_search_option_equals_kernel_setting(setting):
    scores, ids = build_index(ntn.SMK(64)).search(ITEMS, 8, **setting)
    expected_scores, expected_ids = build_index(ntn.SMK(64, **setting)).search(ITEMS, 8)
    np.testing.assert_array_equal(ids, expected_ids)
    np.testing.assert_allclose(scores, expected_scores, rtol=1e-5)
    np.testing.assert_allclose(scores[:, 0], 1, rtol=1e-5)


def test_scanner_recomputes_norms_when_idf_changes():
    kernel = ntn.ASMK(64, idf=True)
    model = ntn.MatchKernelIndex(CODEBOOK, kernel, "exact")
    segment = IndexSegment.from_codes(model, encode_for_storage(model, ITEMS), np.arange(8))
    for live_count in (8, 5):
        live_mask = np.arange(8) < live_count
        word_counts = segment.count_words(live_mask)
        scan = create_scanner(model, [encode_query(model, ITEMS[0])], 8, word_counts)
        (scores,) = scan(segment, live_mask)
        (expected,), (ids,) = build_index(kernel, ITEMS[:live_count]).search(ITEMS[:1], live_count)
        np.testing.assert_allclose(scores[ids], expected, rtol=1e-5)


def test_query_without_descriptors_has_no_results():
    assert (build_index(ntn.ASMK(64)).search([np.empty((0, 24))], 3)[1] == -1).all()
