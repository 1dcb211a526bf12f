"""A substitute for SIFT1M: OpenCV's SIFT of the photo sets, cached as bvecs and ivecs files.

Training vectors, base vectors and queries come from disjoint images.
"""

from functools import cache

import cv2
import faiss
import numpy as np

from benchmarks.data import DATA_DIRECTORY, SET_NAMES
from benchmarks.harness import SCRATCH_DIRECTORY
from ntnindex.media.vectors import read_vectors

ROW_COUNTS = {"base": 1_000_000, "learn": 262_144, "query": 10_000}
_IMAGE_SLICES = {"base": slice(600, None), "learn": slice(100, 600), "query": slice(100)}


def _extract_split(split: str) -> np.ndarray:
    directories = [DATA_DIRECTORY / "photos", *(DATA_DIRECTORY / name / "db" for name in SET_NAMES)]
    paths = sorted(path for directory in directories for path in directory.iterdir())
    rng, sift, items = np.random.default_rng(0), cv2.SIFT_create(), []
    for index in rng.permutation(len(paths))[_IMAGE_SLICES[split]]:
        _, rows = sift.detectAndCompute(cv2.imread(str(paths[index]), cv2.IMREAD_GRAYSCALE), None)
        if rows is not None:
            items.append(rows.astype(np.uint8))
        if split != "query" and sum(map(len, items)) >= ROW_COUNTS[split]:
            break
    return rng.permutation(np.concatenate(items))[: ROW_COUNTS[split]]


@cache
def load_vectors(split: str) -> np.ndarray:
    """Return the (n, 128) uint8 "base", "learn" or "query", or "truth": each query's neighbor."""
    path = SCRATCH_DIRECTORY / (f"{split}.ivecs" if split == "truth" else f"{split}.bvecs")
    dtype = np.int32 if split == "truth" else np.uint8
    if not path.exists():
        if split == "truth":
            queries, base = (load_vectors(name).astype(np.float32) for name in ("query", "base"))
            rows = faiss.knn(queries, base, 1)[1]
        else:
            rows = _extract_split(split)
        row_headers = np.full((len(rows), 1), rows.shape[1], np.int32).view(dtype)
        np.hstack([row_headers, rows.astype(dtype)]).tofile(path)
    return np.array(read_vectors(path))
