"""Ground truth of standard benchmarks, in the formats that their authors distribute."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from ntnindex.errors import InputError
from ntnindex.evaluation.labels import (
    EvaluatedQuery,
    GroundTruth,
    IndexedPaths,
    Labels,
    exclude_self_matches,
)
from ntnindex.media.images import SUFFIXES
from ntnindex.media.pickles import read_pickle
from ntnindex.sources.directories import is_excluded_name, walk_directory

_PLACE_RADIUS_METERS = 25
_UKBENCH_GROUP_SIZE, _HOLIDAYS_GROUP_SIZE = 4, 100
# For each difficulty, the keys of a `gnd` entry that hold the positives and the junk.
_CLASSIC_KEYS = {"": (["ok"], ["junk"])}
_REVISITED_KEYS = {
    "easy": (["easy"], ["junk", "hard"]),
    "medium": (["easy", "hard"], ["junk"]),
    "hard": (["hard"], ["junk", "easy"]),
}


class _StemResolver:
    """Resolves the images that ground truth names without a directory or a suffix."""

    def __init__(self, indexed_paths: IndexedPaths, truth_path: Path) -> None:
        self._indexed_paths, self._image_directory = indexed_paths, truth_path.parent / "jpg"
        self._names_by_stem: defaultdict[str, list[str]] = defaultdict(list)
        for name in indexed_paths:
            self._names_by_stem[PurePosixPath(name).stem].append(name)

    def resolve_name(self, stem: str) -> str:
        """Return the indexed name, or else `stem`, which `evaluate` reports if it is a positive."""
        names = self._names_by_stem.get(stem, [stem])
        if len(names) > 1:
            raise InputError(f"{stem} is ambiguous: it matches {', '.join(names)}")
        return names[0]

    def resolve_names(self, stems: Iterable[str]) -> list[str]:
        return [self.resolve_name(stem) for stem in stems]

    def resolve_path(self, stem: str) -> Path:
        """Return the indexed file, or else the path in the dataset's standard layout."""
        default_path = self._image_directory / f"{stem}.jpg"
        return self._indexed_paths.get(self.resolve_name(stem)) or default_path


def read_gnd_file(path: Path, indexed_paths: IndexedPaths) -> GroundTruth:
    """Read a `gnd_*.pkl` or `gnd_*.mat` of Oxford, Paris, Holidays or their revisited versions."""
    if path.suffix.lower() == ".pkl":
        content, index_base = read_pickle(path), 0
    else:
        from scipy.io import loadmat

        content, index_base = loadmat(path, simplify_cells=True), 1
    resolver = _StemResolver(indexed_paths, path)
    stems = [str(stem) for stem in np.atleast_1d(content["imlist"])]

    def get_stems(indexes: Any) -> list[str]:
        offsets = [int(index) - index_base for index in np.ravel(indexes)]
        if invalid_offsets := [offset for offset in offsets if not 0 <= offset < len(stems)]:
            raise InputError(
                f"{path} has the image index {invalid_offsets[0] + index_base}; "
                f"expected {index_base} to {len(stems) - 1 + index_base}"
            )
        return [stems[offset] for offset in offsets]

    def get_names(entry: Any, keys: list[str]) -> list[str]:
        return resolver.resolve_names(stem for key in keys for stem in get_stems(entry[key]))

    entries = [content["gnd"]] if isinstance(content["gnd"], dict) else content["gnd"]
    if "qimlist" in content:
        query_stems = [str(stem) for stem in np.atleast_1d(content["qimlist"])]
    else:
        query_stems = get_stems(content["qidx"])
    # The revisited queries share a directory with the database images, but are not among them.
    excluded_names = resolver.resolve_names(set(query_stems) - set(stems))
    is_revisited = "easy" in entries[0]
    label_keys = _REVISITED_KEYS if is_revisited else _CLASSIC_KEYS
    queries = []
    for stem, entry in zip(query_stems, entries, strict=True):
        labels = {
            difficulty: Labels(
                get_names(entry, positive_keys), get_names(entry, junk_keys) + excluded_names
            )
            for difficulty, (positive_keys, junk_keys) in label_keys.items()
        }
        box = np.ravel(entry.get("bbx", [])).tolist() or None
        queries.append(EvaluatedQuery(resolver.resolve_path(stem), box, labels))
    if is_revisited:
        return GroundTruth("revisited", exclude_self_matches(queries, indexed_paths))
    return GroundTruth("map", queries)  # Oxford and Paris define the query's image as a positive


