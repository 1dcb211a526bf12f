"""The project's own ground-truth format: a JSON list of queries."""

import json
import math
from collections import Counter
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any
from unicodedata import normalize

from ntnindex.errors import InputError
from ntnindex.evaluation.labels import (
    EvaluatedQuery,
    GroundTruth,
    IndexedPaths,
    Labels,
    exclude_self_matches,
)

_KEYS = ("query", "box", "positives", "junk")


def read_json_truth(path: Path, indexed_paths: IndexedPaths) -> GroundTruth:
    """Read and validate `path`. A mistake that would change the metrics raises `InputError`."""
    try:
        entries = json.loads(path.read_bytes(), object_pairs_hook=_build_object)
    except ValueError as error:
        raise InputError(f"{path} is not JSON: {error}") from error
    if not isinstance(entries, list):
        raise InputError(f"{path} must hold a list of queries, got {type(entries).__name__}")
    names_by_nfc = {normalize("NFC", name): name for name in indexed_paths}

    def resolve_name(name: str) -> str:
        """macOS stores accents in file names decomposed, and editors write them composed."""
        return name if name in indexed_paths else names_by_nfc.get(normalize("NFC", name), name)

    descriptions = [f"entry {number} of {path}" for number in range(1, len(entries) + 1)]
    queries = exclude_self_matches(
        [
            _parse_entry(entry, description, path.parent, resolve_name)
            for entry, description in zip(entries, descriptions, strict=True)
        ],
        indexed_paths,
    )
    for query, entry, description in zip(queries, entries, descriptions, strict=True):
        if entry["positives"] and not query.labels[""].positives:
            raise InputError(
                f"the only positive of {description} is the query itself, which is never counted; "
                "list other images of the same object"
            )
        _check_junk(query, description, indexed_paths)
    return GroundTruth("map", queries)


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Reject a repeated key, of which `json` would keep only the last value."""
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"an object has the key {key!r} {count} times")
    return dict(pairs)


def _parse_entry(
    entry: Any, description: str, base_directory: Path, resolve_name: Callable[[str], str]
) -> EvaluatedQuery:
    if not isinstance(entry, dict):
        raise InputError(f'{description} must be an object with a "query", got {entry!r:.60}')
    if unknown_keys := [key for key in entry if key not in _KEYS]:
        raise InputError(
            f"{description} has the unknown key {unknown_keys[0]!r}; "
            f"expected only {', '.join(map(repr, _KEYS))}"
        )
    if not isinstance(entry.get("query"), str) or not entry["query"]:
        raise InputError(f'{description} needs a "query": the path of an image')
    positives = _validate_names(entry.get("positives"), "positives", description)
    junk = [] if entry.get("junk") is None else _validate_names(entry["junk"], "junk", description)
    labels = Labels(list(map(resolve_name, positives)), list(map(resolve_name, junk)))
    box = entry.get("box")
    if box is not None and not _is_box(box):
        raise InputError(
            f'{description} needs "box" to be null or [X1, Y1, X2, Y2] with X1 < X2 and Y1 < Y2, '
            f"got {box!r:.60}"
        )
    return EvaluatedQuery(base_directory / entry["query"], box, {"": labels})


def _validate_names(names: Any, key: str, description: str) -> list[str]:
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise InputError(f'{description} needs "{key}" to be a list of names, got {names!r:.60}')
    return names


def _is_box(box: Any) -> bool:
    return (
        isinstance(box, list)
        and len(box) == 4
        and all(type(edge) in (int, float) and math.isfinite(edge) for edge in box)
        and box[0] < box[2]
        and box[1] < box[3]
    )


def _check_junk(query: EvaluatedQuery, description: str, indexed_paths: IndexedPaths) -> None:
    positives, junk = query.labels[""]
    if conflicts := set(positives) & set(junk):
        raise InputError(f'{description} lists {min(conflicts)!r} in both "positives" and "junk"')
    for name in junk:
        # A misspelled name leaves the intended image in the ranking. The query may be unindexed.
        if name not in indexed_paths and PurePosixPath(name).name != query.path.name:
            raise InputError(
                f'{description} lists {name!r} in "junk", which is not in the index; '
                f"indexed names look like {min(indexed_paths, default='')!r}"
            )
