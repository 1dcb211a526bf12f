"""The contract of every index. A test module subclasses `IndexContract` with a `case` fixture."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytest

import ntnindex as ntn
from ntnindex.errors import CorruptError, InputError, MismatchError, NotTrainedError


@dataclass
class IndexCase:
    """`training`, `items` and `queries` are lists of descriptor sets, or arrays of vectors."""

    recipe: str
    d: int
    training: object
    items: object
    queries: object

    @cached_property
    def model(self):
        index = ntn.index_factory(self.d, self.recipe)
        index.train(self.training)
        return index

    @property
    def has_plain_vectors(self):
        return isinstance(self.items, np.ndarray)

    def build_index(self, ids=None):
        """Return an index with `items[i]` under id i, for each of `ids` or for all."""
        ids = list(range(len(self.items)) if ids is None else ids)
        index = self.model.empty_copy()
        index.add_with_ids(self.select_items(ids), ids)
        return index

    def select_items(self, indices):
        return self.items[indices] if self.has_plain_vectors else [self.items[i] for i in indices]

    def as_batch(self, rows):
        return rows if self.has_plain_vectors else [rows]

    def search_all(self, index, **options):
        """Return {id: score} for each query."""
        results = zip(*index.search(self.queries, len(self.items), **options), strict=True)
        return [{i: score for score, i in zip(*pair, strict=True) if i >= 0} for pair in results]


def assert_same_scores(actual, expected):
    assert any(actual)
    for actual_scores, expected_scores in zip(actual, expected, strict=True):
        assert actual_scores == pytest.approx(expected_scores, rel=1e-5, abs=1e-6)


class IndexContract:
    def test_search_sorts_results_and_finds_added_items(self, case):
        index = case.build_index()
        scores, ids = index.search(case.select_items([0, 1, 2]), 3)
        assert (scores.dtype, ids.dtype, index.d) == (np.float32, np.int64, case.d)
        assert all(item_id in ids[item_id] for item_id in range(3))
        differences = np.diff(scores)
        assert ((differences <= 0) if index.larger_is_better else (differences >= 0)).all()

    def test_add_order_and_batching_preserve_scores(self, case, rng):
        index = case.model.empty_copy()
        for ids in np.array_split(rng.permutation(len(case.items)), 5):
            index.add_with_ids(case.select_items(ids), ids)
            index.search(case.queries, 1)  # fills the caches that the next add must invalidate
        assert_same_scores(case.search_all(index), case.search_all(case.build_index()))

    def test_remove_ids_equals_never_adding(self, case):
        index, remaining_ids = case.build_index(), range(1, len(case.items), 2)
        removed_ids = [*range(0, len(case.items), 2), 10**12]
        assert index.remove_ids(removed_ids) == len(removed_ids) - 1
        assert index.ntotal == len(remaining_ids)
        assert_same_scores(case.search_all(index), case.search_all(case.build_index(remaining_ids)))

    def test_merge_from_equals_single_build(self, case):
        target, source = case.model.empty_copy(), case.model.empty_copy()
        target.add(case.items[:4])
        source.add(case.items[4:])
        target.merge_from(source)
        assert source.ntotal == len(case.items) - 4
        assert_same_scores(case.search_all(target), case.search_all(case.build_index()))

    def test_write_index_round_trip_preserves_scores(self, case, tmp_path):
        path, index = tmp_path / "índex.ntn", case.build_index(range(5))
        ntn.write_index(index, path)
        loaded = ntn.read_index(path)
        ntn.write_index(loaded, path)
        assert case.search_all(loaded) == case.search_all(index)
        assert loaded.recipe == case.recipe
        loaded.merge_from(case.build_index(range(5, len(case.items))))
        assert_same_scores(case.search_all(loaded), case.search_all(case.build_index()))

    def test_write_index_is_readable_by_faiss_and_checksummed(self, case, tmp_path):
        path, index = tmp_path / "index", case.build_index()
        ntn.write_index(index, path)
        is_binary = "Binary" in type(index.faiss_index).__name__
        reader = "read_index_binary" if is_binary else "read_index"
        script = f"import faiss, sys; print(faiss.{reader}(sys.argv[1]).ntotal)"
        output = subprocess.check_output([sys.executable, "-c", script, path])
        assert int(output) == index.faiss_index.ntotal > 0
        content = bytearray(path.read_bytes())
        content[30] ^= 4
        path.write_bytes(content)
        with pytest.raises(CorruptError, match="index is damaged"):
            ntn.read_index(path)

    def test_search_pads_missing_results_with_minus_one(self, case):
        index = case.build_index(range(3))
        _, ids = index.search(case.items[:2], np.int64(7))
        assert ids.shape == (2, 7)
        assert (ids[:, 0] >= 0).all()
        assert (ids[:, 3:] == -1).all()
        assert index.search(case.items[:0], 4)[1].shape == (0, 4)
        index.reset()
        assert (index.search(case.queries, 2)[1] == -1).all()

    def test_add_keeps_row_of_item_without_descriptors(self, case):
        if case.has_plain_vectors:
            assert case.build_index([0, 7]).ids.tolist() == [0, 7]
            return
        index, empty_item = case.model.empty_copy(), np.empty((0, case.d))
        index.add([case.items[0], empty_item, case.items[2]])
        scores, ids = index.search([empty_item, case.items[2]], 1)
        assert (index.ntotal, ids[1, 0]) == (3, 2)
        assert np.isfinite(scores).all()

    def test_search_subset_filters_results(self, case):
        index, subset = case.build_index(), range(0, len(case.items), 3)
        expected = [{i: row[i] for i in row if i in subset} for row in case.search_all(index)]
        assert_same_scores(case.search_all(index, subset=subset), expected)

    def test_encode_result_works_for_search_and_add(self, case):
        index = case.model.empty_copy()
        codes = index.encode(case.items)
        index.add(codes)
        np.testing.assert_array_equal(index.search(codes, 2)[1], index.search(case.items, 2)[1])
        assert_same_scores(case.search_all(index), case.search_all(case.build_index()))

    def test_search_during_adds_sees_consistent_state(self, case):
        index = case.build_index(range(2))
        batches = np.array_split(np.arange(2, len(case.items)), 4)
        item_counts = (2, *(batch[-1] + 1 for batch in batches))
        states = [case.search_all(case.build_index(range(count))) for count in item_counts]
        with ThreadPoolExecutor(3) as pool:
            futures = []
            for batch in batches:
                futures += [pool.submit(case.search_all, index) for _ in range(4)]
                index.add_with_ids(case.select_items(batch), batch)
        for future in futures:
            ids = [row.keys() for row in future.result()]
            expected = next(state for state in states if [row.keys() for row in state] == ids)
            assert_same_scores(future.result(), expected)

    def test_untrained_index_can_be_saved_but_not_used(self, case, tmp_path):
        ntn.write_index(ntn.index_factory(case.d, case.recipe), tmp_path / "index")
        index = ntn.read_index(tmp_path / "index")
        assert not index.is_trained
        for call in (index.add, lambda items: index.search(items, 1)):
            with pytest.raises(NotTrainedError):
                call(case.items)

    def test_rejected_calls_leave_index_unchanged(self, case):
        index = case.build_index(range(4))
        expected, nan_rows = case.search_all(index), np.ones((3, case.d))
        nan_rows[2, 0] = np.nan
        other = ntn.index_factory(case.d, case.recipe)
        other.train(
            case.training * 2 if case.has_plain_vectors else [item * 2.0 for item in case.training]
        )
        for error, message, call in [
            (InputError, "NaN", lambda: index.add(case.as_batch(nan_rows))),
            (InputError, "dimension", lambda: index.add(case.as_batch(np.ones((2, case.d + 1))))),
            (InputError, "shape", lambda: index.add(np.ones((2, 3, case.d)))),
            (InputError, "id 3 is repeated", lambda: index.add_with_ids(case.items[:2], [9, 3])),
            (InputError, "id 9 is repeated", lambda: index.add_with_ids(case.items[:2], [9, 9])),
            (InputError, "2 items and 1 ids", lambda: index.add_with_ids(case.items[:2], [9])),
            (InputError, "ids must be from 0", lambda: index.add_with_ids(case.items[:1], [-1])),
            (InputError, "id 1 is repeated", lambda: index.merge_from(case.build_index([1, 5]))),
            (InputError, "k must be", lambda: index.search(case.queries, 0)),
            (InputError, "no option", lambda: index.search(case.queries, 1, speed=2)),
            (InputError, "no option", lambda: index.encode(case.queries, speed=2)),
            (InputError, "reset", lambda: index.train(case.training)),
            (MismatchError, "different model", lambda: index.merge_from(other)),
            (MismatchError, "different model", lambda: index.add(other.encode(case.items))),
        ]:
            with pytest.raises(error, match=message):
                call()
        assert index.ntotal == 4
        assert case.search_all(index) == expected
