"""Chooses image pairs for structure from motion."""

import logging
import re
from functools import partial

from ntnindex._checks import validate_int
from ntnindex._files.outputs import OutputKind
from ntnindex._files.paths import (
    PathLike,
    PathOrPaths,
    get_file_identity,
    normalize_paths,
    validate_path,
)
from ntnindex._parallel import track_progress
from ntnindex.collection import Collection
from ntnindex.errors import InputError
from ntnindex.sources.scan import Scan, scan_sources
from ntnindex.workflows.components import find_components
from ntnindex.workflows.external_names import find_common_root, make_external_names
from ntnindex.workflows.pair_files import Pair, check_pair_format, is_pair_file, write_pairs
from ntnindex.workflows.workflow_source import (
    SourcedImage,
    WorkflowSource,
    list_indexed_images,
    list_scanned_images,
)

log = logging.getLogger("ntnindex")


def pairs(
    source: PathOrPaths | Collection,
    output: PathLike | None = None,
    k: int = 20,
    *,
    queries: PathOrPaths | None = None,
    sequential: int = 0,
    overwrite: bool = False,
) -> list[Pair]:
    """Pair each image with the most similar others, for hloc or COLMAP.

    Parameters
    ----------
    source : path, iterable of paths, or Collection
        An index, or anything that `Collection.build` takes.
    output : str or path-like, optional
        A `.txt`, `.csv` or `.json` file to write.
    k : int
        The number of partners for each image.
    queries : path or iterable of paths, optional
        Pair only these, and only with the other images of `source`.
    sequential : int
        Also pair each image with this many that follow it by name.
    overwrite : bool
        Replace an existing `output` that is not a pairs file.

    Returns
    -------
    list of (str, str)
        Best first for each image. Files are named by their paths relative to the one directory
        that contains all sources and queries, which is logged.

    Raises
    ------
    InputError
        If `output` would replace an input or another file, or cannot hold one of the names; or
        if no image can be searched. One that fails among others is logged and left out.
    """
    k, sequential = validate_int(k, "k", 1), validate_int(sequential, "sequential", 0)
    workflow_source = WorkflowSource(source)
    query_scan = Scan() if queries is None else scan_sources(normalize_paths(queries))
    images = workflow_source.list_images()
    query_images = _use_indexed_paths(list_scanned_images(query_scan), images)
    for reason in query_scan.failures.values():
        log.warning("Skipped: %s", reason)
    if queries is not None and not query_images:
        raise InputError(f"no query could be read: {next(iter(query_scan.failures.values()))}")
    root = find_common_root(images + query_images)
    query_names = make_external_names(query_images, root)
    all_names = {*make_external_names(images, root), *query_names}
    if output is not None:
        check_pair_format(validate_path(output), sorted(all_names))
        kind = OutputKind("a pairs file", partial(is_pair_file, known_names=all_names))
        output = workflow_source.validate_output(output, kind, overwrite, query_scan.input_paths)

    with workflow_source.open_or_build() as collection:
        if workflow_source.collection is None:  # only the readable files have been indexed
            images = list_indexed_images(collection)
        names = dict(zip((i.name for i in images), make_external_names(images, root), strict=True))
        excluded = set(query_names) & set(names.values())
        if query_images:
            sources = [image.source for image in query_images]
            results = collection.search_many(sources, k + len(excluded), expand=False)
        else:  # verifying twice as many as are needed lets the geometry choose among them
            results, query_names = collection.similar_many(names, k, 2 * k), list(names.values())
        partners, first_error = {}, None
        for name, hits in zip(
            query_names, track_progress(results, "Pairing", len(query_names)), strict=True
        ):
            first_error = first_error or hits.error
            if not hits.error:
                hit_names = (names[hit.name] for hit in hits if hit.name in names)
                partners[name] = [other for other in hit_names if other not in excluded][:k]
    if first_error and not partners:
        raise InputError(f"no image could be paired: {first_error}") from first_error

    ordered_names = sorted(partners, key=_make_natural_sort_key) if sequential else []
    for position, name in enumerate(ordered_names):
        partners[name] += ordered_names[position + 1 : position + 1 + sequential]
    result = [(name, other) for name in partners for other in dict.fromkeys(partners[name])]
    if not query_images and len(components := find_components(query_names, result)) > 1:
        log.warning(
            "The pairs leave %d unconnected groups, the largest of %d images; %r is outside it. "
            "Raise -k, or add --sequential.",
            *(len(components), len(components[0]), components[1][0]),
        )
    if root:
        log.info("The names in the pairs are relative to %s.", root)
    if output is not None:
        write_pairs(output, result)
    return result


def _use_indexed_paths(
    queries: list[SourcedImage], images: list[SourcedImage]
) -> list[SourcedImage]:
    """Replace a query by the source's image if both are one file, to avoid a self-pair."""

    def get_key(image: SourcedImage) -> tuple[object, str]:
        return image.source.path and get_file_identity(image.source.path), image.source.part

    by_key = {get_key(image): image for image in images if queries and image.source.path}
    return [by_key.get(key, query) if (key := get_key(query))[0] else query for query in queries]


def _make_natural_sort_key(name: str) -> list[object]:
    """Order 9.jpg before 10.jpg."""
    pieces = re.split(r"(\d+)", name)
    return [int(piece) if position % 2 else piece for position, piece in enumerate(pieces)]
