"""Dense SIFT against reference formulas and VLFeat."""

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import ntnindex as ntn
from ntnindex import _native
from ntnindex._native.sift import Grid, OrientationPlanes, Plane
from tests.conftest import SAMPLES

IMAGE = Image.open(SAMPLES / "astronaut.png").convert("L")
TAPS = np.float32([1, 2, 4, 2, 1]) / 10


def compute_cosines(a, b):
    a, b = np.float64(a), np.float64(b)
    return (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)


def build_resampling_matrix(input_length, output_length, sigma):
    centers = (np.arange(output_length) + 0.5) * input_length / output_length - 0.5
    positions = np.arange(-30, input_length + 30)
    distances = positions - centers[:, None]
    weights = np.exp(-0.5 * (distances / sigma) ** 2) * (np.abs(distances) <= max(3 * sigma, 1))
    return (
        weights
        / weights.sum(1, keepdims=True)
        @ np.eye(input_length)[positions.clip(0, input_length - 1)]
    )


@pytest.mark.parametrize(
    "input_shape, output_shape, sigma",
    [((1, 1), (1, 1), 0.4), ((37, 50), (26, 33), 0.9), ((16, 17), (16, 17), 2.1)],
)
def test_resample_matches_gaussian_matrix(isa, rng, input_shape, output_shape, sigma):
    image = rng.choice([0, 255], input_shape)
    vertical, horizontal = (
        build_resampling_matrix(*lengths, sigma)
        for lengths in zip(input_shape, output_shape, strict=True)
    )
    result = Plane.from_pixels(image).resample(*output_shape, sigma).pixels
    np.testing.assert_allclose(result, vertical @ image @ horizontal.T, atol=1e-3)


@pytest.mark.parametrize(
    "shape, origin, stride", [((2, 2), 0, 1), ((21, 32), 0, 2), ((40, 35), 3, 7)]
)
def test_orientation_planes_match_reference(isa, rng, shape, origin, stride):
    image = rng.integers(0, 256, shape)
    dy, dx = np.gradient(image)
    octants = np.arctan2(dy, dx)[..., None] * 4 / np.pi
    bin_weights = np.maximum(1 - np.abs((octants - np.arange(8) + 4) % 8 - 4), 0)
    planes = bin_weights * np.hypot(dx, dy)[..., None]
    for axis in (0, 1):
        planes = ndimage.correlate1d(planes, TAPS, axis, mode="nearest")
    pooled = OrientationPlanes(Plane.from_pixels(image), TAPS, origin, stride)
    np.testing.assert_allclose(pooled.planes, planes[origin::stride, origin::stride], atol=0.03)
    assert pooled.mean_gradient == pytest.approx(pooled.planes[::4, ::4].sum(axis=2).mean(), 1e-5)


def compute_reference_descriptor(planes, y, x, oriented, weights):
    angle = 0
    if oriented:
        local_histogram = np.einsum(
            "i,j,ijb->b", [1, 2, 1], [1, 2, 1], planes[y - 2 : y + 3 : 2, x - 2 : x + 3 : 2]
        )
        angle = np.angle(local_histogram @ np.exp(1j * np.arange(8) * np.pi / 4)) % (2 * np.pi)
    offsets = np.arange(-3, 4, 2)
    positions = (x + 1j * y + (offsets + 1j * offsets[:, None]) * np.exp(1j * angle)).ravel()
    cells = [
        ndimage.map_coordinates(
            planes[..., b], [positions.imag, positions.real], order=1, mode="nearest"
        )
        for b in range(8)
    ]
    bins = np.arange(8) + angle * 4 / np.pi
    rotated = [np.interp(bins, np.arange(8), cell, period=8) for cell in np.transpose(cells)]
    histogram = (rotated * weights[:, None]).ravel()
    clipped = np.minimum(histogram, 0.2 * np.linalg.norm(histogram))
    return np.minimum(255 * np.sqrt(clipped / clipped.sum()), 127), histogram.sum(), angle


