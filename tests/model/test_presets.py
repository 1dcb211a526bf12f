"""The built-in vocabulary of the default preset."""

from pathlib import Path

import numpy as np
import pytest

from ntnindex.model import presets
from tests.conftest import SAMPLES


def test_builtin_model_has_channels_of_trained_recipe():
    channels = presets.load_builtin_model().channels
    assert [(c.extractor.oriented, c.weight, c.index.kernel.budget) for c in channels] == [
        (True, 1, 5400),
        (False, 0.4, 2400),
    ]
    files = Path(presets.__file__).with_name("vocabularies").iterdir()
    assert sum(file.stat().st_size for file in files) < 8_000_000


@pytest.mark.parametrize("channel_index", [0, 1])
def test_builtin_probe_finds_nearest_words_of_real_photo(channel_index):
    channel = presets.load_builtin_model().channels[channel_index]
    features, codebook = channel.extractor(SAMPLES / "motorcycle_left.png"), channel.index.codebook
    probed = codebook.assign(features, "probe", agreement=0.88)
    assert np.mean(probed == codebook.assign(features, "exact")) > 0.8


def test_builtin_vocabulary_is_unchanged():
    """Collections merge only if their words are equal, so new words need a new preset name."""
    channels = presets.load_builtin_model().channels
    assert [channel.index.fingerprint[:16] for channel in channels] == [
        "e42abefaffc68ce4",
        "2dd803f914a8e50d",
    ]
