"""Finds further instances of a verified object in the same image."""

import numpy as np

from ntnindex._checks import Array
from ntnindex.verification.verify import GeometricMatch, ImageSize, Matches, verify_geometry

MAX_INSTANCES = 32
_MIN_REGION_OVERLAP = 0.5  # of the smaller of two instances' regions in the query


def find_other_instances(
    matches: Matches,
    first_instances: dict[int, GeometricMatch],
    query_size: ImageSize,
    image_sizes: Array,
    min_inliers: int,
) -> dict[int, list[GeometricMatch]]:
    """Refit each image of `first_instances` without the matches that its instances cover.

    A fit counts only if it uses the same region of the query as the first. Otherwise it is
    another plane of the same scene.
    """
    instances: dict[int, list[GeometricMatch]] = {index: [] for index in first_instances}
    latest = first_instances
    for _ in range(MAX_INSTANCES - 1):
        if not latest:
            break
        # The remaining matches, grouped by the position of their image in `latest`.
        positions = np.full(len(image_sizes), -1)
        positions[list(latest)] = np.arange(len(latest))
        rows = np.flatnonzero(positions[matches.image_indices] >= 0)
        groups = [rows[matches.image_indices[rows] == index] for index in latest]
        rows = np.concatenate(
            [
                group[~instance.covers(matches.image_geometry[group], tuple(image_sizes[index]))]
                for group, (index, instance) in zip(groups, latest.items(), strict=True)
            ]
        )
        matches = Matches(*(column[rows] for column in matches))
        renumbered = matches._replace(image_indices=positions[matches.image_indices])
        fits = verify_geometry(renumbered, query_size, image_sizes[list(latest)])
        latest = {i: fit for i, fit in zip(latest, fits, strict=True) if fit.inliers >= min_inliers}
        for index, fit in latest.items():
            overlap = _compute_overlap(first_instances[index].query_bounds, fit.query_bounds)
            if overlap >= _MIN_REGION_OVERLAP:
                instances[index].append(fit)
    return instances


def _compute_overlap(first: Array, second: Array) -> float:
    """Return the area of the intersection of two (min, max) boxes over the smaller one's."""
    extent = np.minimum(first[1], second[1]) - np.maximum(first[0], second[0])
    smaller_area = min(np.prod(box[1] - box[0]) for box in (first, second))
    return float(extent.clip(0).prod() / max(smaller_area, 1e-12))
