"""Geometric verification against known transformations. Points are complex: x + iy."""

import numpy as np
import pytest

from ntnindex.matching.geometry import pack_frames, unpack_frames
from ntnindex.verification.verify import Matches, verify_geometry

SIZE, CORNERS = (640, 480), np.array([0, 640, 640 + 480j, 480j])
HOMOGRAPHIES = [
    np.array([[0.5, 0, 100], [0, 0.5, 50], [0, 0, 1]]),
    np.array([[0, -0.6, 500], [0.6, 0, 40], [0, 0, 1]]),
    np.array([[0.7, 0.15, 30], [-0.05, 0.8, 60], [0.0006, 0.0001, 1]]),
]


def project_points(homography, points):
    u, v, depth = homography @ [points.real, points.imag, np.ones(len(points))]
    return (u + 1j * v) / depth


def draw_points(rng, count):
    return rng.uniform(0, 640, count) + 1j * rng.uniform(0, 480, count)


def make_frame_pairs(rng, homography, points):
    """Return frames at `points` in the query, and their images under `homography`."""
    projected = project_points(homography, points)
    derivatives = project_points(homography, points + 1) - projected
    angles = rng.uniform(0, 6, len(points))
    return (
        np.c_[points.real, points.imag, np.full(len(points), 24), angles],
        np.c_[
            projected.real, projected.imag, 24 * abs(derivatives), angles + np.angle(derivatives)
        ],
    )


def verify_with_outliers(rng, homography, points, outlier_count):
    """Verify a shortlist of three images, of which only the second has matches."""
    inlier_frames = make_frame_pairs(rng, homography, points)
    outlier_frames = rng.uniform([0, 0, 16, 0], [640, 480, 48, 6.28], (2, outlier_count, 4))
    query_geometry, image_geometry = (
        pack_frames(np.float32([*inliers, *outliers]), SIZE)
        for inliers, outliers in zip(inlier_frames, outlier_frames, strict=True)
    )
    similarities = np.float32(rng.uniform(0.3, 0.7, len(query_geometry)))
    matches = Matches(np.ones(len(similarities), int), query_geometry, image_geometry, similarities)
    return verify_geometry(matches, SIZE, np.array([SIZE] * 3))


@pytest.mark.parametrize("homography", HOMOGRAPHIES)
def test_verify_geometry_recovers_homography_among_outliers(isa, rng, homography):
    first, match, last = verify_with_outliers(rng, homography, draw_points(rng, 100), 500)
    assert first.inliers == last.inliers == 0
    assert 80 <= match.inliers <= 102
    expected = project_points(homography, CORNERS)
    np.testing.assert_allclose(
        match.compute_polygon(SIZE, SIZE), np.c_[expected.real, expected.imag], atol=4
    )


def test_verify_geometry_discounts_overlapping_and_random_matches(rng):
    cluster = 300 + 200j + draw_points(rng, 200) / 80  # within 8 pixels
    assert verify_with_outliers(rng, np.eye(3), cluster, 0)[1].inliers == 1
    assert verify_with_outliers(rng, np.eye(3), cluster[:0], 2000)[1].inliers < 6


def verify_single_image(query_frames, image_frames, similarities, image_size=SIZE):
    matches = Matches(
        np.zeros(len(similarities), int),
        pack_frames(np.float32(query_frames), SIZE),
        pack_frames(np.float32(image_frames), image_size),
        np.float32(similarities),
    )
    return verify_geometry(matches, SIZE, np.array([image_size]))[0]


def test_support_sums_centered_squared_similarities_of_all_inliers(rng):
    points = draw_points(rng, 30).repeat(2)  # every second inlier overlaps another
    similarities = rng.uniform(0.3, 1, 60)
    match = verify_single_image(*make_frame_pairs(rng, np.eye(3), points), similarities)
    centrality = 1 + 5 * (1 / 12 - abs((points - 320 - 240j) / 800) ** 2)
    assert match.inliers <= 30
    assert match.support == pytest.approx((similarities**2 * centrality).sum(), rel=2e-3)


def test_verify_geometry_seeds_hypotheses_from_most_similar_matches(rng):
    """The weak matches are consistent too, and outnumber the hypotheses that are tried."""
    weak_frames = make_frame_pairs(rng, HOMOGRAPHIES[0], draw_points(rng, 80))
    strong_frames = make_frame_pairs(rng, HOMOGRAPHIES[1], draw_points(rng, 20))
    frames = np.concatenate([weak_frames, strong_frames], axis=1)
    match = verify_single_image(*frames, [0.3] * 80 + [0.9] * 20)
    polygon = match.compute_polygon(SIZE, SIZE) @ [1, 1j]
    np.testing.assert_allclose(polygon, project_points(HOMOGRAPHIES[1], CORNERS), atol=4)


def test_geometric_match_reports_pixels_of_image_with_other_size(rng):
    homography, image_size = np.array([[0, -1.5, 800], [1.5, 0, 300], [0, 0, 1]]), (900, 1600)
    frames = make_frame_pairs(rng, homography, draw_points(rng, 60))
    match = verify_single_image(*frames, np.ones(60), image_size)
    polygon = match.compute_polygon(SIZE, image_size) @ [1, 1j]
    np.testing.assert_allclose(polygon, project_points(homography, CORNERS), atol=4)
    x, y, u, v = match.compute_pixel_matches(SIZE, image_size).T
    assert len(x) > 50
    np.testing.assert_allclose(u + 1j * v, project_points(homography, x + 1j * y), atol=4)


def test_project_to_query_inverts_frames_inside_query(rng):
    homography, inside_points = HOMOGRAPHIES[1], 20 + 20j + 0.9 * draw_points(rng, 60)
    match = verify_single_image(*make_frame_pairs(rng, homography, inside_points), np.ones(60))
    outside_points = [-30 + 200j, 670 + 200j, 300 - 30j, 300 + 510j]
    expected, image_frames = make_frame_pairs(rng, homography, np.r_[outside_points, inside_points])
    image_geometry = pack_frames(np.float32(image_frames), SIZE)
    indices, query_geometry = match.project_to_query(image_geometry, SIZE, SIZE)
    assert indices.tolist() == list(range(4, 64))
    x, y, widths, angles = unpack_frames(query_geometry, 0.8, 0.6)
    np.testing.assert_allclose(800 * (x + 1j * y) + 320 + 240j, inside_points, atol=3)
    np.testing.assert_allclose(800 * widths, 24, rtol=0.13)
    np.testing.assert_allclose(np.exp(1j * angles), np.exp(1j * expected[4:, 3]), atol=0.06)
