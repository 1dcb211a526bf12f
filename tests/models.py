"""Synthetic inputs, reference formulas and small trained models for the coding tests."""

from functools import cache

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.special import softmax
from scipy.stats import norm

import ntnindex as ntn
from ntnindex.features.pca import PCA
from tests.conftest import SAMPLES


def make_smooth_grid(rng, *shape):
    """Return spatially correlated noise of unit variance. The last axis is the descriptor."""
    grid = gaussian_filter(rng.normal(size=shape), [1.5] * (len(shape) - 1) + [0], mode="constant")
    return np.float32(grid / np.sqrt(np.square(grid).mean()))


def make_random_mixture(rng, word_count, dim):
    weights, variances = rng.uniform(0.1, 1, word_count), rng.uniform(0.3, 2, (word_count, dim))
    return ntn.Mixture(weights, rng.normal(size=(word_count, dim)), variances)


def compute_log_joints(rows, mixture):
    means, sigmas = mixture.means.astype(float), np.sqrt(mixture.variances.astype(float))
    return np.log(mixture.weights) + norm.logpdf(rows[:, None], means, sigmas).sum(axis=2)


def compute_posteriors(rows, mixture):
    return softmax(compute_log_joints(rows, mixture), axis=1)


def to_dense_matrix(codes, word_count):
    matrix = np.zeros((len(codes.words), word_count))
    np.put_along_axis(matrix, codes.words, codes.weights, axis=1)
    return matrix


@cache
def extract_sample_features(name):
    return ntn.DenseSIFT.phow(sizes=(4, 8))(SAMPLES / name)


@cache
def train_sample_models():
    """Return a codebook, a PCA and a mixture, trained on scikit-image's sample images."""
    names = ["astronaut.png", "brick.png", "coffee.png", "camera.png", "coins.png", "rocket.jpg"]
    items = list(map(extract_sample_features, names))
    pca = PCA.train(items, 32)
    mixture = ntn.Mixture.train(map(pca, items), 128, iterations=5)
    return ntn.Codebook.train(items, 1024, iterations=4), pca, mixture
