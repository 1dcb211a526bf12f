"""Collections, from JPEG to ranking, against OpenCV SIFT with the asmk package.

python -m benchmarks.retrieval [speed] [accuracy] [peer] [exact] [distractors] [absent] [warps]
    [large] [best]
"""

import re
from functools import cache, partial
from pathlib import Path

import numpy as np

import ntnindex as ntn
from benchmarks.data import DATA_DIRECTORY, SET_NAMES, RetrievalSet, list_photos
from benchmarks.harness import (
    Table,
    create_temporary_directory,
    limit_threads,
    run_sections,
    time_alternately,
    time_call,
)
from benchmarks.outlines import compute_view_ious
from benchmarks.peers import asmk
from benchmarks.peers.opencv import extract_rootsift
from benchmarks.peers.pipeline import Pipeline
from ntnindex import _native
from ntnindex._parallel import map_ordered
from ntnindex.model.presets import SIFT_RECIPE

PEER_WORD_COUNT = 16384


def build_collection(set_name: str, recipe: str = "default") -> ntn.Collection:
    return ntn.Collection.build(
        DATA_DIRECTORY / set_name / "db", create_temporary_directory(), recipe
    )


get_cached_collection = cache(build_collection)


def format_mean_ap(collection: ntn.Collection, set_name: str, **options: int) -> str:
    metrics = ntn.evaluate(collection, DATA_DIRECTORY / set_name / "truth.json", **options)
    return f"{metrics['mAP']:.1f}"


@cache
def _train_peer_codebook(set_name: str) -> tuple[list[np.ndarray], ntn.Codebook]:
    """Return the peer's descriptors, and words trained on them by ntnindex's faster k-means."""
    items = list(map_ordered(extract_rootsift, RetrievalSet(set_name).images))
    return items, ntn.Codebook.train(items, PEER_WORD_COUNT)


def benchmark_speed(image_count: int = 100, query_count: int = 20) -> None:
    """Both sides index the first `image_count` images of a set, and run `query_count` queries.

    The peer trains in the build only; otherwise it has 16,384 words from the whole set. ntnindex
    uses its built-in vocabulary throughout.
    """
    columns = ["set", "build s: peer", "ntnindex", "index ms: peer", "ntnindex", "search ms: peer"]
    table = Table(f"One thread ({_native.get_isa()})", [*columns, "ntnindex", "unverified"])
    for set_name in SET_NAMES:
        table.print_row(set_name, *_measure_speed(set_name, image_count, query_count))


def _measure_speed(set_name: str, image_count: int, query_count: int) -> list[str]:
    dataset, collection = (
        RetrievalSet(set_name),
        ntn.Collection.create(create_temporary_directory()),
    )
    paths, queries = dataset.images[:image_count], dataset.queries[:query_count]
    peer_index = asmk.Index(_train_peer_codebook(set_name)[1].centroids)

    def search_collection(**options: int) -> list[list[ntn.Hit]]:
        return [collection.search(query.path, box=query.box, **options) for query in queries]

    builds = {
        "peer": partial(Pipeline.build, paths),
        "ntnindex": partial(ntn.Collection.build, paths, create_temporary_directory()),
    }
    additions = {
        "peer": lambda: peer_index.add(list(map(extract_rootsift, paths))),
        "ntnindex": partial(collection.add, paths),
    }
    searches = {
        "peer": lambda: [peer_index.search(extract_rootsift(q.path, q.box)) for q in queries],
        "ntnindex": search_collection,
        "unverified": partial(search_collection, verify=0),
    }
    cells = []
    for functions, scale in [
        (builds, 1),
        (additions, 1000 / len(paths)),
        (searches, 1000 / len(queries)),
    ]:
        timings = time_alternately(functions, round_count=1)
        peer_time, *own_times = (scale * timing.seconds for timing in timings.values())
        cells += [f"{peer_time:.0f}", *(f"{t:.1f}, {peer_time / t:.1f}×" for t in own_times)]
    return cells


def _print_accuracy(recipe: str) -> None:
    columns = ["set", "mAP", "mAP, unverified", "KB per image", "build s, 2 threads"]
    table = Table(f"The {recipe} preset", columns)
    for set_name in SET_NAMES:
        with limit_threads(2):
            seconds, collection = time_call(partial(build_collection, set_name, recipe))
        info = collection.info()
        kilobytes = (info["bytes"] - info["model_bytes"]) / info["images"] / 1000
        table.print_row(
            set_name,
            format_mean_ap(collection, set_name),
            format_mean_ap(collection, set_name, verify=0),
            f"{kilobytes:.0f}",
            f"{seconds:.1f}",
        )


