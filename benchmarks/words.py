"""Dense SIFT, k-means and word assignment, against VLFeat and FAISS.

python -m benchmarks.words [sift] [kmeans] [phow] [oriented] [deep]
"""

from collections.abc import Callable, Sequence
from functools import partial

import faiss
import numpy as np

import ntnindex as ntn
from benchmarks.data import list_photos
from benchmarks.harness import Table, limit_threads, run_sections, time_alternately, time_call
from benchmarks.peers import faiss_indexes, vlfeat
from ntnindex.media.images import decode_image

IMAGE_COUNT = 50
SAMPLE_ROW_COUNT = 8192  # of the same images, for FAISS and the exact scan, which are slow
_APPROXIMATE_SEARCHES = ("walk", "probe")


def benchmark_sift() -> None:
    images = [decode_image(path) for path in list_photos()[:IMAGE_COUNT]]
    table = Table("Dense SIFT from gray pixels, µs per grid point", ["", "µs", "speedup"])
    phow, float_images = ntn.DenseSIFT.phow(), [image.gray / np.float32(255) for image in images]

    def count_grid_points(extractor: ntn.DenseSIFT) -> int:
        return sum(layout.size for image in images for layout in extractor(image).layouts)

    timings = time_alternately(
        {
            "VLFeat fast dsift, excluding smoothing": lambda: sum(
                len(vlfeat.extract_dsift(image, 4, size, 3 * (12 - size) // 2)[0])
                for image in float_images
                for size in phow.sizes
            ),
            "PHOW": partial(count_grid_points, phow),
            "oriented": partial(count_grid_points, ntn.DenseSIFT()),
        },
        round_count=2,
    )
    microseconds = {name: 1e6 * timing.seconds / timing.result for name, timing in timings.items()}
    baseline, *_ = microseconds.values()
    for name, value in microseconds.items():
        table.print_row(name, f"{value:.3f}", f"{baseline / value:.1f}×")


def benchmark_kmeans(word_count: int = 16384) -> None:
    rng, phow, paths = np.random.default_rng(0), ntn.DenseSIFT.phow(), list_photos()[100:300]
    rows = np.concatenate([rng.permutation(phow(path).descriptors)[:1400] for path in paths])
    float_rows, peer = np.float32(rows), faiss.Kmeans(128, word_count, min_points_per_centroid=1)
    title = f"k-means, K = {word_count:,}, {len(rows):,} rows, 2 threads"
    table = Table(title, ["", "s", "objective"])
    with limit_threads(2):
        timings = {
            "faiss.Kmeans": time_call(lambda: (peer.train(float_rows), peer.centroids)[1]),
            "Codebook.train": time_call(lambda: ntn.Codebook.train(rows, word_count).centroids),
        }
        for name, (seconds, centroids) in timings.items():
            objective = faiss.knn(float_rows, centroids, 1)[0].mean()
            table.print_row(name, f"{seconds:.1f}", f"{objective:.0f}")


def _compare_assignment(
    title: str,
    extractor: Callable[..., ntn.Features],
    word_counts: Sequence[int],
    target_agreement: float,
) -> None:
    items = [extractor(path) for path in list_photos()[:IMAGE_COUNT]]
    rows = np.concatenate([item.descriptors for item in items])
    sample_indices = np.random.default_rng(0).choice(len(rows), SAMPLE_ROW_COUNT, replace=False)
    float_sample = np.float32(rows[sample_indices])
    columns = ["K", "FAISS flat", "exact", "fastest FAISS", *_APPROXIMATE_SEARCHES]
    table = Table(f"{title}: µs per descriptor (agreement), and speedup over FAISS", columns)

    def assign_items(codebook: ntn.Codebook, search: str) -> np.ndarray:
        words = [codebook.assign(item, search, agreement=target_agreement) for item in items]
        return np.concatenate(words)[sample_indices]

    for word_count in word_counts:
        training_items = map(extractor, list_photos()[100:300])
        codebook = ntn.Codebook.train(training_items, word_count, iterations=6)
        exact_words = codebook.assign(float_sample, "exact")
        peers = faiss_indexes.build_tuned_indexes(
            np.array(codebook.centroids), float_sample, exact_words, target_agreement
        )
        on_sample = {name: partial(index.search, float_sample, 1) for name, index in peers.items()}
        on_sample["exact"] = partial(codebook.assign, rows[sample_indices], "exact")
        on_all_rows = {s: partial(assign_items, codebook, s) for s in _APPROXIMATE_SEARCHES}
        timings = time_alternately(on_sample | on_all_rows, round_count=2)
        microseconds = {
            name: 1e6 * timing.seconds / (SAMPLE_ROW_COUNT if name in on_sample else len(rows))
            for name, timing in timings.items()
        }
        fastest_peer = min(peers, key=microseconds.__getitem__)
        peer_agreement = np.mean(timings[fastest_peer].result[1][:, 0] == exact_words)
        cells = [
            f"{microseconds['Flat']:.2f}",
            f"{microseconds['exact']:.2f}, {microseconds['Flat'] / microseconds['exact']:.1f}×",
            f"{microseconds[fastest_peer]:.2f} ({peer_agreement:.1%}), {fastest_peer}",
        ]
        for search in _APPROXIMATE_SEARCHES:
            agreement = np.mean(timings[search].result == exact_words)
            speedup = microseconds[fastest_peer] / microseconds[search]
            cells.append(f"{microseconds[search]:.3f} ({agreement:.1%}), {speedup:.1f}×")
        table.print_row(f"{word_count:,}", *cells)


def benchmark_phow(*word_counts: int) -> None:
    word_counts = word_counts or (512, 4096, 8192, 16384, 32768, 65536)
    _compare_assignment("PHOW, step 4", ntn.DenseSIFT.phow(), word_counts, 0.98)


def benchmark_oriented(*word_counts: int) -> None:
    word_counts = word_counts or (4096, 16384, 65536)
    _compare_assignment("The default descriptor", ntn.DenseSIFT(), word_counts, 0.98)


def benchmark_deep() -> None:
    _compare_assignment("DINOv2-small patches, 384 floats", ntn.DINOv2(), [4096], 0.97)


if __name__ == "__main__":
    run_sections(
        benchmark_sift, benchmark_kmeans, benchmark_phow, benchmark_oriented, benchmark_deep
    )