def read_benchmark_directory(directory: Path, indexed_paths: IndexedPaths) -> GroundTruth:
    """Read Oxford's text files, or derive the labels from the names of the image files."""
    resolver = _StemResolver(indexed_paths, directory)
    query_files = [
        path for path in sorted(directory.glob("*_query.txt")) if not is_excluded_name(path.name)
    ]
    if query_files:
        return GroundTruth("map", [_read_oxford_query(path, resolver) for path in query_files])
    failures: dict[Path, str] = {}
    paths = sorted(
        path for path in walk_directory(directory, failures) if path.suffix.lower() in SUFFIXES
    )
    if failures:
        raise InputError(next(iter(failures.values())))

    def has_stems(pattern: str) -> bool:
        return bool(paths) and all(re.fullmatch(pattern, path.stem) for path in paths)

    if has_stems("@.*"):
        queries = _label_by_position(paths, list(indexed_paths))
        return GroundTruth("places", exclude_self_matches(queries, indexed_paths))
    if has_stems(r"ukbench\d{5}"):  # the N-S score counts the query
        return GroundTruth("ukbench", _label_by_group(paths, _UKBENCH_GROUP_SIZE, resolver))
    if has_stems(r"\d{6}"):
        return GroundTruth(
            "map", exclude_self_matches(_label_holidays(paths, resolver), indexed_paths)
        )
    raise InputError(
        f"{directory} holds neither *_query.txt files nor only images named as in Holidays "
        f"(100000.jpg), UKBench (ukbench00000.jpg) or place recognition (@east@north@...)"
    )


def _read_oxford_query(query_file: Path, resolver: _StemResolver) -> EvaluatedQuery:
    def read_tokens(label: str) -> list[str]:
        path = query_file.with_name(query_file.name.removesuffix("query.txt") + f"{label}.txt")
        try:
            return path.read_text("utf-8-sig").split()
        except UnicodeDecodeError as error:
            raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error

    tokens = read_tokens("query")
    try:
        left, top, right, bottom = map(float, tokens[1:])
    except ValueError as error:
        raise InputError(
            f"{query_file} must hold NAME X1 Y1 X2 Y2, got {' '.join(tokens)!r:.80}"
        ) from error
    labels = Labels(
        resolver.resolve_names(read_tokens("good") + read_tokens("ok")),
        resolver.resolve_names(read_tokens("junk")),
    )
    if not labels.positives:
        raise InputError(f"{query_file} has no positives: its good and ok files are both empty")
    path = resolver.resolve_path(tokens[0].removeprefix("oxc1_"))
    return EvaluatedQuery(path, [left, top, right, bottom], {"": labels})


def _label_by_group(
    paths: list[Path], group_size: int, resolver: _StemResolver
) -> list[EvaluatedQuery]:
    """Make each image a query whose positives are its group of consecutive numbers."""
    group_ids = [int(path.stem.removeprefix("ukbench")) // group_size for path in paths]
    groups: defaultdict[int, list[str]] = defaultdict(list)
    for path, group_id in zip(paths, group_ids, strict=True):
        groups[group_id].append(resolver.resolve_name(path.stem))
    return [
        EvaluatedQuery(path, None, {"": Labels(groups[group_id], [])})
        for path, group_id in zip(paths, group_ids, strict=True)
    ]


def _label_holidays(paths: list[Path], resolver: _StemResolver) -> list[EvaluatedQuery]:
    """The first image of each group is its query."""
    queries = []
    for query in _label_by_group(paths, _HOLIDAYS_GROUP_SIZE, resolver):
        if int(query.path.stem) % _HOLIDAYS_GROUP_SIZE == 0:
            own_name = resolver.resolve_name(query.path.stem)
            positives = [name for name in query.labels[""].positives if name != own_name]
            queries.append(EvaluatedQuery(query.path, None, {"": Labels(positives, [own_name])}))
    return queries


def _label_by_position(paths: list[Path], names: list[str]) -> list[EvaluatedQuery]:
    from scipy.spatial import KDTree

    tree = KDTree(np.reshape([_parse_position(name) for name in names], (-1, 2)))
    positions = [_parse_position(path.name) for path in paths]
    neighbor_lists = tree.query_ball_point(positions, _PLACE_RADIUS_METERS)
    return [
        EvaluatedQuery(path, None, {"": Labels([names[index] for index in neighbors], [])})
        for path, neighbors in zip(paths, neighbor_lists, strict=True)
    ]


def _parse_position(name: str) -> tuple[float, float]:
    if not (match := re.match(r"@(-?[\d.]+)@(-?[\d.]+)@", PurePosixPath(name).name)):
        raise InputError(f"{name} is not named @east@north@...")
    return float(match[1]), float(match[2])
