"""The coders and EM against their peers.

python -m benchmarks.coders [fisher] [vlad] [llc] [kernel] [em]
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cache, partial

import numpy as np
from sklearn.mixture import GaussianMixture

import ntnindex as ntn
from benchmarks.data import list_photos
from benchmarks.harness import Table, limit_threads, run_sections, time_alternately, time_call
from benchmarks.peers import blas, vlfeat_coding
from benchmarks.pooled import select_gamma
from ntnindex.features.pca import PCA
from ntnindex.pooling import LLC, VLAD, FisherVector, Histogram

PHOW = ntn.DenseSIFT.phow()
IMAGE_COUNT = 50
SLOW_PEER_IMAGE_COUNT = 10  # for VLFeat, and for BLAS at K = 4,096


@cache
def extract_training_items() -> list[ntn.Features]:
    return [PHOW(path) for path in list_photos()[100:150]]


@cache
def train_pca() -> PCA:
    return PCA.train(extract_training_items(), 64)


@cache
def train_codebook(word_count: int) -> ntn.Codebook:
    return ntn.Codebook.train(extract_training_items(), word_count)


def compare_coders(
    title: str,
    make_representation: Callable,
    peers: dict[str, tuple[Callable, int]],
    transform: Callable = lambda item: item,
) -> None:
    """Time all sides on each photo in turn. `peers` holds each one's function and image count."""
    representations = {search: make_representation(search) for search in ("auto", "exact")}
    seconds, auto_seconds, descriptor_counts = defaultdict(float), defaultdict(float), Counter()
    cosines = defaultdict(list)
    for image_index, path in enumerate(list_photos()[:IMAGE_COUNT]):
        item = transform(PHOW(path))
        float_rows = np.float32(item.descriptors)  # the conversion is not part of a peer's time
        functions = {name: partial(encode, item) for name, encode in representations.items()}
        for name, (encode, image_count) in peers.items():
            if image_index < image_count:
                functions[name] = partial(encode, float_rows)
        timings = time_alternately(functions, round_count=2)
        for name, timing in timings.items():
            seconds[name] += timing.seconds
            auto_seconds[name] += timings["auto"].seconds
            descriptor_counts[name] += len(item)
            cosines[name].append(timing.result @ timings["exact"].result)
    table = Table(title, ["", "photos", "µs per descriptor", "× auto", "mean cosine", "min cosine"])
    for name, values in cosines.items():
        table.print_row(
            name,
            len(values),
            f"{1e6 * seconds[name] / descriptor_counts[name]:.3f}",
            f"{seconds[name] / auto_seconds[name]:.1f}",
            f"{np.mean(values):.4f}",
            f"{min(values):.4f}",
        )


def benchmark_fisher() -> None:
    pca = train_pca()
    mixture = ntn.Mixture.train(map(pca, extract_training_items()), 256, iterations=30)
    peers = {
        "BLAS": (partial(blas.compute_fisher_vector, mixture=mixture), IMAGE_COUNT),
        "VLFeat": (
            partial(vlfeat_coding.compute_fisher_vector, mixture=mixture),
            SLOW_PEER_IMAGE_COUNT,
        ),
    }
    compare_coders("Fisher vector, K = 256, d = 64", partial(FisherVector, mixture), peers, pca)


def benchmark_vlad() -> None:
    codebook = train_codebook(128)
    centroids = codebook.centroids
    peers = {
        "BLAS": (partial(blas.compute_vlad, centroids=centroids), IMAGE_COUNT),
        "VLFeat": (partial(vlfeat_coding.compute_vlad, centroids=centroids), SLOW_PEER_IMAGE_COUNT),
    }
    compare_coders("VLAD, K = 128", partial(VLAD, codebook), peers)


def benchmark_llc() -> None:
    codebook = train_codebook(4096)
    peer = partial(blas.compute_llc, centroids=codebook.centroids)
    peers = {"BLAS": (peer, SLOW_PEER_IMAGE_COUNT)}
    compare_coders("LLC, K = 4,096, M = 5", partial(LLC, codebook), peers)


def benchmark_kernel() -> None:
    codebook = train_codebook(4096)
    gamma = select_gamma(codebook, PHOW)
    peer = partial(blas.compute_kernel_histogram, centroids=codebook.centroids, gamma=gamma)
    compare_coders(
        f"Kernel codebook, K = 4,096, γ = {gamma}",
        partial(Histogram, codebook, gamma=gamma),
        {"BLAS": (peer, SLOW_PEER_IMAGE_COUNT)},
    )


def benchmark_em(row_count: int = 50_000) -> None:
    """Both sides start from their own k-means and stop at the same tolerance."""
    rng, items, pca = np.random.default_rng(0), extract_training_items(), train_pca()
    split_index = 4 * len(items) // 5
    training_rows, held_out_rows = (
        pca(rng.permutation(np.concatenate([item.descriptors for item in split]))[:row_count])
        for split in (items[:split_index], items[split_index:])
    )
    peer = GaussianMixture(256, covariance_type="diag", random_state=0)
    own_seconds, mixture = time_call(lambda: ntn.Mixture.train(training_rows, 256))
    peer_seconds, _ = time_call(lambda: peer.fit(training_rows))
    columns = ["", "seconds", "mean log-likelihood", "on held-out photos"]
    table = Table(f"EM, {row_count:,} descriptors, K = 256, d = 64", columns)
    for name, seconds, score_rows in [
        ("ntnindex", own_seconds, mixture.log_likelihood),
        ("scikit-learn", peer_seconds, peer.score_samples),
    ]:
        scores = (score_rows(rows).mean() for rows in (training_rows, held_out_rows))
        table.print_row(name, f"{seconds:.2f}", *(f"{score:.2f}" for score in scores))


if __name__ == "__main__":
    with limit_threads(1):
        run_sections(
            benchmark_fisher, benchmark_vlad, benchmark_llc, benchmark_kernel, benchmark_em
        )
