"""Descriptors, codebooks, coders and pooling."""

from functools import partial

import faiss
import numpy as np
from sklearn.decomposition import PCA
from sklearn.mixture import GaussianMixture

import ntnindex as ntn
from benchmarks.data import list_photos
from benchmarks.peers import blas, vlfeat, vlfeat_coding
from benchmarks.peers.faiss_indexes import build_flat_index, build_tuned_indexes
from benchmarks.peers.opencv import extract_rootsift
from benchmarks.survey.comparison import ComparisonTable
from benchmarks.survey.inputs import (
    EXTRACTORS,
    concatenate_as_float32,
    create_phone_photos,
    extract_items,
    train_codebook,
)
from ntnindex.media.images import decode_image


def benchmark_parts() -> None:
    table = ComparisonTable("Components")
    _compare_extraction(table)
    _compare_assignment(table)
    _compare_small_batches(table)
    _compare_training(table)
    _compare_pooling(table)


def _compare_extraction(table: ComparisonTable) -> None:
    for label, paths in {"640 px": list_photos()[600:606], "12 MP": create_phone_photos()}.items():
        table.compare(
            f"`DenseSIFT()`, a JPEG of {label}",
            lambda paths=paths: list(map(ntn.DenseSIFT(), paths)),
            {"OpenCV SIFT": lambda paths=paths: list(map(extract_rootsift, paths))},
            item_count=len(paths),
        )
    image, phow = decode_image(list_photos()[600]), ntn.DenseSIFT.phow()
    gray = image.gray / np.float32(255)

    def extract_with_vlfeat() -> list:
        return [vlfeat.extract_dsift(gray, 4, size, 3 * (12 - size) // 2) for size in phow.sizes]

    peers = {"VLFeat": extract_with_vlfeat}
    table.compare("`DenseSIFT.phow()`, 640 px", partial(phow, image), peers)


def _compare_assign_call(
    table: ComparisonTable,
    label: str,
    codebook: ntn.Codebook,
    items: list,
    peer_indexes: dict[str, faiss.Index] | None = None,
) -> None:
    """Accuracy is the agreement with the exact words. `peer_indexes` defaults to Flat."""
    rows = concatenate_as_float32(items)
    exact_words = faiss.knn(rows, codebook.centroids, 1)[1].ravel()
    peer_indexes = peer_indexes or {"Flat": build_flat_index(codebook.centroids)}
    table.compare(
        f"`assign`, K = {len(codebook):,}, {label}",
        lambda: [codebook.assign(item) for item in items],
        {
            f"FAISS {name.split()[0]}": lambda index=index: [index.search(rows, 1)[1]]
            for name, index in peer_indexes.items()
        },
        lambda words: f"{np.mean(np.concatenate(words, axis=None) == exact_words):.1%}",
        item_count=len(items),
    )


def _compare_assignment(table: ComparisonTable) -> None:
    """The peer is the fastest FAISS index that reaches the target agreement of `auto`."""
    for descriptor_type in EXTRACTORS:
        items = extract_items(descriptor_type).held_out[: 2 if "dense" in descriptor_type else 8]
        _compare_assign_call(table, descriptor_type, train_codebook(descriptor_type, 256), items)
        codebook = train_codebook(descriptor_type, 4096)
        sample = concatenate_as_float32(items)[::8].copy()
        exact_words = codebook.assign(sample, "exact")
        peer_indexes = build_tuned_indexes(codebook.centroids, sample, exact_words, 0.97)
        _compare_assign_call(table, descriptor_type, codebook, items, peer_indexes)
    for dimension in (128, 1024):
        centroids, rows = np.random.default_rng(0).standard_normal((2, 4096, dimension), np.float32)
        label = f"{dimension:,} floats of noise"
        _compare_assign_call(table, label, ntn.Codebook(centroids), [rows])


def _compare_small_batches(table: ComparisonTable) -> None:
    for word_count, batch_size in ((256, 1), (256, 16), (4096, 1), (4096, 16)):
        codebook = train_codebook("keypoint floats", word_count)
        rows = extract_items("keypoint floats").held_out[0][:batch_size]
        table.compare(
            f"`assign`, K = {word_count:,}, a batch of {batch_size}",
            partial(codebook.assign, rows),
            {"FAISS Flat": partial(build_flat_index(codebook.centroids).search, rows, 1)},
        )


def _compare_kmeans(
    table: ComparisonTable, descriptor_type: str, row_count: int, word_count: int
) -> None:
    """Accuracy is the mean squared distance to the nearest centroid."""
    rows = concatenate_as_float32(extract_items(descriptor_type).training)
    rows = np.random.default_rng(0).permutation(rows)[:row_count]
    peer = faiss.Kmeans(rows.shape[1], word_count, min_points_per_centroid=1)
    table.compare(
        f"`Codebook.train`, K = {word_count:,}, {len(rows):,} of {descriptor_type}",
        lambda: ntn.Codebook.train(rows, word_count).centroids,
        {"`faiss.Kmeans`": lambda: (peer.train(rows), peer.centroids)[1]},
        lambda centroids: f"{faiss.knn(rows, centroids, 1)[0].mean():.4g}",
        round_count=2 if row_count < 10_000 else 1,
    )


def _compare_training(table: ComparisonTable) -> None:
    for descriptor_type, row_count, word_count in [
        ("keypoint floats", 2000, 16),
        ("keypoint floats", 60_000, 1024),
        ("dense SIFT without its grid", 60_000, 256),
        ("384 floats", 40_000, 512),
        ("1,024 floats", 20_000, 256),
    ]:
        _compare_kmeans(table, descriptor_type, row_count, word_count)
    rows = concatenate_as_float32(extract_items("keypoint floats").training)[:20_000]
    peer_mixture = GaussianMixture(64, covariance_type="diag")
    table.compare(
        "`Mixture.train`, K = 64, 20,000 keypoint floats",
        lambda: ntn.Mixture.train(rows, 64).log_likelihood,
        {"scikit-learn": lambda: peer_mixture.fit(rows).score_samples},
        lambda score_rows: f"{score_rows(rows).mean():.1f}",
        round_count=1,
    )

    def reduce_with_faiss() -> np.ndarray:
        (matrix := faiss.PCAMatrix(128, 64)).train(rows)
        return matrix.apply(rows)

    table.compare(
        "`PCA` to 64, trained and applied",
        lambda: ntn.PCA.train(rows, 64)(rows),
        {"scikit-learn": lambda: PCA(64).fit_transform(rows), "FAISS": reduce_with_faiss},
        lambda reduced: f"{reduced.var(axis=0).sum() / rows.var(axis=0).sum():.1%}",
    )


def _compare_pooling(table: ComparisonTable) -> None:
    """Accuracy is the cosine with the exact vector."""
    for descriptor_type in ("dense SIFT", "keypoint floats", "384 floats"):
        training_items, (full_item, *_) = extract_items(descriptor_type)
        small_codebook, large_codebook = (train_codebook(descriptor_type, k) for k in (256, 4096))
        mixture = ntn.Mixture.train(training_items, 64, iterations=5)
        gamma = 50 / float(large_codebook.nearest(full_item).distances.mean())
        methods = {  # ntnindex's function, its model, and the peers' functions
            "`vlad`, K = 256": (
                ntn.vlad,
                small_codebook,
                {"BLAS": blas.compute_vlad, "VLFeat": vlfeat_coding.compute_vlad},
            ),
            "`fisher_vector`, K = 64": (
                ntn.fisher_vector,
                mixture,
                {"BLAS": blas.compute_fisher_vector, "VLFeat": vlfeat_coding.compute_fisher_vector},
            ),
            "`LLC`, K = 4,096": (
                lambda item, codebook, *search: ntn.LLC(codebook, *search)(item),
                large_codebook,
                {"BLAS": blas.compute_llc},
            ),
            "`Histogram` with a kernel, K = 4,096": (
                lambda x, model, *search, gamma=gamma: ntn.Histogram(model, *search, gamma=gamma)(
                    x
                ),
                large_codebook,
                {"BLAS": partial(blas.compute_kernel_histogram, gamma=gamma)},
            ),
        }
        items = {descriptor_type: full_item}
        if descriptor_type == "keypoint floats":
            items["a batch of 16"] = full_item[:16]
        for method, (pool_item, model, peers) in methods.items():
            peer_model = getattr(model, "centroids", model)
            for label, item in items.items():
                rows, exact_vector = concatenate_as_float32([item]), pool_item(item, model, "exact")
                table.compare(
                    f"{method}, {label}",
                    partial(pool_item, item, model),
                    {name: partial(peer, rows, peer_model) for name, peer in peers.items()},
                    lambda vector, exact_vector=exact_vector: f"{vector @ exact_vector:.3f}",
                    round_count=2,
                )
