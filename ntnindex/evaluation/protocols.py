"""Evaluation of a collection by each benchmark's own protocol."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from ntnindex._files.paths import PathLike, validate_path
from ntnindex._parallel import track_progress
from ntnindex.collection import Collection
from ntnindex.errors import ImageError, InputError
from ntnindex.evaluation.labels import EvaluatedQuery, GroundTruth, IndexedPaths, Protocol
from ntnindex.evaluation.metrics import average_precision, count_positives_at, precision_at
from ntnindex.evaluation.truth import read_truth
from ntnindex.search.searcher import DEFAULT_SHORTLIST_SIZE

_RECALL_RANKS = (1, 5, 10, 20)
_UKBENCH_DEPTH = 4
_RANKING_DEPTHS = {"ukbench": _UKBENCH_DEPTH, "places": _RECALL_RANKS[-1]}  # others: every image
_MAX_LISTED_ERRORS = 10


def evaluate(
    collection: Collection, truth: PathLike, verify: int = DEFAULT_SHORTLIST_SIZE
) -> dict[str, float]:
    """Search `collection` with a benchmark's queries, and average the protocol's metrics.

    Every image is ranked: those with no score follow the hits, in order of name. A query's own
    file is removed from its ranking, except where the protocol counts it (UKBench, Oxford5k and
    Paris6k).

    Parameters
    ----------
    collection : Collection
        The database images. It must contain every positive.
    truth : str or path
        A JSON list of objects with the keys `query`, `positives`, and optionally `box` and `junk`;
        a `gnd_*.pkl` or `gnd_*.mat` file; a directory of Oxford's `*_query.txt` files; or a
        directory of images named as in Holidays, UKBench or place recognition (`@east@north@`).
    verify : int
        The number of top images to verify geometrically, as for `Collection.search`.

    Returns
    -------
    dict of str to float
        `queries`, the number of queries, and the mean of each metric: `mAP` and `mP@k`, or `R@k`,
        in percent, or UKBench's `N-S score` from 0 to 4. A query without positives is left out of
        `mAP` and `mP@k`, and counts as a miss in `R@k`.

    Raises
    ------
    InputError
        If `truth` is unreadable or invalid, or a positive is not in `collection`.
    ImageError
        If any query cannot be searched. The message names the queries.
    """
    indexed_paths: IndexedPaths = dict.fromkeys(collection) | collection.files()
    ground_truth = read_truth(validate_path(truth), indexed_paths)
    _check_positives(ground_truth, indexed_paths, truth)
    protocol, queries = ground_truth
    all_names = sorted(indexed_paths)
    max_junk_count = max(len(labels.junk) for query in queries for labels in query.labels.values())
    depth = min(_RANKING_DEPTHS.get(protocol, len(all_names)) + max_junk_count, len(all_names))
    results = collection.search_many(
        [query.path for query in queries], depth, [query.box for query in queries], verify
    )
    metric_values, errors = defaultdict(list), []
    for hits, query in zip(
        track_progress(results, "Searching", len(queries)), queries, strict=True
    ):
        if hits.error is not None:
            message = str(hits.error)
            errors.append(message if query.path.name in message else f"{query.path}: {message}")
            continue
        ranking = _complete_ranking([hit.name for hit in hits], all_names, depth)
        for metric, value in compute_metrics(protocol, ranking, query):
            metric_values[metric].append(value)
    if errors:
        raise ImageError(
            f"{len(errors):,} of {len(queries):,} queries of {truth} failed, so the metrics would "
            f"be wrong: {'; '.join(errors[:_MAX_LISTED_ERRORS])}"
        )
    means = {metric: float(np.mean(values)) for metric, values in metric_values.items()}
    return {"queries": len(queries)} | means


def compute_metrics(
    protocol: Protocol, ranking: Sequence[str], query: EvaluatedQuery
) -> Iterator[tuple[str, float]]:
    """Yield the name and value of each metric of `protocol` for one query."""
    for difficulty, labels in query.labels.items():
        if protocol == "places":
            for k in _RECALL_RANKS:
                yield f"R@{k}", 100 * bool(count_positives_at(k, ranking, *labels))
        elif protocol == "ukbench":
            yield "N-S score", count_positives_at(_UKBENCH_DEPTH, ranking, *labels)
        elif labels.positives:
            yield f"mAP {difficulty}".strip(), 100 * average_precision(ranking, *labels)
            for k in (1, 5, 10) if protocol == "revisited" else (1,):
                yield f"mP@{k} {difficulty}".strip(), 100 * precision_at(k, ranking, *labels)


def _check_positives(
    ground_truth: GroundTruth, indexed_paths: IndexedPaths, path: PathLike
) -> None:
    all_labels = [labels for query in ground_truth.queries for labels in query.labels.values()]
    positives = {name for labels in all_labels for name in labels.positives}
    # Recall is defined, as 0, if each query is alone at its position.
    has_self_matches = ground_truth.protocol == "places" and any(junk for _, junk in all_labels)
    if not positives and not has_self_matches:
        raise InputError(f"no query of {path} has a positive")
    if missing_names := positives - indexed_paths.keys():
        raise InputError(
            f"{len(missing_names):,} positives of {path} are not in the index, such as "
            f"{min(missing_names)!r}; indexed names look like {min(indexed_paths, default='')!r}"
        )


def _complete_ranking(hit_names: list[str], all_names: list[str], depth: int) -> list[str]:
    """Extend `hit_names` to `depth` with the images that a search omits because they score 0."""
    ranked_names = set(hit_names)
    unranked_names = (name for name in all_names if name not in ranked_names)
    return hit_names + list(islice(unranked_names, depth - len(hit_names)))
