"""The photo sets, read in place from NTNINDEX_DATA or ../shared/data. Tests use this too."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ntnindex.evaluation.metrics import average_precision

DATA_DIRECTORY = Path(
    os.environ.get("NTNINDEX_DATA") or Path(__file__).parents[2] / "shared" / "data"
)
SET_NAMES = ("objects", "covers", "landmarks")


def list_photos() -> list[Path]:
    """List the unrelated photos in a seeded random order. The first 100 are never trained on."""
    paths = sorted((DATA_DIRECTORY / "photos").iterdir())
    return [paths[i] for i in np.random.default_rng(0).permutation(len(paths))]


@dataclass(frozen=True)
class Query:
    path: Path
    box: list[float] | None
    positives: list[int]  # indices into `RetrievalSet.images`
    junk: list[int]


def compute_mean_ap(
    rankings: Sequence[Sequence[int]] | np.ndarray, queries: Sequence[Query]
) -> float:
    """Return the mAP in percent, from each query's ranking of image indices."""
    precisions = [
        average_precision(ranking, query.positives, query.junk)
        for ranking, query in zip(rankings, queries, strict=True)
    ]
    return 100 * float(np.mean(precisions))


class RetrievalSet:
    def __init__(self, name: str) -> None:
        self.directory = DATA_DIRECTORY / name
        self.images = sorted((self.directory / "db").iterdir())
        index_by_name = {path.name: index for index, path in enumerate(self.images)}
        self.queries = [
            Query(
                self.directory / entry["query"],
                entry["box"],
                [index_by_name[name] for name in entry["positives"]],
                [index_by_name[name] for name in entry["junk"]],
            )
            for entry in json.loads((self.directory / "truth.json").read_text())
        ]

    def compute_mean_ap(self, rankings: Sequence[Sequence[int]] | np.ndarray) -> float:
        return compute_mean_ap(rankings, self.queries)