def benchmark_accuracy() -> None:
    _print_accuracy("default")


def benchmark_best() -> None:
    _print_accuracy("best")


def benchmark_large() -> None:
    _print_accuracy("large")


def benchmark_peer() -> None:
    """The scores come from `MatchKernelIndex`, in the mode that is tested to equal asmk."""
    table = Table("OpenCV SIFT + asmk", ["set", "mAP"])
    for set_name in SET_NAMES:
        dataset, (items, codebook) = RetrievalSet(set_name), _train_peer_codebook(set_name)
        index = ntn.MatchKernelIndex(codebook, ntn.ASMK(rotate=False), "exact")
        index.add(items)
        queries = list(map_ordered(lambda q: extract_rootsift(q.path, q.box), dataset.queries))
        _, rankings = index.search(queries, len(items), assignments=5)
        table.print_row(set_name, f"{dataset.compute_mean_ap(rankings):.1f}")


def benchmark_exact() -> None:
    """A recipe cannot change the search of the built-in words, so both sides train their words."""
    title = "Unverified mAP of the default's channels, trained on the set, by word search"
    table = Table(title, ["set", "probe", "exact"])
    recipes = (SIFT_RECIPE, re.sub(r"NTN\w*", "NTN_exact", SIFT_RECIPE))
    for set_name in SET_NAMES:
        collections = (build_collection(set_name, recipe) for recipe in recipes)
        table.print_row(set_name, *(format_mean_ap(c, set_name, verify=0) for c in collections))


def benchmark_distractors() -> None:
    table = Table("With the 1,000 photos as distractors", ["set", "mAP"])
    for set_name in SET_NAMES[:2]:
        collection = ntn.Collection.build(
            [DATA_DIRECTORY / set_name / "db", DATA_DIRECTORY / "photos"],
            create_temporary_directory(),
        )
        table.print_row(set_name, format_mean_ap(collection, set_name))


def benchmark_absent() -> None:
    table = Table("Queries with a verified hit", ["collection", "queries", "count", "rate"])
    covers = RetrievalSet("covers")
    results = get_cached_collection("covers").search_many([query.path for query in covers.queries])
    true_positives = [
        any(hit.verified and hit.name == covers.images[query.positives[0]].name for hit in hits)
        for query, hits in zip(covers.queries, results, strict=True)
    ]
    table.print_row(
        "covers", "covers, correct hit", len(true_positives), f"{np.mean(true_positives):.1%}"
    )

    def print_false_positives(
        label: str, collection: ntn.Collection, query_label: str, query_paths: list[Path]
    ) -> None:
        results = collection.search_many(query_paths, 1)
        false_positives = [any(hit.verified for hit in hits) for hits in results]
        table.print_row(label, query_label, len(false_positives), f"{np.mean(false_positives):.1%}")

    for set_name in SET_NAMES:
        other_sets = [RetrievalSet(name) for name in SET_NAMES if name != set_name]
        query_paths = [query.path for dataset in other_sets for query in dataset.queries[::4]]
        query_paths += list_photos()[:100]
        collection = get_cached_collection(set_name)
        print_false_positives(set_name, collection, "other sets and photos", query_paths)
    for set_name in ("objects", "covers"):
        dataset = RetrievalSet(set_name)
        split_index = len(dataset.images) // 2
        collection = ntn.Collection.build(
            dataset.images[:split_index], create_temporary_directory()
        )
        query_paths = [q.path for q in dataset.queries if min(q.positives) >= split_index]
        print_false_positives(f"first half of {set_name}", collection, "second half", query_paths)


def benchmark_warps() -> None:
    views = range(2, 7)
    table = Table("IoU of the hit's polygon with the ground truth", ["scene", *map(str, views)])
    collection = ntn.Collection.build(DATA_DIRECTORY / "warps", create_temporary_directory())
    for scene in sorted((DATA_DIRECTORY / "warps").resolve().iterdir()):
        table.print_row(
            scene.name, *(f"{iou:.2f}" for iou in compute_view_ious(collection, scene, views))
        )


if __name__ == "__main__":
    run_sections(
        benchmark_speed,
        benchmark_accuracy,
        benchmark_peer,
        benchmark_exact,
        benchmark_distractors,
        benchmark_absent,
        benchmark_warps,
        benchmark_large,
        benchmark_best,
    )
