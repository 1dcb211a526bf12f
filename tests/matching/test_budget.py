import numpy as np

import ntnindex as ntn
from tests.indexes.synthetic import make_items


def get_stored_words(index):
    lists = index.faiss_index.invlists
    return [word for word in range(len(index.codebook)) if lists.list_size(word)]


def test_budget_keeps_most_frequent_words():
    codebook, (item,) = ntn.Codebook.train(make_items(20), 50), make_items(1)
    counts = np.bincount(codebook.assign(item, "exact"), minlength=50)
    index = ntn.MatchKernelIndex(codebook, ntn.ASMK(budget=9), search="exact")
    index.add([item])
    stored_words = get_stored_words(index)
    assert len(stored_words) == 9
    assert counts[stored_words].min() >= np.delete(counts, stored_words).max()


def test_distinct_budget_matches_formula(rng):
    features, training = (
        ntn.DenseSIFT()(rng.integers(256, size=(20, 26), dtype=np.uint8).repeat(6, 0).repeat(6, 1))
        for _ in range(2)
    )
    codebook = ntn.Codebook.train(training, 400)
    index = ntn.MatchKernelIndex(codebook, ntn.ASMK(budget=50, distinct=True), search="exact")
    index.add([features])
    distances, words, _ = codebook.nearest(features, search="exact")

    def compute_weight(word):
        mask = words[:, 0] == word
        return min(mask.sum(), 3) * distances[mask].mean() * features.frames[mask, 2].mean() ** 0.5

    assert get_stored_words(index) == sorted(sorted(np.unique(words), key=compute_weight)[-50:])


def test_budget_weights_descriptors_by_strength():
    centroids = np.eye(4, dtype=np.float32)
    features = ntn.Features(centroids[[0, 0, 0, 1, 2, 2]], strengths=np.float32([1, 1, 1, 9, 2, 2]))
    index = ntn.MatchKernelIndex(ntn.Codebook(centroids), ntn.ASMK(32, budget=2), search="exact")
    index.add([features])
    assert get_stored_words(index) == [1, 2]
