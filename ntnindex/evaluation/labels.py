"""Ground truth in terms of a collection's image names."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from ntnindex._files.paths import get_file_identity

Protocol: TypeAlias = Literal["map", "revisited", "ukbench", "places"]
IndexedPaths: TypeAlias = Mapping[str, Path | None]  # by name; None for an image without a file


class Labels(NamedTuple):
    positives: list[str]
    junk: list[str]  # removed from the ranking


@dataclass(frozen=True)
class EvaluatedQuery:
    """A query image and its labels for each difficulty, which is "" if the protocol has one."""

    path: Path
    box: list[float] | None
    labels: dict[str, Labels]


class GroundTruth(NamedTuple):
    protocol: Protocol
    queries: list[EvaluatedQuery]


def exclude_self_matches(
    queries: Sequence[EvaluatedQuery], indexed_paths: IndexedPaths
) -> list[EvaluatedQuery]:
    """Relabel as junk each indexed image that is the query's own file, also through a link."""
    names_by_identity = defaultdict(list)
    for name, path in indexed_paths.items():
        if path is not None and (identity := get_file_identity(path)) is not None:
            names_by_identity[identity].append(name)

    def relabel_query(query: EvaluatedQuery) -> EvaluatedQuery:
        own_names = names_by_identity.get(get_file_identity(query.path) or "", [])
        labels = {
            difficulty: Labels(
                [name for name in positives if name not in own_names],
                junk + [name for name in own_names if name not in junk],
            )
            for difficulty, (positives, junk) in query.labels.items()
        }
        return replace(query, labels=labels)

    return [relabel_query(query) for query in queries]
