"""Verify a shortlist from the packed geometry of its tentative matches.

Coordinates are normalized: relative to an image's center, in units of its diagonal.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ntnindex._checks import Array, Floats, Ints
from ntnindex._native.verification import INDEPENDENT_INLIER, fit_homographies
from ntnindex.matching.geometry import pack_frames, unpack_frames

ImageSize = tuple[int, int]  # width and height in pixels
_DEFAULT_PATCH_WIDTH = 0.04  # for keypoints without a scale
_CENTER_BIAS = 5
_DIFFERENCE_STEP = 0.01
_REGION_MARGIN = 0.1  # around the inliers' bounds, as patches stop short of an object's edge


class Matches(NamedTuple):
    """Tentative correspondences between patches of the query and of the shortlisted images."""

    image_indices: Array  # into the shortlist
    query_geometry: Array  # packed frames
    image_geometry: Array
    similarities: Array  # the cosine of the two codes


@dataclass(frozen=True)
class GeometricMatch:
    """The homography from the query to one image, and its inliers, in normalized coordinates."""

    inliers: int  # the number of inliers whose patches do not overlap
    support: float  # Σ similarity² over all inliers, weighted toward the query's center
    homography: Array
    points: Floats  # (inliers, 4): x, y in the query and x, y in the image
    other_instances: tuple["GeometricMatch", ...] = ()  # of the object, in the same image

    @property
    def query_bounds(self) -> Array:
        """The minimum and maximum (x, y) of the inliers in the query."""
        return np.stack([self.points[:, :2].min(axis=0), self.points[:, :2].max(axis=0)])

    def covers(self, image_geometry: Ints, image_size: ImageSize) -> Array:
        """Return which packed frames of the image lie on the matched region of the query."""
        u, v, _, _ = unpack_frames(image_geometry, *_normalize_size(image_size))
        points = _project(np.linalg.inv(self.homography), np.stack([u, v], axis=1))
        low, high = self.query_bounds
        margin = _REGION_MARGIN * (high - low)
        return np.asarray(((points > low - margin) & (points < high + margin)).all(axis=1))

    def compute_polygon(self, query_size: ImageSize, image_size: ImageSize) -> Array:
        """Project the query's corners, clockwise from the top left, to the image's pixels."""
        corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * _normalize_size(query_size) / 2
        return _to_pixels(_project(self.homography, corners), image_size)

    def compute_pixel_matches(self, query_size: ImageSize, image_size: ImageSize) -> Array:
        """Return `points` in pixels."""
        query_points, image_points = self.points[:, :2], self.points[:, 2:]
        return np.hstack(
            [_to_pixels(query_points, query_size), _to_pixels(image_points, image_size)]
        )

    def project_to_query(
        self, image_geometry: Ints, query_size: ImageSize, image_size: ImageSize
    ) -> tuple[Array, Ints]:
        """Map packed frames of the image into the query.

        Returns the indices of those that land inside the query, and their packed frames there.
        """
        u, v, widths, angles = unpack_frames(image_geometry, *_normalize_size(image_size))
        inverse = np.linalg.inv(self.homography)
        points = _project(inverse, np.stack([u, v], axis=1))
        inside = np.flatnonzero((np.abs(points) < _normalize_size(query_size) / 2).all(axis=1))
        # The local scale and rotation as a complex number, by a finite difference at the inliers.
        offsets = np.array([[0, 0], [_DIFFERENCE_STEP, 0]])
        center, shifted = _project(inverse, self.points[:, 2:].mean(axis=0) + offsets)
        derivative = complex(*(shifted - center)) / _DIFFERENCE_STEP
        frames = np.column_stack(
            [
                _to_pixels(points[inside], query_size),
                widths[inside] * abs(derivative) * math.hypot(*query_size),
                angles[inside] + np.angle(derivative),
            ]
        )
        return inside, pack_frames(frames.astype(np.float32), query_size)


def verify_geometry(
    matches: Matches, query_size: ImageSize, image_sizes: Array
) -> list[GeometricMatch]:
    """Fit a homography for each image, whose (width, height) are the rows of `image_sizes`."""
    image_count = len(image_sizes)
    image_indices, query_geometry, image_geometry, similarities = _sort_matches(
        matches, image_count
    )
    starts = np.searchsorted(image_indices, np.arange(image_count + 1))

    query_extent = _normalize_size(query_size)
    image_extents = _normalize_size(image_sizes.T).take(image_indices, axis=1)
    x, y, query_widths, query_angles = unpack_frames(query_geometry, *query_extent)
    u, v, image_widths, image_angles = unpack_frames(image_geometry, *image_extents)
    query_widths[query_widths == 0] = image_widths[image_widths == 0] = _DEFAULT_PATCH_WIDTH
    scales, rotations = image_widths / query_widths, image_angles - query_angles
    weights = similarities**2
    columns = [x, y, query_widths, u, v, image_widths]
    columns += [scales * np.cos(rotations), scales * np.sin(rotations), weights]
    half_extent = (query_extent[0] / 2, query_extent[1] / 2)
    homographies, roles = fit_homographies(columns, starts, half_extent)

    # The subject of a query is usually central. The mean of x² + y² over the query is 1/12, so
    # this weight averages 1.
    centrality = 1 + _CENTER_BIAS * (1 / 12 - x * x - y * y)
    supports = np.bincount(image_indices, (roles > 0) * weights * centrality, image_count).tolist()
    independent = np.flatnonzero(roles == INDEPENDENT_INLIER)
    all_points = np.stack([column[independent] for column in (x, y, u, v)], axis=1)
    point_groups = np.split(all_points, np.searchsorted(independent, starts[1:-1]))
    return [
        GeometricMatch(len(points), support, homography, points)
        for points, support, homography in zip(point_groups, supports, homographies, strict=True)
    ]


def _sort_matches(matches: Matches, image_count: int) -> Matches:
    """Sort by image, then by descending similarity: the first matches seed the hypotheses."""
    # NumPy's stable sort of 8- and 16-bit keys is a radix sort.
    similarity_keys = (255 * (1 - matches.similarities.clip(0, 1))).astype(np.uint8)
    image_keys = matches.image_indices.astype(np.min_scalar_type(image_count))
    order = np.argsort(similarity_keys, kind="stable")
    order = order[np.argsort(image_keys[order], kind="stable")]
    return Matches(*(column[order] for column in matches))


def _normalize_size(size: ImageSize | Array) -> Floats:
    """Divide the width and height, along the first axis, by the diagonal."""
    return np.asarray(np.array(size) / np.hypot(*size), np.float32)


def _project(homography: Array, points: Array) -> Array:
    x, y = points.T
    u, v, depth = (row[0] * x + row[1] * y + row[2] for row in homography)
    return np.asarray(np.stack([u, v], axis=1) / np.where(depth == 0, 1e-9, depth)[:, None])


def _to_pixels(points: Array, size: ImageSize) -> Array:
    return np.asarray(points * math.hypot(*size) + np.array(size) / 2)
