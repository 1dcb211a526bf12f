"""Standard FAISS indexes for nearest-word search."""

import faiss
import numpy as np

_PARAMETER_VALUES = (2, 3, 4, 6, 8, 10, 12, 16, 20, 24, 32, 40, 48, 64, 80, 96, 128)


def _make_search_grid(word_count: int, dimension: int) -> dict[str, list[str]]:
    """Return each recipe's search parameters, from fastest to most accurate."""
    list_count, fast_scan = int(word_count**0.5), f"PQ{dimension // 2}x4fs,RFlat"
    grid = {
        "HNSW32": [f"efSearch={n}" for n in _PARAMETER_VALUES],
        f"IVF{2 * list_count},Flat": [f"nprobe={n}" for n in _PARAMETER_VALUES],
        f"IVF{list_count},{fast_scan}": [f"nprobe={n},k_factor_rf=12" for n in _PARAMETER_VALUES],
    }
    if word_count <= 32768:
        grid[fast_scan] = [f"k_factor_rf={n}" for n in _PARAMETER_VALUES]
    return grid


def build_flat_index(centroids: np.ndarray) -> faiss.Index:
    index = faiss.IndexFlatL2(centroids.shape[1])
    index.add(centroids)
    return index


def build_tuned_indexes(
    centroids: np.ndarray, rows: np.ndarray, exact_words: np.ndarray, min_agreement: float
) -> dict[str, faiss.Index]:
    """Return Flat, and each other recipe at its fastest parameters that reach `min_agreement`."""
    indexes = {"Flat": build_flat_index(centroids)}
    for recipe, parameter_sets in _make_search_grid(*centroids.shape).items():
        index = faiss.index_factory(centroids.shape[1], recipe)
        for subindex in (index, faiss.downcast_index(getattr(index, "base_index", index))):
            for trainable in (subindex, getattr(subindex, "pq", None)):
                if hasattr(trainable, "cp"):
                    trainable.cp.min_points_per_centroid = 1
        index.train(centroids)
        index.add(centroids)
        for parameters in parameter_sets:
            faiss.ParameterSpace().set_index_parameters(index, parameters)
            if np.mean(index.search(rows, 1)[1][:, 0] == exact_words) >= min_agreement:
                indexes[f"{recipe} {parameters}"] = index
                break
    return indexes