@pytest.mark.parametrize("oriented", [False, True])
def test_compute_descriptors_matches_reference(isa, rng, oriented):
    pooled = OrientationPlanes(Plane.from_pixels(np.asarray(IMAGE)[100:127, 150:233]), TAPS, 0, 2)
    weights = rng.uniform(0.5, 1, 16)
    points = [(y, x) for y in range(3, 10, 2) for x in range(3, 38, 2)]
    references = [
        compute_reference_descriptor(pooled.planes, y, x, oriented, weights) for y, x in points
    ]
    expected, contrasts, angles = map(np.array, zip(*references, strict=True))
    threshold = np.median(contrasts)
    is_unmasked = contrasts >= threshold

    descriptors, frames = np.zeros((72, 128), np.uint8), np.zeros((72, 4), np.float32)
    grid = Grid(4, 18, 2, 2, 4, oriented, 3, 3, threshold, tuple(weights), (5, 7), (2, 3))
    layout, row_count = pooled.compute_descriptors(
        grid, descriptors, frames, actual_contrasts := np.zeros(72, "f4"), 0
    )
    np.testing.assert_allclose(actual_contrasts[:row_count], contrasts[is_unmasked], rtol=1e-3)
    np.testing.assert_array_equal(
        layout.ravel(), np.where(is_unmasked, is_unmasked.cumsum() - 1, -1)
    )
    np.testing.assert_allclose(descriptors[:36], expected[is_unmasked], atol=0.75)
    np.testing.assert_array_equal(
        frames[:36, 1::-1], np.array(points)[is_unmasked] * (3, 2) + (7, 5)
    )
    np.testing.assert_allclose(frames[:36, 3], angles[is_unmasked], atol=1e-3)


@pytest.mark.parametrize(
    "step, sizes, cells", [(4, (4, 6, 8, 10, 12), 4), (3, (5, 6), 4), (4, (4, 8), 2)]
)
def test_phow_matches_vlfeat(vlfeat, step, sizes, cells):
    features = ntn.DenseSIFT.phow(step, sizes, cells)(IMAGE)
    vlfeat_grids = vlfeat.extract_phow(np.asarray(IMAGE), step, sizes, cells)
    for layout, (frames, descriptors) in zip(features.layouts, vlfeat_grids, strict=True):
        rows = layout.ravel()
        assert np.mean((rows >= 0) == (frames[:, 3] >= 0.005)) > 0.995
        is_unmasked = rows >= 0
        assert (
            compute_cosines(
                features.descriptors[rows[is_unmasked]], np.sqrt(descriptors[is_unmasked])
            ).mean()
            > 0.999
        )
        np.testing.assert_allclose(
            features.frames[rows[is_unmasked], :2], frames[is_unmasked, :2] + 0.5
        )


def test_dense_sift_is_rotation_invariant():
    image = np.asarray(IMAGE)[:201, :201]  # the first grid is invariant under a 90° rotation
    upright, rotated = (ntn.DenseSIFT(min_contrast=0)(x) for x in (image, np.rot90(image, -1)))
    assert compute_cosines(np.rot90(upright.grids[0], -1), rotated.grids[0]).mean() > 0.999
    upright_frames = upright.frames[np.rot90(upright.layouts[0], -1).ravel()]
    rotated_frames = rotated.frames[rotated.layouts[0].ravel()]
    np.testing.assert_allclose(
        rotated_frames[:, :2], np.c_[201 - upright_frames[:, 1], upright_frames[:, 0]], atol=1e-3
    )
    assert np.median((rotated_frames[:, 3] - upright_frames[:, 3]) % (2 * np.pi)) == pytest.approx(
        np.pi / 2, 1e-3
    )


@pytest.mark.parametrize("extractor", [ntn.DenseSIFT(), ntn.DenseSIFT.phow()])
def test_dense_sift_is_identical_across_instruction_sets(extractor):
    results = []
    for name in _native.get_supported_isas():
        with _native.use_isa(name):
            results.append(extractor(IMAGE.crop((0, 0, 301, 203))).descriptors)
    assert len(results[0]) > 3000
    assert all(np.array_equal(descriptors, results[0]) for descriptors in results)


@pytest.mark.parametrize("extractor", [ntn.DenseSIFT(), ntn.DenseSIFT.phow()])
def test_dense_sift_returns_no_descriptors_for_blank_or_tiny_image(extractor, rng):
    for image in (np.full((200, 300), 77), rng.random((1, 1)), rng.random((5, 900))):
        assert extractor(image).descriptors.shape == (0, 128)
    assert not extractor(np.full((200, 300), 77)).grids[0].any()


@pytest.mark.parametrize("shape", [(64, 20000), (60000, 200)])
def test_dense_sift_describes_long_strip(rng, shape):
    features = ntn.DenseSIFT()(rng.integers(0, 256, shape, np.uint8))
    extent = np.ptp(features.frames[:, :2], axis=0).max()
    assert 1000 < len(features) < 100_000 and extent > 0.99 * max(shape)
