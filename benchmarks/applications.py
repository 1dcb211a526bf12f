"""The workloads of an application that embeds a collection, each on one thread.

python -m benchmarks.applications [bulk [PHOTOS [ROUNDS]]] [single [UPSERTS]]
    [filters [IMAGES [QUERIES [ROUNDS]]]] [build [PHOTOS [ROUNDS]]]

`single` and `filters` each need about 3 GB of disk. Set NTNINDEX_SCRATCH to a directory to cache
the collection of `filters` between runs.
"""

import itertools
import multiprocessing
import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import psutil

import ntnindex as ntn
from benchmarks.commands import PEER_COMMAND, run_command
from benchmarks.data import RetrievalSet, list_photos
from benchmarks.harness import (
    SCRATCH_DIRECTORY,
    Table,
    create_temporary_directory,
    limit_threads,
    run_sections,
    time_alternately,
    time_call,
)
from benchmarks.peers.opencv import extract_rootsift
from benchmarks.peers.pipeline import Pipeline
from benchmarks.survey.inputs import copy_into_directory, create_distorted_queries
from benchmarks.synthetic import build_synthetic_collection, create_placeholder_images

_INTERVAL_COUNT = 10
_SEARCHER_TIMEOUT_SECONDS = 120
_POOL_PHOTO_COUNT = 1000
_PEER_WORD_COUNT = 16384


def benchmark_bulk(photo_count: int = 200, round_count: int = 3) -> None:
    """Compare `upsert_many` with `add`. Every call starts from an empty collection."""
    directory = copy_into_directory(list_photos()[:photo_count])
    path_rows = [(path.name, path) for path in sorted(directory.iterdir())]
    byte_rows = [(name, path.read_bytes()) for name, path in path_rows]
    collections = (
        ntn.Collection.create(create_temporary_directory()) for _ in range(3 * round_count + 1)
    )
    warm_up_collection, *empty_collections = collections
    warm_up_collection.upsert_many(byte_rows[:2])
    timings = time_alternately(
        {
            "`add`": lambda: empty_collections.pop().add(directory),
            "`upsert_many`, paths": lambda: empty_collections.pop().upsert_many(path_rows),
            "`upsert_many`, bytes": lambda: empty_collections.pop().upsert_many(byte_rows),
        },
        round_count,
    )
    table = Table(f"Indexing {len(path_rows):,} photos", ["", "ms per photo", "time over `add`"])
    for name, (seconds, changes) in timings.items():
        assert len(changes.added) == len(path_rows), changes.skipped
        ratio = seconds / timings["`add`"].seconds
        table.print_row(name, f"{1000 * seconds / len(path_rows):.2f}", f"{ratio:.2f}×")


class _Sample(NamedTuple):
    image_count: int  # before the call
    seconds: float
    open_file_count: int  # after the call
    error: str | None = None


def _search_until_size(path: Path, final_image_count: int) -> list[_Sample]:
    """Search continuously until the collection at `path` has `final_image_count` images."""
    collection, process = ntn.Collection.open(path), psutil.Process()
    query_paths, samples, image_count = itertools.cycle(list_photos()[:100]), [], 0
    with limit_threads(1):
        while image_count < final_image_count:
            start_time, message = time.perf_counter(), None
            try:
                image_count = len(collection)
                collection.search(next(query_paths))
            except Exception as error:  # every failure is part of the result
                message = repr(error)
            seconds = time.perf_counter() - start_time
            samples.append(_Sample(image_count, seconds, process.num_fds(), message))
    return samples


