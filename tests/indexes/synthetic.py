"""Seeded synthetic descriptors and vectors for the tests of the index layers."""

import numpy as np

import ntnindex as ntn


def make_items(item_count, seed=0):
    """Return (n, 24) descriptor sets, all drawn around the same 300 cluster centers."""
    rng = np.random.default_rng(seed)
    centers = np.random.default_rng(9).normal(size=(300, 24))
    return [
        centers[rng.integers(300, size=row_count)] + rng.normal(0, 0.3, (row_count, 24))
        for row_count in rng.integers(60, 120, item_count)
    ]


def make_vectors(row_count, d, seed=0, cluster_count=4):
    """Return vectors in clusters with different principal axes, which is what LOPQ exploits."""
    model_rng, rng = np.random.default_rng(9), np.random.default_rng(seed)
    centers = model_rng.normal(0, 6, (cluster_count, d))
    bases = model_rng.normal(size=(cluster_count, d, d)) * 0.75 ** np.arange(d)[:, None]
    clusters = rng.integers(cluster_count, size=row_count)
    offsets = np.einsum("ni,nij->nj", rng.normal(size=(row_count, d)), bases[clusters])
    return (centers[clusters] + offsets).astype(np.float32)


def build_index(recipe, training_vectors, vectors=None):
    """Train an index, and add `vectors`, or else the training vectors."""
    index = ntn.index_factory(training_vectors.shape[1], recipe)
    index.train(training_vectors)
    index.add(training_vectors if vectors is None else vectors)
    return index
