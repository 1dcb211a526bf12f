import numpy as np

from ntnindex.matching.geometry import pack_frames, unpack_frames


def test_pack_frames_round_trip_is_accurate_and_unbiased(rng):
    frames = np.float32(rng.uniform([0, 0, 8, -6], [640, 480, 400, 6], (5000, 4)))
    x, y, widths, angles = unpack_frames(pack_frames(frames, (640, 480)), 0.8, 0.6)
    errors_in_steps = np.array(
        [
            (800 * x + 320 - frames[:, 0]) * 512 / 640,
            (800 * y + 240 - frames[:, 1]) * 512 / 480,
            6 * np.log2(800 * widths / frames[:, 2]),
            np.angle(np.exp(1j * (angles - frames[:, 3]))) * 64 / np.pi,
        ]
    )
    assert np.abs(errors_in_steps).max() < 0.501
    np.testing.assert_allclose(errors_in_steps.mean(axis=1), 0, atol=0.02)


def test_pack_frames_preserves_unknown_width():
    packed = pack_frames(np.float32([[10, 20, 0, 0]]), (640, 480))
    assert unpack_frames(packed, 0.8, 0.6)[2] == 0
