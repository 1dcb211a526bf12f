"""The `large` preset from 1,000 to 1,000,000 images, and parallel speedup on two cores.

python -m benchmarks.scale [sizes] [scoring] [batches] [threads] [workers]

`sizes` needs 20 GB of disk, and as much memory for a warm page cache.
"""

import json
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import ntnindex as ntn
from benchmarks.commands import ResourceUsage, run_command, start_loopback_cluster
from benchmarks.data import DATA_DIRECTORY, RetrievalSet, list_photos
from benchmarks.harness import (
    SCRATCH_DIRECTORY,
    Table,
    create_temporary_directory,
    limit_threads,
    run_sections,
    time_alternately,
    time_call,
)
from benchmarks.peers import asmk
from benchmarks.survey.inputs import copy_into_directory
from benchmarks.synthetic import create_placeholder_images, lay_out_images, read_postings
from ntnindex._parallel import map_ordered
from ntnindex.evaluation.metrics import average_precision
from ntnindex.search.context import SearchContext
from ntnindex.search.executor import search_executor
from ntnindex.search.query import read_query
from ntnindex.search.rank import rank_images

MAX_REAL_IMAGES = 10_000  # larger collections are synthetic
SCORING_IMAGE_COUNT = 100_000
IMAGE_COUNTS = (1000, MAX_REAL_IMAGES, SCORING_IMAGE_COUNT, 1_000_000)
PLOT_PATH = Path(__file__).parents[1] / "docs" / "images" / "scale.png"
_BUILD_ROUND_COUNT = 3  # the fastest round is reported


def _augment_image(source_path: Path, output_path: Path, seed: int) -> None:
    rng, image = np.random.default_rng(seed), Image.open(source_path).convert("RGB")
    image = ImageOps.mirror(image) if rng.random() < 0.5 else image
    image = ImageOps.invert(image) if rng.random() < 0.5 else image
    rotated = image.rotate(rng.uniform(-20, 20), Image.Resampling.BILINEAR)
    start_margin, end_margin = (rng.uniform(0.05, 0.2, 2) * image.size for _ in range(2))
    crop_box = (*start_margin, *(image.size - end_margin))
    rotated.resize(image.size, box=crop_box).save(output_path, quality=90)


def _create_real_images(directory: Path, image_count: int) -> None:
    """Write the images of `objects` among the photos and augmented copies of those."""
    photos, distractor_paths = list_photos(), lay_out_images(directory, image_count)

    def write_distractor(index: int) -> None:
        if index < len(photos):
            distractor_paths[index].symlink_to(photos[index])
        else:
            _augment_image(photos[index % len(photos)], distractor_paths[index], index)

    list(map_ordered(write_distractor, distractor_paths))


def _open_or_build(image_count: int) -> tuple[ntn.Collection, ResourceUsage]:
    """Return the cached collection of `image_count` images, and the resources its build used."""
    path = SCRATCH_DIRECTORY / f"index{image_count}"
    image_directory = SCRATCH_DIRECTORY / f"images{image_count}"
    usage_path = SCRATCH_DIRECTORY / f"cost{image_count}.json"
    if not usage_path.exists():
        if image_count <= MAX_REAL_IMAGES:
            _create_real_images(image_directory, image_count)
            usage = run_command("build", image_directory, "-o", path, "--recipe", "large")
        else:
            pool = ntn.Collection.merge(
                [_open_or_build(MAX_REAL_IMAGES)[0]], create_temporary_directory()
            )
            pool.remove([name for name in pool if "ukbench" in name])
            create_placeholder_images(image_directory, image_count)
            program = [sys.executable, "-m", "benchmarks.synthetic"]
            usage = run_command(pool.path, image_directory, path, program=program)
        usage_path.write_text(json.dumps(usage))
    return ntn.Collection.open(path), ResourceUsage(*json.loads(usage_path.read_text()))