def _print_latencies(title: str, samples: Sequence[_Sample], final_image_count: int) -> None:
    columns = ["images", "calls", "median ms", "mean ms", "p99 ms", "max ms", "max open files"]
    table, intervals = Table(title, [*columns, "errors"]), defaultdict(list)
    for sample in samples:
        index = min(sample.image_count * _INTERVAL_COUNT // final_image_count, _INTERVAL_COUNT - 1)
        intervals[index].append(sample)
    for index, interval in intervals.items():
        latencies = 1000 * np.array([sample.seconds for sample in interval])
        p50, p99 = np.percentile(latencies, [50, 99])
        table.print_row(
            f"up to {(index + 1) * final_image_count // _INTERVAL_COUNT:,}",
            f"{len(interval):,}",
            *(f"{value:.1f}" for value in (p50, latencies.mean(), p99, latencies.max())),
            max(sample.open_file_count for sample in interval),
            sum(sample.error is not None for sample in interval),
        )
    for message, count in Counter(sample.error for sample in samples if sample.error).items():
        print(f"\n{count} × {message}")


def benchmark_single(upsert_count: int = 10_000) -> None:
    """Upsert JPEG bytes with metadata under new names, while another process searches."""
    images = [path.read_bytes() for path in list_photos()[:upsert_count]]
    collection, process, samples = (
        ntn.Collection.create(create_temporary_directory()),
        psutil.Process(),
        [],
    )
    with multiprocessing.get_context("spawn").Pool(1) as pool, limit_threads(1):
        pool.apply(_search_until_size, (collection.path, 0))  # waits for the searcher's imports
        searcher = pool.apply_async(_search_until_size, (collection.path, upsert_count))
        for index, image in zip(range(upsert_count), itertools.cycle(images)):
            upsert = partial(collection.upsert, f"sku-{index}", image, _make_metadata(index))
            samples.append(_Sample(index, time_call(upsert).seconds, process.num_fds()))
        _print_latencies(f"{upsert_count:,} single upserts", samples, upsert_count)
        search_samples = searcher.get(_SEARCHER_TIMEOUT_SECONDS)
        pool.close()
        pool.join()
    _print_latencies("Concurrent searches in another process", search_samples, upsert_count)
    info = collection.info()
    print(f"\n{info['images']:,} images, {info['segments']} segments, {info['bytes'] / 1e9:.2f} GB")


def _make_metadata(index: int) -> dict[str, Any]:
    return {
        "product": f"product-{index // 4}",
        "shop": index % 10_000,
        "category": index % 100,
        "color": index % 5,
        "price": index * 617 % 1000,  # uniform, as 617 and 1,000 are coprime
    }


def _open_or_build_catalog(image_count: int) -> ntn.Collection:
    """Return a `large` collection with metadata: `objects` among synthetic images."""
    path = SCRATCH_DIRECTORY / f"catalog{image_count}"
    completion_marker = path.with_suffix(".complete")
    if not completion_marker.exists():
        pool = ntn.Collection.build(
            list_photos()[:_POOL_PHOTO_COUNT], create_temporary_directory(), "large"
        )
        create_placeholder_images(directory := create_temporary_directory(), image_count)
        metadata = {
            file.relative_to(directory).as_posix(): _make_metadata(index)
            for index, file in enumerate(sorted(directory.glob("*/*.jpg")))
        }
        collection = build_synthetic_collection(pool.path, directory, path, metadata)
        assert len(collection) == image_count and not collection.changes.unmatched
        completion_marker.touch()
    return ntn.Collection.open(path)


def _make_search_cases() -> dict[str, Callable[[], dict[str, Any]]]:
    """Return, by label, a function that gives the options of the next search."""
    counter = itertools.count(1)
    filters: dict[str, Callable[[int], dict[str, Any]]] = {
        "1 in 10,000": lambda serial: {"shop": serial % 10_000},
        "1%": lambda serial: {"category": serial % 100},
        "50%": lambda serial: {"price": {"$lt": 499.5 + serial / 1e6}},
    }
    cases: dict[str, Callable[[], dict[str, Any]]] = {"unfiltered": dict}
    for label, make_filter in filters.items():
        cases[f"{label}, repeated filter"] = partial(dict, where=make_filter(0))
        cases[f"{label}, new filter"] = lambda make=make_filter: {"where": make(next(counter))}
    cases["groups of 4 images"] = partial(dict, group_by="product")
    cases["100 groups"] = partial(dict, group_by="category")
    cases["5 groups, fewer than k"] = partial(dict, group_by="color")
    return cases


def benchmark_filters(
    image_count: int = 100_000, query_count: int = 10, round_count: int = 3
) -> None:
    """Report the median over the queries of each one's fastest round, from JPEG to 10 hits.

    A filter may exclude a query's true matches and so save their query expansion; the unverified
    columns have no such effect.
    """
    collection, cases = _open_or_build_catalog(image_count), _make_search_cases()
    objects, shortlist_sizes = RetrievalSet("objects").images, (100, 0)
    query_paths = objects[:: len(objects) // query_count][:query_count]
    seconds, hit_counts = defaultdict(list), defaultdict(list)
    with limit_threads(1):
        list(collection.search_many(query_paths))  # maps the lists and verifies their checksums
        for _, (label, make_options) in itertools.product(range(round_count), cases.items()):
            collection.search(query_paths[0], verify=0, **make_options())  # fills the filter cache
            for size, path in itertools.product(shortlist_sizes, query_paths):
                timing = time_call(partial(collection.search, path, verify=size, **make_options()))
                seconds[label].append(timing.seconds)
                hit_counts[label].append(len(timing.result))
    shape = (round_count, len(shortlist_sizes), query_count)
    medians = {
        label: np.median(np.reshape(values, shape).min(axis=0), axis=1)
        for label, values in seconds.items()
    }
    columns = ["", "ms", "time over unfiltered", "ms, unverified", "time over unfiltered", "hits"]
    table = Table(f"Searching {len(collection):,} synthetic images, `large`", columns)
    for label, values in medians.items():
        cells = []
        for value, baseline in zip(values, medians["unfiltered"], strict=True):
            cells += [f"{1000 * value:.1f}", f"{value / baseline:.2f}×"]
        table.print_row(label, *cells, f"{np.mean(hit_counts[label]):.1f}")


def benchmark_build(photo_count: int = 10, round_count: int = 5) -> None:
    """Compare a small build with OpenCV + asmk, with and without training, and its lower bound."""
    directory = copy_into_directory(list_photos()[:photo_count])
    paths = sorted(directory.iterdir())
    # The cost of the peer's exact word search does not depend on the centroids' values.
    centroids = np.random.default_rng(0).random((_PEER_WORD_COUNT, 128), np.float32)
    trained_label = "OpenCV + asmk, trained on the photos"
    in_process = time_alternately(
        {
            "ntnindex": lambda: ntn.Collection.build(directory, create_temporary_directory()),
            trained_label: partial(Pipeline.build, paths),
            f"OpenCV + asmk, {len(centroids):,} given words": lambda: Pipeline(centroids).add(
                paths
            ),
            "OpenCV's SIFT alone": lambda: list(map(extract_rootsift, paths)),
        },
        round_count,
    )
    run_peer = partial(run_command, program=PEER_COMMAND)
    with mock.patch.dict(os.environ, OMP_NUM_THREADS="1"):
        whole_commands = time_alternately(
            {
                "ntnindex": lambda: run_command(
                    "build", directory, "-o", create_temporary_directory(), "--threads=1"
                ),
                trained_label: lambda: run_peer(
                    "build", directory, create_temporary_directory() / "index.pkl"
                ),
            },
            round_count,
        )
    table = Table(f"Building from {len(paths)} photos", ["", "", "ms", "time over ntnindex"])
    for mode, timings in {"in-process": in_process, "whole command": whole_commands}.items():
        for label, (seconds, _) in timings.items():
            ratio = seconds / timings["ntnindex"].seconds
            table.print_row(mode, label, f"{1000 * seconds:.0f}", f"{ratio:.2f}×")
    collection, pipeline = in_process["ntnindex"].result, in_process[trained_label].result
    own_count = peer_count = 0
    for index, query_path in enumerate(create_distorted_queries(paths)):
        own_count += [hit.name for hit in collection.search(query_path, 1)] == [paths[index].name]
        peer_count += pipeline.search(query_path) == index
    print(f"\nCorrect top hits of {len(paths)} queries: ntnindex {own_count}, peer {peer_count}.")


if __name__ == "__main__":
    run_sections(benchmark_bulk, benchmark_single, benchmark_filters, benchmark_build)
