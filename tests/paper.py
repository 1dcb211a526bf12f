"""Algorithms 1-4 of Inoue and Shinoda (TPAMI 2016), line by line, in float64.

Likelihoods are logarithms, ties go to the lowest index, and a path restarts at the first unvisited
row. Variables are the paper's symbols: descriptors x, means mu, weights w and codes c.
Each function returns the (n, K) codes and the number of distances or likelihoods computed.
"""

import numpy as np
from numpy.linalg import norm
from scipy.special import softmax


def iter_path(x, neighbors):
    """Yield each row of the greedy path, with its distance from the previous row (Eq. 3)."""
    unvisited, i = set(range(1, len(x))), 0
    yield 0, 0.0
    while unvisited:
        candidates = sorted(unvisited & set(neighbors[i])) or [min(unvisited)]
        i, step = min(((j, norm(x[j] - x[i])) for j in candidates), key=lambda pair: pair[1])
        unvisited.remove(i)
        yield i, step


def run_ntn_vq(x, neighbors, mu, delta, direct=False):
    c, (_, *path_steps) = np.zeros((len(x), len(mu))), iter_path(x, neighbors)
    lower = norm(x[0] - mu, axis=1)
    measured, measured_at = lower.copy(), np.zeros(len(mu), int)
    best_word, distance_count = lower.argmin(), len(mu)
    c[0, best_word] = 1
    for i, step in path_steps:
        if direct:
            lower = measured - delta * norm(x[i] - x[measured_at], axis=1)
            distance_count += len(set(measured_at))
        else:
            lower -= delta * step
        first = best_word
        for k in [first, *(k for k in range(len(mu)) if k != first)]:
            if k == first or lower[best_word] >= lower[k]:
                lower[k] = measured[k] = norm(x[i] - mu[k])
                measured_at[k], distance_count = i, distance_count + 1
                if (lower[k], k) < (lower[best_word], best_word):
                    best_word = k
        c[i, best_word] = 1
    return c, distance_count


def _encode_soft(x, neighbors, word_count, log_p, rate):
    """Run Algorithm 2 or 4. The log of the upper bound grows by rate(x, k) per unit distance."""
    c, (_, *path_steps) = np.zeros((len(x), word_count)), iter_path(x, neighbors)
    p = np.array([log_p(x[0], k) for k in range(word_count)])
    upper, rates = p.copy(), [rate(x[0], k) for k in range(word_count)]
    c[0], best_word, distance_count = softmax(p), p.argmax(), word_count
    for i, step in path_steps:
        p[best_word] = upper[best_word] = log_p(x[i], best_word)
        rates[best_word], distance_count = rate(x[i], best_word), distance_count + 1
        for k in range(word_count):
            if k != best_word:
                upper[k] += rates[k] * step
                if p[best_word] <= upper[k]:
                    p[k] = upper[k] = log_p(x[i], k)
                    rates[k], distance_count = rate(x[i], k), distance_count + 1
        c[i], best_word = softmax(p), p.argmax()
    return c, distance_count


def run_ntn_gmm(x, neighbors, w, mu, variances, delta):
    sigma = np.sqrt(variances)
    return _encode_soft(
        *(x, neighbors, len(w)),
        lambda x, k: np.log(w[k] / sigma[k].prod()) - norm((x - mu[k]) / sigma[k]) ** 2 / 2,
        lambda x, k: delta / sigma[k].min() * norm((x - mu[k]) / sigma[k]),
    )


def run_ntn_kcb(x, neighbors, mu, gamma, delta):
    return _encode_soft(
        *(x, neighbors, len(mu)),
        lambda x, k: -gamma / 2 * norm(x - mu[k]) ** 2,
        lambda x, k: delta * gamma * norm(x - mu[k]),
    )


def compute_llc_code(x, mu, distances, m):
    """Solve Eq. 21 over the m words of smallest `distances`, with the ridge of Wang et al."""
    words, c = np.argsort(distances, kind="stable")[:m], np.zeros(len(mu))
    gram = (mu[words] - x) @ (mu[words] - x).T
    c[words] = np.linalg.solve(gram + 1e-4 * np.trace(gram) * np.eye(m), np.ones(m))
    return c / c.sum()


def run_ntn_llc(x, neighbors, mu, m, delta):
    c, (_, *path_steps) = np.zeros((len(x), len(mu))), iter_path(x, neighbors)
    lower = norm(x[0] - mu, axis=1)
    upper, distance_count = lower.copy(), len(mu)
    c[0] = compute_llc_code(x[0], mu, upper, m)
    best_word = c[0].argmax()
    for i, step in path_steps:
        lower[best_word] = upper[best_word] = norm(x[i] - mu[best_word])
        distance_count += 1
        for k in range(len(mu)):
            if k != best_word:
                lower[k] -= delta * step
                upper[k] += delta * step
                if lower[best_word] >= lower[k]:
                    lower[k] = upper[k] = norm(x[i] - mu[k])
                    distance_count += 1
        c[i] = compute_llc_code(x[i], mu, upper, m)
        best_word = c[i].argmax()
    return c, distance_count
