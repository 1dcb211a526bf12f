"""`Collection` against OpenCV's SIFT with the asmk package."""

from functools import cache, partial
from pathlib import Path

import numpy as np

import ntnindex as ntn
from benchmarks.data import list_photos
from benchmarks.harness import create_temporary_directory
from benchmarks.peers.opencv import extract_rootsift
from benchmarks.peers.pipeline import Pipeline
from benchmarks.survey.comparison import ComparisonTable
from benchmarks.survey.inputs import (
    copy_into_directory,
    create_distorted_queries,
    create_phone_photos,
)
from ntnindex._parallel import map_ordered

PEER_NAME = "OpenCV + asmk"


@cache
def index_all_photos() -> tuple[Pipeline, ntn.Collection]:
    """Return both sides' indexes. The peer's words come from ntnindex's faster k-means."""
    items = list(map_ordered(extract_rootsift, list_photos()))
    pipeline = Pipeline(np.array(ntn.Codebook.train(items, 16384, iterations=6).centroids))
    pipeline.index.add(items)
    return pipeline, ntn.Collection.build(
        copy_into_directory(list_photos()), create_temporary_directory()
    )


def _compare_build(
    table: ComparisonTable, label: str, paths: list[Path]
) -> tuple[Pipeline, ntn.Collection]:
    """The peer trains its words; ntnindex uses its built-in vocabulary."""
    return table.compare(
        f"`build`, {len(paths)} {label}",
        partial(ntn.Collection.build, copy_into_directory(paths), create_temporary_directory()),
        {PEER_NAME: partial(Pipeline.build, paths)},
        round_count=1,
    )


def _compare_search(table: ComparisonTable, pipeline: Pipeline, collection: ntn.Collection) -> None:
    """Accuracy is the fraction of distorted queries whose source photo ranks first."""
    query_paths = create_distorted_queries(list_photos()[:10])
    for method, search in {
        "search": lambda: [collection.search(path) for path in query_paths],
        "search_many": lambda: list(collection.search_many(query_paths)),
    }.items():
        table.compare(
            f"`{method}`, {len(collection):,} photos",
            lambda search=search: [int(hits[0].name[:4]) for hits in search()],
            {PEER_NAME: lambda: list(map(pipeline.search, query_paths))},
            lambda top_ids: f"{np.mean(top_ids == np.arange(len(query_paths))):.0%}",
            round_count=2,
            item_count=len(query_paths),
        )


def benchmark_collections() -> None:
    table = ComparisonTable("`Collection`")
    for photo_count in (10, 200):
        _compare_search(table, *_compare_build(table, "photos", list_photos()[:photo_count]))
    _compare_build(table, "JPEGs of 12 MP", create_phone_photos(60))
    pipeline, collection = index_all_photos()
    _compare_search(table, pipeline, collection)
    for label, paths in {
        "each of 100 photos": list_photos()[-100:],
        "one photo": list_photos()[-1:],
        "each JPEG of 12 MP": create_phone_photos(),
    }.items():
        table.compare(
            f"`add`, {label}",
            partial(collection.add, copy_into_directory(paths)),
            {PEER_NAME: partial(pipeline.add, paths)},
            round_count=1,
            item_count=len(paths),
        )
    query_path = create_phone_photos()[0]
    peers = {PEER_NAME: partial(pipeline.search, query_path)}
    table.compare("`search`, 12 MP", partial(collection.search, query_path), peers)
