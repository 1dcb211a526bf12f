"""The coders as blocked float32 matrix products. Blocks are sized to fit the CPU cache."""

from collections.abc import Iterator

import faiss
import numpy as np
from scipy import sparse

_SCORES_PER_BLOCK = 1 << 17
_MIN_EXPONENT = np.float32(-30)  # keeps exp from returning denormals, which are slow


def _iter_blocks(rows: np.ndarray, word_count: int) -> Iterator[np.ndarray]:
    block_size = max(_SCORES_PER_BLOCK // word_count, 256)
    return (rows[start : start + block_size] for start in range(0, len(rows), block_size))


def _normalize_vector(vector: np.ndarray, signed_sqrt: bool = True) -> np.ndarray:
    vector = np.sign(vector) * np.sqrt(np.abs(vector)) if signed_sqrt else vector
    return vector.ravel() / np.linalg.norm(vector)


def _exponentiate_in_place(scores: np.ndarray) -> np.ndarray:
    """Replace `scores` by exp(scores - row maximum), and return the inverse of each row's sum."""
    scores -= scores.max(axis=1, keepdims=True)
    np.exp(np.maximum(scores, _MIN_EXPONENT, out=scores), out=scores)
    return 1 / (scores @ np.ones(scores.shape[1], np.float32))


def compute_fisher_vector(rows: np.ndarray, mixture) -> np.ndarray:
    weights, means, variances = mixture.weights[:, None], mixture.means, mixture.variances
    constants = np.log(weights) - (np.log(variances) + means**2 / variances).sum(1)[:, None] / 2
    coefficients = np.hstack([means / variances, -0.5 / variances, constants])
    moments = np.zeros(coefficients.shape)
    for block in _iter_blocks(rows, len(means)):
        powers = np.hstack([block, block * block, np.ones((len(block), 1), np.float32)])
        scores = powers @ coefficients.T
        powers *= _exponentiate_in_place(scores)[:, None]
        moments += scores.T @ powers
    first_order, second_order, counts = np.split(moments, [mixture.d, 2 * mixture.d], axis=1)
    mean_gradients = (first_order - counts * means) / np.sqrt(variances * weights)
    squared_residuals = second_order - 2 * means * first_order + counts * means**2
    variance_gradients = (squared_residuals / variances - counts) / np.sqrt(2 * weights)
    return _normalize_vector(np.concatenate([mean_gradients, variance_gradients]))


def compute_vlad(rows: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    word_count, half_squared_norms = len(centroids), np.square(centroids).sum(axis=1) / 2
    block_words = []
    for block in _iter_blocks(rows, word_count):
        scores = block @ centroids.T
        scores -= half_squared_norms
        block_words.append(scores.argmax(axis=1))
    words = np.concatenate(block_words)
    assignments = sparse.csc_array(
        (np.ones(len(rows), np.float32), words, np.arange(len(rows) + 1)), (word_count, len(rows))
    )
    counts = np.bincount(words, minlength=word_count)
    return _normalize_vector(assignments @ rows - counts[:, None] * centroids)


def compute_llc(rows: np.ndarray, centroids: np.ndarray, top_k: int = 5) -> np.ndarray:
    """FAISS's blocked product and heaps find the words faster than NumPy's partition."""
    vector, words = np.zeros(len(centroids), np.float32), faiss.knn(rows, centroids, top_k)[1]
    for start in range(0, len(rows), 256):
        block_words = words[start : start + 256]
        residuals = centroids[block_words] - rows[start : start + 256, None]
        gram = residuals @ residuals.swapaxes(1, 2)
        gram += np.einsum("nii->n", gram)[:, None, None] * np.eye(top_k, dtype=np.float32) * 1e-4
        weights = np.linalg.solve(gram, np.ones((top_k, 1), np.float32))[..., 0]
        weights /= weights.sum(axis=1, keepdims=True)
        np.maximum.at(vector, block_words.ravel(), weights.ravel())
    return _normalize_vector(vector, signed_sqrt=False)


def compute_kernel_histogram(rows: np.ndarray, centroids: np.ndarray, gamma: float) -> np.ndarray:
    half_squared_norms = np.square(centroids).sum(axis=1) / 2
    coefficients = np.float32(gamma) * np.column_stack([centroids, -half_squared_norms])
    vector = np.zeros(len(centroids))
    for block in _iter_blocks(rows, len(centroids)):
        scores = np.column_stack([block, np.ones(len(block), np.float32)]) @ coefficients.T
        vector += _exponentiate_in_place(scores) @ scores
    return _normalize_vector(vector)