def _compute_median_usage(usages: list[ResourceUsage]) -> ResourceUsage:
    return ResourceUsage(*np.median(usages, axis=0))


def _measure_warm_search(collection: ntn.Collection) -> tuple[float, float, float]:
    """Return the unverified and verified latency in seconds, and the mAP, of every 10th query."""
    dataset = RetrievalSet("objects")
    queries = dataset.queries[::10]

    def measure_latency(**options: int) -> float:
        timings = [time_call(partial(collection.search, q.path, **options)) for q in queries]
        return float(np.median([timing.seconds for timing in timings]))

    precisions = [
        average_precision(
            [hit.name.rpartition("-")[2] for hit in collection.search(query.path, k=100)],
            [dataset.images[index].name for index in query.positives],
            [dataset.images[index].name for index in query.junk],
        )
        for query in queries
    ]
    return measure_latency(verify=0), measure_latency(), 100 * float(np.mean(precisions))


def benchmark_sizes() -> None:
    steps, results = ("build", "open", "add one", "open and search"), {}
    columns = ["images", "GB", *steps, "warm, unverified", "warm", "mAP"]
    table = Table("Whole commands on 2 cores: seconds, and peak MB without the page cache", columns)
    query_paths, new_images = (
        RetrievalSet("objects").images[::80],
        RetrievalSet("covers").images[:5],
    )
    for image_count in IMAGE_COUNTS:
        collection, build_usage = _open_or_build(image_count)
        path, byte_count = collection.path, collection.info()["bytes"]
        run_command("check", path)  # also warms the page cache
        usages = [
            build_usage,
            _compute_median_usage([run_command("info", path) for _ in query_paths]),
            _compute_median_usage([run_command("add", path, image) for image in new_images]),
            _compute_median_usage([run_command("search", path, query) for query in query_paths]),
        ]
        collection.remove(new_images)
        *latencies, mean_ap = _measure_warm_search(collection)
        table.print_row(
            f"{image_count:,}" + ", synthetic" * (image_count > MAX_REAL_IMAGES),
            f"{byte_count / 1e9:.3g}",
            *(f"{usage.seconds:.3g} s, {usage.peak_megabytes:,.0f} MB" for usage in usages),
            *(f"{seconds:.3f} s" for seconds in latencies),
            f"{mean_ap:.1f}",
        )
        results[image_count] = (byte_count, dict(zip(steps, usages, strict=True)))
    _plot_sizes(results)


def _plot_sizes(results: dict[int, tuple[int, dict[str, ResourceUsage]]]) -> None:
    from matplotlib.figure import Figure

    figure, image_counts = Figure(figsize=(10, 3.2), layout="constrained"), np.array(list(results))
    time_axes, memory_axes, disk_axes = all_axes = figure.subplots(1, 3)
    for step in results[MAX_REAL_IMAGES][1]:
        seconds, megabytes = np.transpose([usages[step] for _, usages in results.values()])
        time_axes.loglog(image_counts, seconds, "o-", label=step)
        memory_axes.loglog(image_counts, megabytes, "o-")
    disk_axes.loglog(image_counts, [byte_count / 1e9 for byte_count, _ in results.values()], "ko-")
    for axes, title in zip(all_axes, ("seconds", "peak MB", "GB on disk"), strict=True):
        axes.set(title=title, xlabel="images (shaded: synthetic)")
        axes.axvspan(3 * MAX_REAL_IMAGES, 1.4 * image_counts[-1], color="0.92", zorder=0)
    time_axes.legend(fontsize=8)
    figure.savefig(PLOT_PATH, dpi=90)


