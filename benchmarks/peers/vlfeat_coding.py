"""VLFeat's Fisher vector and VLAD, over float32 rows."""

from ctypes import c_int, c_size_t, c_void_p

import numpy as np

from benchmarks.peers.vlfeat import load_library

_TYPE_FLOAT, _DISTANCE_L2 = 1, 1
FISHER_IMPROVED = 3
VLAD_INTRA, VLAD_ROOT, VLAD_RAW = 1, 2, 4


def _as_pointer(array: np.ndarray) -> c_void_p:
    assert array.flags.c_contiguous and array.itemsize == 4
    return c_void_p(array.ctypes.data)


def compute_fisher_vector(rows: np.ndarray, mixture, flags: int = FISHER_IMPROVED) -> np.ndarray:
    word_count, dimension = mixture.means.shape
    vector = np.empty(2 * word_count * dimension, np.float32)
    load_library().vl_fisher_encode(
        *(_as_pointer(vector), c_int(_TYPE_FLOAT)),
        *(_as_pointer(mixture.means), c_size_t(dimension), c_size_t(word_count)),
        *(_as_pointer(mixture.variances), _as_pointer(mixture.weights)),
        *(_as_pointer(rows), c_size_t(len(rows)), flags),
    )
    return vector


def find_nearest_words(rows: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    library, words = load_library(), np.empty(len(rows), np.uint32)
    library.vl_kmeans_new.restype = c_void_p
    kmeans = c_void_p(library.vl_kmeans_new(_TYPE_FLOAT, _DISTANCE_L2))
    word_count, dimension = map(c_size_t, centroids.shape)
    library.vl_kmeans_set_centers(kmeans, _as_pointer(centroids), dimension, word_count)
    row_count = c_size_t(len(rows))
    library.vl_kmeans_quantize(kmeans, _as_pointer(words), None, _as_pointer(rows), row_count)
    library.vl_kmeans_delete(kmeans)
    return words


def compute_vlad(rows: np.ndarray, centroids: np.ndarray, flags: int = VLAD_ROOT) -> np.ndarray:
    word_count, dimension = centroids.shape
    assignments = np.zeros((len(rows), word_count), np.float32)
    assignments[np.arange(len(rows)), find_nearest_words(rows, centroids)] = 1
    vector = np.empty(word_count * dimension, np.float32)
    load_library().vl_vlad_encode(
        *(_as_pointer(vector), c_int(_TYPE_FLOAT)),
        *(_as_pointer(centroids), c_size_t(dimension), c_size_t(word_count)),
        *(_as_pointer(rows), c_size_t(len(rows)), _as_pointer(assignments), flags),
    )
    return vector
