"""Shared by the benchmarks of pooled vectors: subsets of `objects`, and the selection of γ."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

import ntnindex as ntn
from benchmarks.data import RetrievalSet, compute_mean_ap
from benchmarks.harness import Table
from ntnindex.pooling import Histogram

GAMMAS = (0.0025, 0.005, 0.01, 0.02, 0.04, 0.08, 0.16)


def load_downscaled_images(paths: Iterable[Path]) -> Iterator[Image.Image]:
    """Yield gray images with sides of at most 500 pixels, as in PASCAL VOC."""
    for path in paths:
        image = Image.open(path).convert("L")
        image.thumbnail((500, 500))
        yield image


class ObjectSubset:
    """The images of `objects` from `start` to `stop` - 1. Each is a query against the subset."""

    def __init__(self, start: int, stop: int) -> None:
        dataset = RetrievalSet("objects")
        self.paths, self._start = dataset.images[start:stop], start
        query_by_path = {query.path: query for query in dataset.queries}
        self._queries = [query_by_path[path] for path in self.paths]

    def compute_mean_ap(self, vectors: Sequence[np.ndarray] | np.ndarray) -> float:
        matrix = np.array(vectors)
        rankings = np.argsort(-matrix @ matrix.T, axis=1, kind="stable") + self._start
        return compute_mean_ap(rankings, self._queries)


def select_gamma(codebook: ntn.Codebook, extractor: Callable) -> float:
    """Return the γ with the highest mAP on the last 80 images of `objects`, which are held out."""
    held_out = ObjectSubset(320, 400)
    histograms = [Histogram(codebook, gamma=gamma) for gamma in GAMMAS]
    items = map(extractor, load_downscaled_images(held_out.paths))
    vectors = [[histogram(item) for histogram in histograms] for item in items]
    mean_aps = [held_out.compute_mean_ap(column) for column in zip(*vectors, strict=True)]
    table = Table("Held-out mAP of the kernel codebook", ["γ", *map(str, GAMMAS)])
    table.print_row("mAP", *(f"{mean_ap:.1f}" for mean_ap in mean_aps))
    return GAMMAS[int(np.argmax(mean_aps))]