def benchmark_scoring() -> None:
    """Score the first channel's postings on one thread. Both sides get encoded queries."""
    collection, _ = _open_or_build(SCORING_IMAGE_COUNT)
    peer_index = asmk.Index.from_postings(read_postings(collection, 0))
    context = SearchContext(collection._reader.take_snapshot(), search_executor.get(), None)
    query_paths = RetrievalSet("objects").images[::40]
    queries = [read_query(context.model, path, None).codes[0] for path in query_paths]
    timings = time_alternately(
        {
            "asmk": lambda: [
                peer_index.score(query.codes.view(np.uint32), query.words)[1][:10]
                for query in queries
            ],
            "ntnindex": lambda: [
                np.sort(rank_images(context, [{0: query}], 10, None)[0].scores)[:-11:-1]
                for query in queries
            ],
        }
    )
    np.testing.assert_allclose(timings["ntnindex"].result, timings["asmk"].result, 1e-3)
    title = f"Scoring {len(collection):,} synthetic images; the top scores are equal"
    table = Table(title, ["", "ms", "speedup"])
    for name, (seconds, _) in timings.items():
        speedup = timings["asmk"].seconds / seconds
        table.print_row(name, f"{1000 * seconds / len(queries):.1f}", f"{speedup:.1f}×")


def benchmark_batches() -> None:
    columns = ["collection", "sequential", "batched"]
    table = Table("`similar` as `duplicates` calls it: ms per image, one thread", columns)
    for recipe, collection in [
        ("default", ntn.Collection.build(DATA_DIRECTORY / "photos", create_temporary_directory())),
        ("large", _open_or_build(MAX_REAL_IMAGES)[0]),
        ("large", _open_or_build(SCORING_IMAGE_COUNT)[0]),
    ]:
        names = list(collection)[:128]
        sequential, batched = time_alternately(
            {
                "sequential": lambda c=collection, n=names: [c.similar(name, 12, 12) for name in n],
                "batched": lambda c=collection, n=names: list(c.similar_many(n, 12, 12)),
            },
            round_count=2,
        ).values()
        assert sequential.result == batched.result
        milliseconds = (1000 * timing.seconds / len(names) for timing in (sequential, batched))
        _print_speedup(table, f"{recipe}, {len(collection):,}", *milliseconds)


def _time_build(source: Path, *options: object) -> float:
    return run_command("build", source, "-o", create_temporary_directory(), *options).seconds


def _print_speedup(table: Table, label: str, baseline_time: float, improved_time: float) -> None:
    speedup = baseline_time / improved_time
    table.print_row(label, f"{baseline_time:.1f}", f"{improved_time:.1f}, {speedup:.2f}×")


def _create_build_sources() -> dict[str, Path]:
    return {
        "1,000 photos": DATA_DIRECTORY / "photos",
        "each four times": copy_into_directory(list_photos() * 4),
    }


def benchmark_threads() -> None:
    table = Table("`build`, seconds", ["", "1 thread", "2 threads"])
    for label, directory in _create_build_sources().items():
        seconds = [
            [_time_build(directory, "--threads", thread_count) for thread_count in (1, 2)]
            for _ in range(_BUILD_ROUND_COUNT)
        ]
        _print_speedup(table, label, *np.min(seconds, axis=0))


def benchmark_workers() -> None:
    table = Table("`build` on single-threaded Dask workers, seconds", ["", "1 worker", "2 workers"])
    sources, seconds = _create_build_sources(), defaultdict(list)
    with start_loopback_cluster() as cluster, limit_threads(2):
        for _ in range(2):
            cluster.add_worker()
            with ntn.cluster(cluster.client):  # so that every worker has imported its libraries
                ntn.Collection.build(list_photos()[:64], create_temporary_directory())
            for label, directory in sources.items():
                time_build = partial(_time_build, directory, "--scheduler", cluster.address)
                seconds[label].append(min(time_build() for _ in range(_BUILD_ROUND_COUNT)))
    for label, seconds_by_worker_count in seconds.items():
        _print_speedup(table, label, *seconds_by_worker_count)


if __name__ == "__main__":
    run_sections(
        benchmark_sizes, benchmark_scoring, benchmark_batches, benchmark_threads, benchmark_workers
    )
