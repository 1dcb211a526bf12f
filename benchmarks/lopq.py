"""LOPQ against FAISS on 1M SIFT descriptors.

python -m benchmarks.lopq [bits_64] [bits_128] [speed] [plot]

Each index is built once, on one thread, and cached with its timings in NTNINDEX_SCRATCH. Recipes
with LO are ntnindex's; the rest are FAISS's, called directly.
"""

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import faiss
import numpy as np

import ntnindex as ntn
from benchmarks.harness import (
    SCRATCH_DIRECTORY,
    Table,
    limit_threads,
    run_sections,
    time_alternately,
    time_call,
)
from benchmarks.sift_vectors import load_vectors
from ntnindex.evaluation.recall import recall_at

PLOT_PATH = Path(__file__).parents[1] / "docs" / "images" / "lopq.png"
LOPQ_RECIPE, OPQ_RECIPE = "IVF256,LOPQ8", "OPQ8,IVF256,PQ8np"
REDUCED_QUERY_COUNT = 2000  # for searches of a millisecond or more, and for the plot
PLOTTED_RECIPES = {  # by code size in bits
    64: [LOPQ_RECIPE, OPQ_RECIPE, "OPQ16,IVF256,PQ16x4fsr", "IVF256,RQ7x8_Nqint8"],
    128: [
        "IVF256,LOPQ16",
        "OPQ16,IVF256,PQ16np",
        "OPQ16,IVF256,PQ32x4fsr",
        "PCAR64,IVF256,RaBitQfs",  # 64 signs and two floats
    ],
}


class BuiltIndex(NamedTuple):
    index: Any
    model_megabytes: float  # without codes
    train_seconds: float
    add_seconds: float


class SearchCase(NamedTuple):
    method: str
    recipe: str
    nprobe: int
    max_codes: int  # the paper's T; 0 for no limit
    query_count: int


def is_ntnindex_recipe(recipe: str) -> bool:
    return ",LO" in recipe


def load_float_vectors(split: str) -> np.ndarray:
    return load_vectors(split).astype(np.float32)


def get_cached_file(
    name: str, write_file: Callable[[Path], list[float]]
) -> tuple[Path, list[float]]:
    """Return a cached file, and the measurements that `write_file` returned when it wrote it."""
    path, json_path = SCRATCH_DIRECTORY / f"{name}.index", SCRATCH_DIRECTORY / f"{name}.json"
    if not json_path.exists():
        with limit_threads(1):
            json_path.write_text(json.dumps(write_file(path)))
    return path, json.loads(json_path.read_text())


def train_opq_matrix(name: str) -> tuple[Any, float]:
    """FAISS's OPQ is independent of the index after it, so recipes share the matrix and time."""

    def write_matrix(path: Path) -> list[float]:
        matrix = faiss.OPQMatrix(128, int(name.removeprefix("OPQ")))
        rows = load_float_vectors("learn")
        seconds = time_call(lambda: matrix.train(rows)).seconds
        faiss.write_VectorTransform(matrix, str(path))
        return [seconds]

    path, (seconds,) = get_cached_file(name, write_matrix)
    return faiss.read_VectorTransform(str(path)), seconds


@cache
def build_index(recipe: str) -> BuiltIndex:
    library = ntn if is_ntnindex_recipe(recipe) else faiss

    def write_trained_index(path: Path) -> list[float]:
        first_stage, _, remainder = recipe.partition(",")
        index, opq_seconds = library.index_factory(128, recipe), 0.0
        if first_stage.startswith("OPQ"):
            matrix, opq_seconds = train_opq_matrix(first_stage)
            index = faiss.IndexPreTransform(matrix, faiss.index_factory(128, remainder))
        rows = load_float_vectors("learn")
        seconds = time_call(lambda: index.train(rows)).seconds
        library.write_index(index, str(path))
        return [path.stat().st_size / 1e6, opq_seconds + seconds]

    def write_populated_index(path: Path) -> list[float]:
        index, rows = library.read_index(str(trained_path)), load_float_vectors("base")
        seconds = time_call(lambda: index.add(rows)).seconds
        library.write_index(index, str(path))
        return [seconds]

    trained_path, train_measurements = get_cached_file(f"{recipe}.empty", write_trained_index)
    populated_path, add_measurements = get_cached_file(recipe, write_populated_index)
    index = library.read_index(str(populated_path))
    return BuiltIndex(index, *train_measurements, *add_measurements)


