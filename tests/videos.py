"""Video files for tests."""

import av
import numpy as np

from tests.conftest import make_scene


def write_clip(path, seeds):
    """Write one second of each seed's scene."""
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", 10, width=160, height=120, bit_rate=10**6)
        for seed in np.repeat(seeds, 10):
            container.mux(stream.encode(av.VideoFrame.from_image(make_scene(seed).convert("RGB"))))
        container.mux(stream.encode())
