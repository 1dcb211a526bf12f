import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import skimage
from hypothesis import HealthCheck, settings
from PIL import Image

import ntnindex as ntn
from benchmarks.data import DATA_DIRECTORY
from benchmarks.peers import vlfeat as vlfeat_peer
from ntnindex import _native

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.differing_executors],
)
settings.load_profile("seeded")

SAMPLES = Path(skimage.__file__).parent / "data"  # real photos that need no download


def require_available(is_available, reason):
    """Skip the test unless `is_available`. In CI, which must run everything, fail instead."""
    if not is_available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def data():
    require_available(
        DATA_DIRECTORY.is_dir(), "the photo sets are not in ../shared/data or NTNINDEX_DATA"
    )
    return DATA_DIRECTORY


@pytest.fixture(scope="session")
def vlfeat():
    require_available(vlfeat_peer.is_available(), "VLFeat is not installed (Debian: libvlfeat-dev)")
    return vlfeat_peer


@pytest.fixture(params=_native.get_supported_isas())
def isa(request):
    """Run the test once on each instruction set of this CPU."""
    with _native.use_isa(request.param):
        yield request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def make_rotated_crop(seed):
    """Return `make_scene(seed)`, rotated and cropped."""
    return make_scene(seed).rotate(25, Image.Resampling.BICUBIC).crop((15, 10, 145, 110))


def run_cli(*arguments, code=0, **options):
    """Run the command in a subprocess, and assert its exit status."""
    command = [sys.executable, "-m", "ntnindex", *map(os.fspath, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert "Traceback" not in result.stderr
    assert result.returncode == code, result.stderr
    return result


def make_scene(seed, size=(160, 120)):
    """Return a small textured image that matches no other seed's."""
    noise = np.random.default_rng(seed).integers(0, 256, (size[1] // 6, size[0] // 6), np.uint8)
    return Image.fromarray(noise).resize(size, Image.Resampling.BICUBIC)


def write_scenes(directory, seeds):
    directory.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        make_scene(seed).save(directory / f"{seed}.png")
    return directory


@pytest.fixture(scope="session")
def model_collection(tmp_path_factory):
    """A small default collection, for tests that pass `model=`."""
    directory = tmp_path_factory.mktemp("model_collection")
    return ntn.Collection.build(
        write_scenes(directory / "photos", range(900, 912)), directory / "index"
    )


def collect_scores(collection, seeds, **options):
    """Search for each scene, and return every hit's score and inliers by name."""
    results = (collection.search(make_scene(seed), k=1000, **options) for seed in seeds)
    return [{hit.name: (hit.score, hit.inliers) for hit in hits} for hits in results]
