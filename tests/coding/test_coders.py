"""The coders with the walk, on video frames, and with tuned searches."""

import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import softmax

import ntnindex as ntn
from ntnindex.coding.clips import Clip, propagate_hints
from ntnindex.coding.coders import GMMCoder, KernelCoder, LLCCoder, VQCoder
from ntnindex.coding.tuning import compute_agreement, tune
from ntnindex.errors import InputError
from ntnindex.pooling import LLC, VLAD, FisherVector
from tests.models import (
    compute_posteriors,
    extract_sample_features,
    make_random_mixture,
    make_smooth_grid,
    to_dense_matrix,
    train_sample_models,
)


def get_sample_patch(name, size=48):
    return extract_sample_features(name).grids[0][40 : 40 + size, 40 : 40 + size]


@pytest.mark.parametrize("search, tolerance", [("exact", 1e-4), ("walk", 0.02), ("auto", 0.02)])
@pytest.mark.parametrize("dim", [1, 19, 64])
def test_gmm_coder_matches_posterior_formula(isa, rng, search, tolerance, dim):
    mixture, grid = make_random_mixture(rng, 23, dim), make_smooth_grid(rng, 9, 14, dim)
    grid[0, 0, 0], grid[5, 5] = 14, 4  # one value and one norm exceed the 16-bit range
    item = ntn.Features.from_grid(grid, rng.random((9, 14)) < 0.9)
    codes = GMMCoder(mixture, search, best=23)(item)
    np.testing.assert_allclose(
        to_dense_matrix(codes, 23), compute_posteriors(item.descriptors, mixture), atol=tolerance
    )
    assert (np.diff(codes.weights) <= 0).all()


def test_gmm_coder_does_not_quantize_narrow_components(rng):
    means = np.repeat(100 * rng.normal(size=(4, 8)), 3, axis=0) + 0.01 * rng.normal(size=(12, 8))
    mixture = ntn.Mixture(np.ones(12), means, np.full((12, 8), 1e-3))
    rows = np.float32(np.repeat(means, 5, axis=0) + 0.03 * rng.normal(size=(60, 8)))
    codes = GMMCoder(mixture, best=12)(rows)
    np.testing.assert_allclose(
        to_dense_matrix(codes, 12), compute_posteriors(rows, mixture), atol=2e-3
    )


@pytest.mark.parametrize("scale", [1, 0.013])
def test_kernel_coder_walk_recovers_mass(isa, scale):
    centroids, grid = (
        train_sample_models()[0].centroids[:300] * scale,
        get_sample_patch("motorcycle_left.png", 24) * scale,
    )
    gamma = 0.01 / scale**2
    codes = KernelCoder(ntn.Codebook(centroids), "walk", gamma=gamma, best=300)(grid)
    expected = softmax(-gamma / 2 * cdist(grid.reshape(-1, 128), centroids, "sqeuclidean"), axis=1)
    assert np.minimum(to_dense_matrix(codes, 300), expected).sum(axis=1).mean() > 0.98


@pytest.mark.parametrize("search", ["auto", "probe"])
def test_kernel_coder_reaches_agreement_on_float_descriptors(search):
    codebook = ntn.Codebook(train_sample_models()[0].centroids * 0.013)
    coder = KernelCoder(codebook, search, gamma=0.01 / 0.013**2, best=32)
    grid = get_sample_patch("motorcycle_left.png") * 0.013
    exact = coder.with_search("exact")(grid)
    assert compute_agreement(coder(grid), exact, is_soft=True).mean() > 0.99


def test_soft_walk_adapts_degree_to_agreement():
    """Wide kernels spread their mass over more words than the initial degree covers."""
    item, codebook = extract_sample_features("motorcycle_left.png"), train_sample_models()[0]
    coder = KernelCoder(codebook, gamma=0.001, best=1)
    exact = coder.with_search("exact")(item).weights
    # Missed mass increases the weight of the best word proportionally.
    assert np.mean(exact / coder.with_search("walk", effort=24)(item).weights) < 0.98
    assert np.mean(exact / coder.with_search("walk", agreement=0.99)(item).weights) > 0.985


@pytest.mark.parametrize("search", ["bounds", "walk"])
@pytest.mark.parametrize("name", ["vq", "llc", "gmm"])
def test_tune_generalizes_to_another_image(name, search):
    codebook, pca, mixture = train_sample_models()
    coder = {
        "vq": VQCoder(codebook),
        "llc": LLCCoder(codebook, strict=True),
        "gmm": GMMCoder(mixture),
    }[name]
    validation, query = (get_sample_patch(f"motorcycle_{side}.png") for side in ("left", "right"))
    validation, query = (pca(validation), pca(query)) if name == "gmm" else (validation, query)
    exact, distance_counts = coder.with_search("exact")(query), []
    for agreement in (0.85, 0.97):
        codes = coder.with_search(tune(coder, [validation], agreement, search))(query)
        assert -0.03 < compute_agreement(codes, exact, coder.is_soft).mean() - agreement < 0.07
        distance_counts.append(codes.evaluated)
    assert distance_counts[0] < distance_counts[1] < exact.evaluated


