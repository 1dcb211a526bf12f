"""The paper's Tables 2 to 7."""

from collections.abc import Sequence
from functools import partial
from itertools import islice, starmap

import av
import cv2
import faiss
import numpy as np
from PIL import Image

import ntnindex as ntn
from benchmarks.data import DATA_DIRECTORY, list_photos
from benchmarks.harness import Table, time_call
from benchmarks.paper.experiment import (
    TEST_SET,
    WORD_COUNT,
    extract_test_items,
    make_extractor,
    measure_encoding,
    train_codebook,
    train_mixture,
)
from benchmarks.pooled import load_downscaled_images, select_gamma
from ntnindex._native.coding import find_greedy_path
from ntnindex.codebooks.neighbors import build_neighbor_table
from ntnindex.coding.clips import Clip, stack_frames
from ntnindex.coding.coders import Codes, VQCoder
from ntnindex.pooling import LLC, FisherVector, GMMSupervector, Histogram, SuperVector

# An item, with its neighbor count or an explicit neighbor table.
Neighborhood = tuple[ntn.Features, int | np.ndarray]


class FaissCoder(VQCoder):
    """VQ through one of FAISS's approximate indexes, in place of the paper's trees."""

    def __init__(self, recipe: str, search_parameters: str) -> None:
        super().__init__(train_codebook())
        self._index = faiss.index_factory(train_codebook().d, recipe)
        self._list_count = getattr(self._index, "nlist", 0)
        if self._list_count:
            self._index.cp.min_points_per_centroid = 1
        self._index.train(self.centers)
        self._index.add(self.centers)
        faiss.ParameterSpace().set_index_parameters(self._index, search_parameters)

    def _code(self, item, accumulator, hints):
        stats = faiss.cvar.indexIVF_stats if self._list_count else faiss.cvar.hnsw_stats
        stats.reset()
        words = np.int32(self._index.search(np.float32(item.descriptors), 1)[1])
        accumulator.add(item.descriptors, words)
        return Codes(words, np.ones(words.shape), stats.ndis + self._list_count * len(item))


def make_faiss_supervector(recipe: str, search_parameters: str) -> SuperVector:
    representation = SuperVector(train_codebook())
    representation.coder = FaissCoder(recipe, search_parameters)
    return representation


def benchmark_table2() -> None:
    codebook, make_fisher = train_codebook(), partial(FisherVector, train_mixture())
    gamma = select_gamma(codebook, make_extractor())
    configurations = [
        ("VQ", "SV", partial(SuperVector, codebook), 0.2),
        ("GMM", "FV", make_fisher, 0.09),
        ("VQ", "Hist", partial(Histogram, codebook), 0.2),
        ("LLC", "LLC", partial(LLC, codebook), 0.5),
        ("KCB", "Hist", partial(Histogram, codebook, gamma=gamma), 0.2),
    ]
    extra_methods = {
        "SV": {
            "FAISS HNSW": make_faiss_supervector("HNSW16", "efSearch=6"),
            "FAISS IVF": make_faiss_supervector("IVF32,Flat", "nprobe=3"),
        },
        "FV": {"NTN-LM-GMM, δ = 0.09": make_fisher("bounds", delta=0.09, log_max=True)},
    }
    descriptor_count = np.mean([len(item) for item in extract_test_items()])
    columns = ["Method", "Vector", "E", "µs", "Time saved", "mAP", "Cosine"]
    table = Table(f"Table 2: {descriptor_count:,.0f} descriptors per image, γ = {gamma}", columns)
    for coder, vector_type, make_representation, delta in configurations:
        methods = {
            coder: make_representation("exact"),
            f"NTN-{coder}, δ = {delta}": make_representation("bounds", delta=delta),
            **extra_methods.get(vector_type, {}),
            **{f"{coder}, {search}": make_representation(search) for search in ("walk", "auto")},
        }
        results = {name: measure_encoding(method) for name, method in methods.items()}
        for name, result in results.items():
            table.print_row(
                name,
                vector_type,
                f"{result.evaluated_word_count:.0f}",
                f"{result.microseconds:.3f}",
                result.format_time_saved(results[coder]),
                f"{result.mean_ap:.1f}",
                f"{result.compute_cosine(results[coder]):.3f}",
            )


def format_mean_step(neighborhoods: Sequence[Neighborhood]) -> str:
    """Format the mean distance between consecutive descriptors of the greedy paths."""
    step_lengths = [
        find_greedy_path(item.descriptors, build_neighbor_table(item, neighbors))[1]
        for item, neighbors in neighborhoods
    ]
    return f"{np.concatenate(step_lengths).mean():.1f}"


