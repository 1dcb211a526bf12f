"""The paper's experimental setup: 2×2 SIFT every 4 pixels at 5 scales, and 512 words."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

import ntnindex as ntn
from benchmarks.data import list_photos
from benchmarks.harness import time_call
from benchmarks.pooled import ObjectSubset, load_downscaled_images
from ntnindex.pooling import Representation

WORD_COUNT = 512
TEST_SET = ObjectSubset(0, 60)


def make_extractor(step: int = 4) -> ntn.DenseSIFT:
    return ntn.DenseSIFT.phow(step, cells=2)


@cache
def extract_training_items() -> list[ntn.Features]:
    return list(map(make_extractor(), load_downscaled_images(list_photos()[100:150])))


@cache
def extract_test_items() -> list[ntn.Features]:
    return list(map(make_extractor(), load_downscaled_images(TEST_SET.paths)))


@cache
def train_codebook(word_count: int = WORD_COUNT) -> ntn.Codebook:
    return ntn.Codebook.train(extract_training_items(), word_count)


@cache
def train_mixture(word_count: int = WORD_COUNT) -> ntn.Mixture:
    """Without PCA many bins are 0, so the variance floor is high."""
    items = extract_training_items()
    mixture = ntn.Mixture.train(items, word_count, iterations=10, floor=0.01)
    mixture.assign(items[0], "walk")  # builds the word graph outside the timed code
    return mixture


class Measurement(NamedTuple):
    vectors: np.ndarray
    descriptor_count: float  # per item
    evaluated_word_count: float  # per descriptor: the paper's |E|
    microseconds: float  # per descriptor, for coding, pooling and normalization

    @property
    def mean_ap(self) -> float:
        return TEST_SET.compute_mean_ap(self.vectors)

    def compute_cosine(self, exact: "Measurement") -> float:
        return float((self.vectors * exact.vectors).sum(axis=1).mean())

    def format_time_saved(self, exact: "Measurement") -> str:
        return f"{1 - self.microseconds / exact.microseconds:.0%}"


def measure_encoding(representation: Representation, items: Sequence | None = None) -> Measurement:
    items = extract_test_items() if items is None else items
    seconds, results = time_call(lambda: [representation.describe(item) for item in items])
    vectors, descriptor_counts, evaluated_counts = map(np.array, zip(*results, strict=True))
    total_count = descriptor_counts.sum()
    return Measurement(
        vectors,
        descriptor_counts.mean(),
        evaluated_counts.sum() / total_count,
        1e6 * seconds / total_count,
    )
