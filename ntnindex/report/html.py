"""Self-contained HTML pages."""

import os
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from ntnindex._files.atomic import open_atomic
from ntnindex._files.outputs import OutputKind
from ntnindex._files.paths import PathLike, validate_path
from ntnindex._parallel import map_ordered
from ntnindex.errors import InputError
from ntnindex.media import images
from ntnindex.report.thumbnails import make_thumbnail
from ntnindex.search.hits import Hit, Hits
from ntnindex.search.query import QueryLike
from ntnindex.sources.image_source import ImageSource, MemorySource, parse_path_argument
from ntnindex.storage.protected_files import validate_collection_output


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(1024)
    return head.startswith(b"<!doctype html>") and b"<title>ntnindex: " in head


def validate_report_path(
    path: PathLike, overwrite: bool, inputs: Iterable[Path], collection_paths: Collection[Path]
) -> Path:
    if validate_path(path).suffix.lower() in images.SUFFIXES:
        raise InputError(f"{path} is an image's name; give the page a name that ends in .html")
    kind = OutputKind("a report of ntnindex", _is_report)
    return validate_collection_output(path, kind, overwrite, inputs, collection_paths)


def _render_page(path: Path, template: str, **values: object) -> None:
    environment = Environment(
        loader=PackageLoader("ntnindex.report", "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    text = environment.get_template(template).render(**values)
    with open_atomic(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def write_html(
    path: PathLike,
    results: Iterable[tuple[QueryLike, Sequence[Hit]]],
    box: Sequence[float] | None = None,
    *,
    overwrite: bool = False,
) -> None:
    """Write search results as one page with thumbnails, outlines and matched points.

    Parameters
    ----------
    path : str or path-like
        The HTML file.
    results : iterable of (query, hits)
        Each query as it was given to `Collection.search`, with its hits.
    box : (x1, y1, x2, y2), optional
        Drawn on every query.
    overwrite : bool
        Replace an existing file that is not such a page.

    Raises
    ------
    InputError
        If `path` is a query, an indexed file, inside an index, or another existing file.
    """
    searches = [(_make_query_source(query), hits) for query, hits in results]
    all_hits = [hit for _, hits in searches for hit in hits]
    input_paths = [_get_query_path(source) for source, _ in searches]
    input_paths += [hit.path for hit in all_hits]
    owners: list[Hit | Hits] = [
        *all_hits,
        *(hits for _, hits in searches if isinstance(hits, Hits)),
    ]
    collection_paths = {owner._collection_path for owner in owners if owner._collection_path}
    path = validate_report_path(path, overwrite, filter(None, input_paths), collection_paths)
    sections = [
        {
            "name": source.make_name(source.path.name) if source.path else f"Query {number}",
            "thumbnail": make_thumbnail(source),
            "error": getattr(hits, "error", None) is not None,
            "hits": list(map_ordered(lambda h: (h, make_thumbnail(h._source, h.size)), hits)),
        }
        for number, (source, hits) in enumerate(searches, 1)
    ]
    _render_page(path, "search.html", searches=sections, box=box)


def _make_query_source(query: QueryLike) -> ImageSource:
    if isinstance(query, ImageSource):
        return query
    if isinstance(query, str | os.PathLike):
        return parse_path_argument(query)
    if getattr(query, "closed", True) is False and query.seekable():  # type: ignore[union-attr]
        query.seek(0)  # type: ignore[union-attr]  # the search has read it to its end
    return MemorySource(query)


def _get_query_path(source: ImageSource) -> Path | None:
    """Return the query's file, also if it was given as an open file or a PIL image."""
    if not isinstance(source, MemorySource):
        return source.path
    name = getattr(source.image, "filename", None) or getattr(source.image, "name", None)
    return Path(os.fsdecode(name)) if isinstance(name, str | bytes | os.PathLike) else None


def write_groups(path: Path, groups: list[list[str]], sources: dict[str, ImageSource]) -> None:
    """Write groups of duplicates to a path that `validate_report_path` has returned."""
    thumbnails = [
        list(map_ordered(lambda name: (name, make_thumbnail(sources.get(name))), group))
        for group in groups
    ]
    _render_page(path, "duplicates.html", groups=thumbnails)