def prepare_search(
    recipe: str, k: int, query_count: int, nprobe: int, max_codes: int = 0
) -> Callable[[], np.ndarray]:
    """Return a function that runs the search and returns the ids."""
    index, queries = build_index(recipe).index, load_float_vectors("query")[:query_count]
    if is_ntnindex_recipe(recipe):
        index.search(queries, 1, nprobe=nprobe, max_codes=max_codes // 10)  # locates the lists
        return lambda: index.search(queries, k, nprobe=nprobe, max_codes=max_codes)[1]
    params = faiss.SearchParametersIVF(nprobe=nprobe, max_codes=max_codes) if nprobe else None
    return lambda: index.search(queries, k, params=params)[1]


def compute_recall(result_ids: np.ndarray, rank: int) -> float:
    return recall_at(result_ids, load_vectors("truth")[: len(result_ids)], rank)


def print_results(title: str, cases: list[SearchCase]) -> None:
    columns = ["Method", "Recipe", "T", "R@1", "R@10", "R@100", "Model MB", "Train s", "Add s"]
    table = Table(title, [*columns, "ms per query"])
    for method, recipe, nprobe, max_codes, query_count in cases:
        search = prepare_search(recipe, 100, query_count, nprobe, max_codes)
        with limit_threads(1):
            seconds, result_ids = time_call(search)
        table.print_row(
            method,
            f"`{recipe}`",
            f"{max_codes // 1000}K" if max_codes else "",
            *(f"{compute_recall(result_ids, rank):.3f}" for rank in (1, 10, 100)),
            *(f"{measurement:.1f}" for measurement in build_index(recipe)[1:]),
            f"{1000 * seconds / query_count:.3f}",
        )


def benchmark_bits_64() -> None:
    query_count = len(load_vectors("query"))
    print_results(
        "64 bits, 16 of 256 cells",
        [
            SearchCase("Ck-means, exhaustive", "OPQ8,PQ8np", 0, 0, REDUCED_QUERY_COUNT),
            SearchCase("IVFADC", "IVF256,PQ8np", 16, 0, query_count),
            SearchCase("OPQ", OPQ_RECIPE, 16, 0, query_count),
            SearchCase("Multi-D-ADC", "IMI2x8,PQ8np", 4096, 62_500, REDUCED_QUERY_COUNT),
            SearchCase("LOR+PQ", "IVF256,LORPQ8", 16, 0, query_count),
            SearchCase("LOPQ", LOPQ_RECIPE, 16, 0, query_count),
        ],
    )


def benchmark_bits_128() -> None:
    refinement_recipes = {"IVFADC+R": "IVF256,PQ8+8", "LOPQ+R": "IVF256,LOPQ8+8"}
    multi_index_recipes = {
        "Multi-D-ADC": "IMI2x8,PQ16np",
        "OMulti-D-OADC": "OPQ16,IMI2x8,PQ16np",
        "Multi-LOPQ": "IMI2x8,LOPQ16",
    }
    cases = [
        SearchCase(method, recipe, 16, 20_000, REDUCED_QUERY_COUNT)
        for method, recipe in refinement_recipes.items()
    ]
    # FAISS sorts all nprobe cells before it scans any, so nprobe is little more than T needs.
    cases += [
        SearchCase(method, recipe, max_codes // 10, max_codes, REDUCED_QUERY_COUNT)
        for max_codes in (10_000, 30_000, 100_000)
        for method, recipe in multi_index_recipes.items()
    ]
    print_results("128 bits", cases)


def benchmark_speed() -> None:
    """Time each index at the smallest nprobe whose Recall@10 nears the maximum of FAISS's OPQ."""
    query_count = len(load_vectors("query"))

    @cache
    def measure_recall(recipe: str, nprobe: int) -> float:
        return compute_recall(prepare_search(recipe, 10, query_count, nprobe)(), 10)

    opq_recall = measure_recall(OPQ_RECIPE, 32)
    table = Table(
        f"Recall@10 of {opq_recall:.3f}, that of OPQ with nprobe = 32",
        ["Target", "Recipe", "nprobe", "R@10", "Queries per second", "× OPQ"],
    )
    for target_recall in (opq_recall, 0.98 * opq_recall):
        nprobes = {
            recipe: next(n for n in candidates if measure_recall(recipe, n) >= target_recall)
            for recipe, candidates in ((OPQ_RECIPE, (8, 12, 16, 32)), (LOPQ_RECIPE, range(1, 257)))
        }
        searches = {r: prepare_search(r, 10, query_count, nprobe) for r, nprobe in nprobes.items()}
        timings = time_alternately(searches, round_count=2)
        for recipe, (seconds, result_ids) in timings.items():
            table.print_row(
                f"{target_recall:.3f}",
                f"`{recipe}`",
                nprobes[recipe],
                f"{compute_recall(result_ids, 10):.3f}",
                f"{query_count / seconds:,.0f}",
                f"{timings[OPQ_RECIPE].seconds / seconds:.1f}",
            )


def benchmark_plot() -> None:
    from matplotlib.figure import Figure

    figure, nprobes = Figure(figsize=(10, 4), layout="constrained"), (1, 2, 4, 8, 16, 32)
    table = Table("Recall@10 and queries per second", ["Recipe", *(f"nprobe {n}" for n in nprobes)])
    for axes, (bits, recipes) in zip(figure.subplots(1, 2), PLOTTED_RECIPES.items(), strict=True):
        curves: dict[str, list[tuple[float, float]]] = {recipe: [] for recipe in recipes}
        for nprobe in nprobes:
            searches = {r: prepare_search(r, 10, REDUCED_QUERY_COUNT, nprobe) for r in recipes}
            for recipe, (seconds, result_ids) in time_alternately(searches, 2).items():
                curves[recipe].append((compute_recall(result_ids, 10), len(result_ids) / seconds))
        for recipe, points in curves.items():
            table.print_row(recipe, *(f"{recall:.3f} at {rate:,.0f}" for recall, rate in points))
            width, library = (2.5, "ntnindex") if is_ntnindex_recipe(recipe) else (1.2, "FAISS")
            label = f"{library} {recipe.removesuffix('np')}"
            axes.semilogy(*zip(*points, strict=True), ".-", label=label, linewidth=width)
        axes.set(title=f"{bits} bits", xlabel="Recall@10", ylabel="Queries per second, one thread")
        axes.grid(alpha=0.3)
        axes.legend(fontsize=8)
    PLOT_PATH.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(PLOT_PATH, dpi=90)


if __name__ == "__main__":
    run_sections(benchmark_bits_64, benchmark_bits_128, benchmark_speed, benchmark_plot)
