"""Segments and their scanners, against an ordinary index of the same items."""

import numpy as np
import pytest

import ntnindex as ntn
from ntnindex._files.checksummed import ChecksummedFile
from ntnindex.indexes.estimates import estimate_item_bytes, estimate_word_count
from ntnindex.indexes.scanning import (
    can_read_queries,
    create_scanner,
    encode_for_storage,
    encode_query,
    needs_word_counts,
)
from ntnindex.indexes.segments import IndexSegment
from tests.indexes.synthetic import make_items, make_vectors


def make_features(item_count, seed):
    rng = np.random.default_rng(seed)
    return [
        ntn.Features(
            item, rng.uniform([0, 0, 16, 0], [640, 480, 99, 6], (len(item), 4)), (640, 480)
        )
        for item in make_items(item_count, seed)
    ]


def train_model(recipe, training):
    model = ntn.index_factory(24, recipe)
    model.train(training)
    return model


def create_segment(model, items, first_id=0):
    ids = first_id + np.arange(len(items))
    return IndexSegment.from_codes(model, encode_for_storage(model, items), ids)


def reopen_segment(model, segment, path):
    return IndexSegment.open(model, ChecksummedFile(path, segment.write(path)))


@pytest.mark.parametrize("recipe", ["NTN60,ASMK64", "NTN60,HE64", "SQ8", "IVF4,LOPQ4"])
def test_scanner_matches_index_of_live_rows(recipe, tmp_path):
    data = make_items(60) if recipe.startswith("NTN") else make_vectors(300, 24) / 30
    model, items, queries = train_model(recipe, data), data[:20], data[20:23]
    live_mask = np.arange(20) % 3 > 0
    reference = model.empty_copy()
    reference.add(items)
    reference.remove_ids(np.flatnonzero(~live_mask))
    expected, expected_ids = reference.search(queries, reference.ntotal)
    expected = expected if model.larger_is_better else 1 - expected / 2

    def check_scores(segments, live_masks):
        word_counts = None
        if needs_word_counts(model):
            word_counts = sum(map(IndexSegment.count_words, segments, live_masks))
        scan = create_scanner(model, [encode_query(model, q) for q in queries], 20, word_counts)
        scores = np.full((len(queries), 20), np.nan)
        for segment, mask in zip(segments, live_masks, strict=True):
            scores[:, segment.ids] = list(scan(segment, mask))
        np.testing.assert_allclose(np.take_along_axis(scores, expected_ids, 1), expected, atol=1e-5)

    segments = [
        reopen_segment(model, create_segment(model, items[start:end], start), tmp_path / str(start))
        for start, end in ((0, 8), (8, 20))
    ]
    live_masks = np.split(live_mask, [8])
    check_scores(segments, live_masks)
    merged = IndexSegment.concatenate(list(zip(segments, live_masks, strict=True)), reference.ids)
    merged = reopen_segment(model, merged, tmp_path / "merged")
    check_scores([merged], [np.ones(reference.ntotal, bool)])


def test_vector_scanner_spends_depth_on_live_rows():
    model, vectors = ntn.index_factory(24, "Flat"), np.eye(24, dtype=np.float32)[[0, 0, 1]]
    scan = create_scanner(model, [vectors[0]], 1)
    (scores,) = scan(create_segment(model, vectors), np.array([False, False, True]))
    assert scores.tolist() == [-np.inf, -np.inf, 0]


@pytest.mark.parametrize("recipe", ["LSH", "LSH,RFlat"])
def test_vector_scanner_estimates_cosines_from_lsh(rng, recipe):
    vectors = rng.normal(size=(30, 1024)) + np.linspace(0, 3, 30)[:, None] * rng.normal(size=1024)
    vectors = np.float32(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
    model = ntn.index_factory(1024, recipe)
    scan = create_scanner(model, [vectors[-1]], 30)
    (scores,) = scan(create_segment(model, vectors), np.ones(30, bool))
    np.testing.assert_allclose(scores, vectors @ vectors[-1], atol=0.12)


def test_read_queries_returns_entries_of_selected_rows():
    items = make_features(20, seed=1)
    model, rows = train_model("NTN60,ASMK64", items), np.int32([1, 2, 5, 19])
    assert can_read_queries(model)
    for row, entries in zip(rows, create_segment(model, items).read_queries(rows), strict=True):
        for actual, expected in zip(entries, encode_query(model, items[row]), strict=True):
            np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("kernel", ["ASMK64", "HE64_noburstiness"])
def test_find_matches_returns_pairs_above_min_similarity(kernel):
    *items, query_item = make_features(9, seed=1)
    model, rows = train_model(f"NTN30,{kernel}", items), np.int32([2, 3, 7])
    query, expected = encode_query(model, query_item), []
    for row in rows:
        image = encode_query(model, items[row])
        cosines = 1 - np.bitwise_count(query.codes[:, None] ^ image.codes).sum(axis=2) / 32
        for i, j in np.argwhere((query.words[:, None] == image.words) & (cosines >= 0.25)):
            expected.append((row, query.geometry[i], image.geometry[j], cosines[i, j]))
    actual = zip(*create_segment(model, items).find_matches(query, rows, 0.25), strict=True)
    assert len(expected) > 10
    assert sorted(actual) == sorted(expected)


@pytest.mark.parametrize("recipe", ["NTN60,SMK64", "NTN60,ASMK128_top20", "NTN8,VLAD,PCA32,SQ8"])
def test_estimates_predict_segment_growth(recipe, tmp_path):
    items = [item[:60] for item in make_items(200)]
    word_count = estimate_word_count(ntn.index_factory(24, recipe), 60 * len(items))
    assert recipe.startswith(f"NTN{word_count},")
    model = train_model(recipe, items)
    small, large = (create_segment(model, items[:n]).write(tmp_path / str(n)) for n in (100, 200))
    expected = (large.size - small.size) / 100
    assert estimate_item_bytes(model, 60, word_count) == pytest.approx(expected, rel=0.02)
