"""Geometric verification of each query's shortlist, from the positions in the postings."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ntnindex._checks import Longs
from ntnindex._parallel import map_ordered
from ntnindex.matching.entries import Entries
from ntnindex.search.context import SearchContext
from ntnindex.search.query import Query
from ntnindex.search.rank import Ranking
from ntnindex.search.shards import ShardGroup
from ntnindex.verification.instances import find_other_instances
from ntnindex.verification.verify import GeometricMatch, ImageSize, Matches, verify_geometry

_SUPPORT_WEIGHT = 1 / 400  # of the geometric support in the final score


class Shortlist(NamedTuple):
    entries: dict[int, Entries]  # the query's, by channel
    query_size: ImageSize
    ids: Longs


@dataclass
class QueryState:
    """One query's ranking and verification results, which each stage refines."""

    query: Query
    ranking: Ranking
    min_inliers: int
    matches: dict[int, GeometricMatch] = field(default_factory=dict)  # by id
    expansion_ids: list[int] = field(default_factory=list)

    @property
    def verified_ids(self) -> list[int]:
        return [i for i, match in self.matches.items() if match.inliers >= self.min_inliers]

    def add_support(self, matches: dict[int, GeometricMatch]) -> None:
        gains = np.array([_SUPPORT_WEIGHT * match.support for match in matches.values()])
        self.ranking = self.ranking.add_scores(np.fromiter(matches, np.int64), gains)


def verify_shortlists(
    context: SearchContext, shortlists: list[Shortlist], find_instances: bool = False
) -> list[dict[int, GeometricMatch]]:
    """Return, by id, the best homography of each shortlisted image that has keypoints."""
    context.load_records(i for entries, _, ids in shortlists if entries for i in ids.tolist())
    requests = []
    for entries, _, ids in shortlists:
        with_keypoints = [i for i in ids.tolist() if entries and context.records[i].size[0]]
        requests.append((entries, np.sort(np.array(with_keypoints, np.int64))))
    if not any(len(ids) for _, ids in requests):
        return [{} for _ in requests]
    groups = context.map_shards(ShardGroup.find_matches, requests)

    def verify_request(index: int) -> dict[int, GeometricMatch]:
        if not (ids := requests[index][1].tolist()):
            return {}
        parts = (part for group in groups for part in group[index])
        matches = Matches(*map(np.concatenate, zip(*parts, strict=True)))
        sizes = np.array([context.records[image_id].size for image_id in ids])
        query_size, min_inliers = shortlists[index].query_size, context.model.min_inliers
        results = verify_geometry(matches, query_size, sizes)
        if find_instances:
            verified = {i: match for i, match in enumerate(results) if match.inliers >= min_inliers}
            instances = find_other_instances(matches, verified, query_size, sizes, min_inliers)
            for position, others in instances.items():
                results[position] = replace(results[position], other_instances=tuple(others))
        return dict(zip(ids, results, strict=True))

    return list(map_ordered(verify_request, range(len(requests))))
