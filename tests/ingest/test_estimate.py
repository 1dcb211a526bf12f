"""The estimate of a job's size, which is made before the job starts."""

import logging
import re
import shutil

import pytest

import ntnindex as ntn
from ntnindex.errors import StoreError
from ntnindex.model.presets import SIFT_RECIPE
from tests.commands import invoke_cli
from tests.conftest import make_rotated_crop, write_scenes


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    directory = write_scenes(tmp_path_factory.mktemp("photos"), range(110))
    for seed in range(6):
        make_rotated_crop(seed).save(directory / f"near{seed}.png")
    return directory


@pytest.mark.parametrize("recipe", ["default", SIFT_RECIPE, "large", "compact", "NTN64,SMK_fp16"])
def test_estimated_size_is_near_actual_size(photos, tmp_path, recipe, caplog):
    caplog.set_level(logging.INFO)
    info = ntn.Collection.build(photos, tmp_path / "index", recipe).info()
    (size,) = re.findall(r"Estimate for 116 images: about ([\d.]+) MB and 0:\d\d:\d\d", caplog.text)
    assert float(size) == pytest.approx((info["bytes"] - info["model_bytes"]) / 1e6, 0.5, 0.1)


def test_insufficient_disk_space_stops_job_before_it_starts(photos, tmp_path, monkeypatch):
    small = ntn.Collection.build(photos / "0.png", tmp_path / "small")
    usage, stages = shutil.disk_usage(tmp_path)._replace(free=500_000), []
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with ntn.progress(lambda stage, done, total: stages.append(stage)):
        with pytest.raises(StoreError, match=r"116 images need about .* has 0\.5 MB free"):
            ntn.Collection.build(photos, tmp_path / "index")
        with pytest.raises(StoreError, match="115 images need"):
            small.add(photos)
    assert (stages, len(small), (tmp_path / "index").exists()) == ([], 1, False)


def test_build_command_prints_estimate(photos, tmp_path):
    output = invoke_cli("build", photos, "-o", tmp_path / "index")
    assert output.stderr.startswith("Estimate for 116 images")