def test_tune_rejects_unreachable_or_invalid_targets(rng):
    coder, grid = LLCCoder(ntn.Codebook(rng.normal(size=(200, 3)))), make_smooth_grid(rng, 9, 9, 3)
    for items, search, message in [
        (grid, "bounds", "no delta reaches"),
        (grid[0], "walk", "grids"),
        ([], "bounds", "no descriptors"),
        (grid, "exact", "'bounds', 'walk'"),
    ]:
        with pytest.raises(InputError, match=message):
            tune(coder, items, 1, search)


def make_masked_frames(rng):
    """Return five frames of one shape and two of another."""
    grids = [*make_smooth_grid(rng, 5, 8, 6, 4), *make_smooth_grid(rng, 2, 4, 10, 4)]
    return [ntn.Features.from_grid(grid, rng.random(grid.shape[:2]) < 0.8) for grid in grids]


@pytest.mark.parametrize("neighborhood", [4, 6, 26])
def test_stream_yields_codes_per_frame(rng, neighborhood):
    codebook, frames = ntn.Codebook(rng.normal(size=(50, 4))), make_masked_frames(rng)
    coder = VQCoder(codebook, "bounds", delta=1, neighbours=neighborhood)
    for frame, codes in zip(frames, coder.stream(Clip(iter(frames), window=3)), strict=True):
        np.testing.assert_array_equal(codes.words[:, 0], codebook.assign(frame, "exact"))


@pytest.mark.parametrize("pooling_class, reduce", [(VLAD, np.sum), (LLC, np.max)])
def test_clip_pools_all_frames(rng, pooling_class, reduce):
    codebook, frames = ntn.Codebook(rng.normal(size=(20, 4))), make_masked_frames(rng)
    options = {"power": 1, "l2": False, "pyramid": [1, 2]}
    expected = reduce(
        [pooling_class(codebook, "exact", **options)(frame) for frame in frames], axis=0
    )
    options |= {"strict": True} if pooling_class is LLC else {}
    for search in ("exact", "bounds"):
        actual = pooling_class(codebook, search, delta=1, neighbours=6, **options)(
            Clip(iter(frames))
        )
        np.testing.assert_allclose(actual, expected, atol=1e-4)
    assert not pooling_class(codebook)(Clip([])).any()


def test_bounds_across_frames_saves_distances_on_static_scene():
    codebook, clip = (
        train_sample_models()[0],
        Clip([get_sample_patch("motorcycle_left.png", 24)] * 4),
    )
    within_frames, across_frames = (
        VLAD(codebook, "bounds", neighbours=n).describe(clip) for n in (4, 6)
    )
    assert across_frames.evaluated < 0.4 * within_frames.evaluated


@pytest.mark.parametrize("kind", ["hard", "soft"])
def test_stream_hints_improve_walk_agreement(kind):
    codebook, grid = train_sample_models()[0], get_sample_patch("motorcycle_left.png")
    coder = VQCoder(codebook) if kind == "hard" else KernelCoder(codebook, gamma=0.05, best=1)
    coder, mask = coder.with_search("walk", effort=4), np.arange(48 * 48).reshape(48, 48) > 9
    frames = [
        ntn.Features.from_grid(np.roll(grid, 4 * shift, 1), mask) for shift in range(5, -1, -1)
    ]
    *_, previous, last = coder.stream(frames)
    hinted = coder._code(frames[-1], None, propagate_hints(previous.words[:, 0], *frames[-2:]))
    np.testing.assert_array_equal(last.words, hinted.words)
    exact = coder.with_search("exact")(frames[-1]).words
    assert np.mean(last.words == exact) > np.mean(coder(frames[-1]).words == exact) + 0.05


@pytest.mark.parametrize("motion", [(0, 0), (0, 1), (0, 4), (0, -4), (4, 0), (-4, 0)])
def test_stream_hints_improve_walk_agreement_for_any_motion(motion):
    coder = VQCoder(train_sample_models()[0], "walk", effort=4)
    grid = extract_sample_features("motorcycle_right.png").grids[0]
    frames = [np.roll(grid, np.multiply(motion, index), (0, 1)) for index in range(5, -1, -1)]
    *_, last = coder.stream(frames)
    exact = coder.with_search("exact")(grid).words
    assert np.mean(last.words == exact) > np.mean(coder(grid).words == exact) + 0.05


def test_propagate_hints_looks_ahead_on_alternate_points():
    grid, mask = np.zeros((4, 5, 1)), np.arange(20).reshape(4, 5) > 0
    previous, current = ntn.Features.from_grid(grid, mask), ntn.Features.from_grid(grid)
    hints = propagate_hints(np.arange(1, 20, dtype=np.int32), previous, current)
    expected = [[-1, 13, 2, 3, 4], [17, 6, 19, 8, 9], [10, 11, 12, 13, 14], [15, 16, 17, 18, 19]]
    np.testing.assert_array_equal(hints.reshape(4, 5), expected)
    assert propagate_hints(hints, current, ntn.Features.from_grid(grid[:3])) is None


@pytest.mark.parametrize("search", ["auto", "bounds"])
def test_clip_streams_in_bounded_memory(rng, search):
    fisher = FisherVector(make_random_mixture(rng, 8, 64), search, neighbours=26)
    frame = make_smooth_grid(rng, 16, 16, 64)
    tracemalloc.start()
    pooled = fisher.describe(Clip(frame + 0 for _ in range(300)))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert pooled.descriptors == 300 * 256
    assert peak_bytes < 60 * frame.nbytes
