"""The `recall` command, which benchmarks an index on vector files."""

import sys
import time
from itertools import product
from pathlib import Path
from typing import Annotated

import typer

import ntnindex as ntn
from ntnindex.cli.options import Threads
from ntnindex.cli.terminal import run_command
from ntnindex.errors import InputError

_RANKS = (1, 10, 100)

RowLimit = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Use only the first N rows.")
]


def recall(
    base: Annotated[Path, typer.Argument(metavar="BASE", help=".fvecs, .bvecs, .ivecs or .npy.")],
    queries: Annotated[Path, typer.Argument(metavar="QUERIES", help="Vectors to search for.")],
    recipe: Annotated[str, typer.Option(metavar="R", help="Factory string.")] = "IVF256,LOPQ8",
    train: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Training vectors. Default: BASE.")
    ] = None,
    truth: Annotated[
        Path | None, typer.Option(metavar="FILE", help="True neighbors. Default: exact search.")
    ] = None,
    nprobe: Annotated[
        list[int] | None, typer.Option(min=1, metavar="N", help="Cells to visit. Repeatable.")
    ] = None,
    max_codes: Annotated[
        list[int] | None, typer.Option(min=1, metavar="T", help="Codes to scan. Repeatable.")
    ] = None,
    base_count: RowLimit = None,
    train_count: RowLimit = None,
    query_count: RowLimit = None,
    threads: Threads = None,
) -> None:
    """Index plain vectors, search them, and print Recall@1, 10 and 100."""
    from ntnindex.evaluation.recall import (
        find_nearest_rows,
        iter_batches,
        recall_at,
        validate_nearest_rows,
    )
    from ntnindex.index_files import serialize_model
    from ntnindex.indexes.compact.base import CompactIndex
    from ntnindex.media.vectors import read_vectors

    inputs = [(base, base_count), (queries, query_count), (train or base, train_count)]
    matrices = [read_vectors(path)[:row_limit] for path, row_limit in inputs]
    base_vectors, query_vectors, training_vectors = matrices
    dimension = base_vectors.shape[1]
    for (path, _), matrix in zip(inputs, matrices, strict=True):
        if matrix.shape[1] != dimension or not len(matrix):
            raise InputError(
                f"{path} must hold vectors of dimension {dimension}, got shape {matrix.shape}"
            )
    index = ntn.index_factory(dimension, recipe)
    if not isinstance(index, CompactIndex) or index.recipe.startswith("NTN"):
        raise InputError(f"the recipe {recipe!r} is for images; try IVF256,LOPQ8 or IVF256,PQ8")

    with run_command(threads):
        if truth is None:
            nearest_rows = find_nearest_rows(base_vectors, query_vectors)
        else:
            nearest_rows = validate_nearest_rows(
                read_vectors(truth), len(query_vectors), len(base_vectors)
            )
        start_time = time.perf_counter()
        index.train(training_vectors)
        train_seconds = time.perf_counter() - start_time
        for batch in iter_batches(base_vectors, "Adding vectors"):
            index.add(base_vectors[batch])
        add_seconds = time.perf_counter() - start_time - train_seconds
        model_bytes = sum(array.nbytes for array in serialize_model(index)[1].values())
        print(
            f"{index.recipe}: {len(base_vectors):,} vectors, model {model_bytes / 1e6:.1f} MB, "
            f"trained in {train_seconds:.1f} s, added in {add_seconds:.1f} s"
        )
        print(_format_row("nprobe", "T", *(f"R@{rank}" for rank in _RANKS), "ms/query"))
        for probe_count, code_limit in product(nprobe or [0], max_codes or [0]):
            # With --max-codes and no --nprobe, the number of cells is unlimited.
            cell_limit = probe_count or (sys.maxsize if code_limit else index.nprobe)
            start_time = time.perf_counter()
            _, ids = index.search(
                query_vectors, _RANKS[-1], nprobe=cell_limit, max_codes=code_limit
            )
            query_milliseconds = 1000 * (time.perf_counter() - start_time) / len(query_vectors)
            recalls = (f"{recall_at(ids, nearest_rows, rank):.3f}" for rank in _RANKS)
            limits = ("-" if cell_limit == sys.maxsize else cell_limit, code_limit or "-")
            print(_format_row(*limits, *recalls, f"{query_milliseconds:.3f}"))


def _format_row(*cells: object) -> str:
    return "".join(f"{cell!s:>10}" for cell in cells)
