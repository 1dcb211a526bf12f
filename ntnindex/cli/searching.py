"""The commands that search an index."""

import itertools
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import ntnindex as ntn
from ntnindex.cli.options import Html, IndexPath, Json, OverwriteFile, Scheduler, Threads
from ntnindex.cli.terminal import escape_controls, run_command
from ntnindex.errors import InputError

if TYPE_CHECKING:
    from ntnindex.sources.image_source import ImageSource

Verify = Annotated[
    int | None,
    typer.Option(min=0, metavar="N", help="Verify the geometry of the best N; 0 turns it off."),
]


def _make_verify_option(verify: int | None) -> dict[str, Any]:
    return {} if verify is None else {"verify": verify}


def _parse_box(text: str | None) -> list[float] | None:
    if text is None:
        return None
    try:
        left, top, right, bottom = map(float, text.split(","))
    except ValueError:
        message = f"expected X1,Y1,X2,Y2, got {text!r}"
        raise typer.BadParameter(message, param_hint="--box") from None
    return [left, top, right, bottom]


def _parse_where(text: str | None) -> dict[str, Any] | None:
    def make_object(items: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(result := dict(items)) < len(items):
            raise ValueError("a key is repeated; combine its conditions, or use $and")
        return result

    if text is None:
        return None
    try:
        if not isinstance(where := json.loads(text, object_pairs_hook=make_object), dict):
            raise ValueError(f"got {text!r:.60}")
    except (ValueError, RecursionError) as error:
        message = f"""expected a JSON object such as '{{"sku": "17"}}': {error}"""
        raise typer.BadParameter(message, param_hint="--where") from None
    return where


def print_hits(query: str, hits: "list[ntn.Hit]") -> None:
    print(escape_controls(query))
    if not hits:
        print("  Not found: nothing resembles it.")
    elif hits[0].verified is False:
        print("  Not found: no image passed verification. The most similar are:")
    for rank, hit in enumerate(hits, 1):
        verdicts = {True: f"verified, {hit.inliers} inliers", False: "no match", None: "unchecked"}
        name = escape_controls(hit.name)
        print(f"{rank:>4}  {hit.score:.4f}  {verdicts[hit.verified]:<22}  {name}")


def search(
    index: IndexPath,
    queries: Annotated[list[str], typer.Argument(metavar="QUERY...", help="Photos of the object.")],
    k: Annotated[int, typer.Option("-k", min=1, metavar="N", help="Hits for each query.")] = 10,
    box: Annotated[
        str | None, typer.Option(metavar="X1,Y1,X2,Y2", help="The part of the query, in pixels.")
    ] = None,
    verify: Verify = None,
    where: Annotated[
        str | None, typer.Option(metavar="JSON", help="Search only images with this metadata.")
    ] = None,
    group_by: Annotated[
        str | None, typer.Option(metavar="KEY", help="The best hit for each value of this key.")
    ] = None,
    as_json: Json = False,
    html: Html = None,
    overwrite: OverwriteFile = False,
    threads: Threads = None,
    scheduler: Scheduler = None,
) -> None:
    """Find the images that show what a photo shows."""
    options: dict[str, Any] = {"where": _parse_where(where), "group_by": group_by}
    options |= _make_verify_option(verify)
    query_box, reported_results, failed_names = _parse_box(box), [], []
    with run_command(threads, scheduler):
        collection = ntn.Collection.open(index)
        if html:
            from ntnindex.report.html import validate_report_path

            validate_report_path(html, overwrite, map(Path, queries), [collection.path])
        named_queries, lookahead = itertools.tee(_iter_queries(queries))
        sources = (source for _, source in lookahead)
        results = collection.search_many(sources, k, itertools.repeat(query_box), **options)
        for hits, (name, source) in zip(results, named_queries, strict=True):
            if hits.error:
                failed_names.append(name)
            if as_json:
                error = {"error": str(hits.error)} if hits.error else {}
                print(json.dumps({"query": name, "hits": [hit.to_json() for hit in hits]} | error))
            elif hits.error:
                print(escape_controls(name))
                print(escape_controls(f"  Not searched: {hits.error}"))
            else:
                print_hits(name, hits)
            if html:
                reported_results.append((source, hits))
        if html:
            ntn.write_html(html, reported_results, query_box, overwrite=overwrite)
    if failed_names:
        names = ", ".join(failed_names)
        raise InputError(f"{len(failed_names):,} of the queries could not be searched: {names}")


def _iter_queries(paths: list[str]) -> "Iterator[tuple[str, ImageSource]]":
    """A descriptor file or a document is one query for each image in it."""
    from ntnindex.sources.image_source import (
        is_descriptor_file,
        is_document_file,
        list_image_sources,
        parse_path_argument,
    )
    from ntnindex.sources.loading import IMAGE_ERRORS

    for path in paths:
        queries = [(path, parse_path_argument(Path(path)))]
        if is_descriptor_file(Path(path)) or is_document_file(Path(path)):
            with suppress(*IMAGE_ERRORS):  # the search then reports it
                queries = [(s.make_name(path), s) for s in list_image_sources(Path(path))]
        yield from queries


def evaluate(
    index: IndexPath,
    truth: Annotated[
        Path, typer.Argument(metavar="TRUTH", help="A truth.json, or a benchmark's own.")
    ],
    verify: Verify = None,
    as_json: Json = False,
    threads: Threads = None,
    scheduler: Scheduler = None,
) -> None:
    """Measure mean average precision against ground truth."""
    with run_command(threads, scheduler):
        result = ntn.evaluate(ntn.Collection.open(index), truth, **_make_verify_option(verify))
    measures = ", ".join(f"{key} {value:.2f}" for key, value in result.items() if key != "queries")
    print(json.dumps(result) if as_json else f"{measures}, over {result['queries']} queries")