def benchmark_table3() -> None:
    """All-pairs paths cost n² distances, so they are compared on a patch of each image."""
    items, codebook = extract_test_items()[::4], train_codebook()
    patches = [ntn.Features.from_grid(item.grids[2][25:65, 40:80]) for item in items]
    all_pairs_table = np.tile(np.arange(1600, dtype=np.int32), (1600, 1))
    uniform = np.random.default_rng(0).random((99_999, 4))
    cases: dict[str, list[Neighborhood]] = {
        **{str(count): [(item, count) for item in items] for count in (1, 2, 4, 8, 12)},
        "4 at random": [(item, np.int32(uniform[: len(item)] * len(item))) for item in items],
        "4, 40×40 patch": [(patch, 4) for patch in patches],
        "all, 40×40 patch": [(patch, all_pairs_table) for patch in patches],
    }

    def count_distances(item: ntn.Features, neighbors: int | np.ndarray) -> int:
        return codebook.nearest(item, 1, "bounds", neighbours=neighbors).evaluated

    table = Table("Table 3: NTN-VQ, δ = 0.2", ["Neighbors", "Mean step", "E", "µs"])
    for label, neighborhoods in cases.items():
        seconds, distance_count = time_call(partial(sum, starmap(count_distances, neighborhoods)))
        descriptor_count = sum(len(item) for item, _ in neighborhoods)
        table.print_row(
            label,
            format_mean_step(neighborhoods),
            f"{distance_count / descriptor_count:.0f}",
            f"{1e6 * seconds / descriptor_count:.3f}",
        )


def benchmark_table4() -> None:
    columns = ["Stride", "Descriptors", "GMM mAP", "GMM µs", "NTN-LM-GMM µs", "Time saved"]
    table = Table("Table 4: Fisher vectors", [*columns, "auto µs"])
    make_fisher = partial(FisherVector, train_mixture())
    for step in (7, 6, 5, 4, 3):
        items = list(map(make_extractor(step), load_downscaled_images(TEST_SET.paths)))
        exact, bounds, auto = (
            measure_encoding(method, items)
            for method in (make_fisher("exact"), make_fisher("bounds", log_max=True), make_fisher())
        )
        table.print_row(
            step,
            f"{exact.descriptor_count:,.0f}",
            f"{exact.mean_ap:.1f}",
            f"{exact.microseconds:.3f}",
            f"{bounds.microseconds:.3f}",
            bounds.format_time_saved(exact),
            f"{auto.microseconds:.3f}",
        )


def benchmark_video(frame_count: int = 48) -> None:
    """Reproduce Tables 5 and 6 on the first `frame_count` frames of each clip."""
    shots, extractor = [], make_extractor()
    for path in sorted((DATA_DIRECTORY / "video").iterdir()):
        with av.open(str(path)) as container:
            frames = islice(container.decode(video=0), frame_count)
            shots.append([extractor(frame.to_image()) for frame in frames])
    windows = [
        stack_frames(window)
        for shot in shots
        for window in Clip(shot).iter_windows(32, across_frames=True)
    ]
    make_supervector, clips = partial(GMMSupervector, train_mixture()), list(map(Clip, shots))
    make_log_max = partial(make_supervector, "bounds", log_max=True)
    methods = [
        ("GMM", make_supervector("exact"), None),
        ("NTN-GMM", make_supervector("bounds"), 4),
        *(("NTN-LM-GMM", make_log_max(neighbours=count), count) for count in (4, 6, 26)),
        ("GMM, auto", make_supervector(), None),
    ]
    columns = ["Method", "Neighbors", "Mean step", "E", "µs", "Time saved", "Cosine"]
    table, exact = Table("Tables 5 and 6: GMM supervectors of video", columns), None
    for name, method, neighbor_count in methods:
        result = measure_encoding(method, clips)
        exact = exact or result
        table.print_row(
            name,
            neighbor_count or "",
            format_mean_step([(w, neighbor_count) for w in windows]) if neighbor_count else "",
            f"{result.evaluated_word_count:.0f}",
            f"{result.microseconds:.3f}",
            result.format_time_saved(exact),
            f"{result.compute_cosine(exact):.3f}",
        )


def extract_keypoint_descriptors(image: Image.Image, upright: bool) -> np.ndarray:
    """Return uint8 RootSIFT at OpenCV's difference-of-Gaussian keypoints."""
    sift, gray = cv2.SIFT_create(contrastThreshold=0.01), np.asarray(image)
    keypoints = sift.detect(gray)
    if upright:
        keypoints = list({(point.pt, point.size): point for point in keypoints}.values())
        for point in keypoints:
            point.angle = 0
    rows = sift.compute(gray, keypoints)[1] if keypoints else np.empty((0, 128))
    rootsift = np.sqrt(rows / rows.sum(axis=1, keepdims=True).clip(1))
    return np.uint8(np.rint(255 * rootsift).clip(0, 127))


def benchmark_table7() -> None:
    results = {
        "Dense": measure_encoding(SuperVector(train_codebook(), "exact")),
        "Dense, NTN-VQ": measure_encoding(SuperVector(train_codebook(), "bounds")),
    }
    for name, upright in (("Keypoints, upright", True), ("Keypoints, oriented", False)):
        extractor = partial(extract_keypoint_descriptors, upright=upright)
        training_items, test_items = (
            list(map(extractor, load_downscaled_images(paths)))
            for paths in (list_photos()[100:150], TEST_SET.paths)
        )
        codebook = ntn.Codebook.train(training_items, WORD_COUNT)
        results[name] = measure_encoding(SuperVector(codebook, "exact"), test_items)
    table = Table("Table 7: super-vectors", ["Sampling", "Descriptors", "ms per image", "mAP"])
    for name, result in results.items():
        milliseconds = result.microseconds * result.descriptor_count / 1000
        table.print_row(
            name, f"{result.descriptor_count:,.0f}", f"{milliseconds:.1f}", f"{result.mean_ap:.1f}"
        )
