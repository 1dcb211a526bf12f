"""The channels of the `default` preset, and the files that hold their words."""

from pathlib import Path
from typing import NamedTuple

import ntnindex as ntn

VOCABULARY_DIRECTORY = Path(ntn.__file__).parent / "model" / "vocabularies"


class Channel(NamedTuple):
    file_name: str
    recipe_prefix: str  # the weight and the extractor, as a collection's recipe spells them
    extractor: ntn.DenseSIFT
    index_recipe: str


CHANNELS = (
    Channel("sift.index", "SIFT", ntn.DenseSIFT(), "NTN_probe_agree88,ASMK128_top5400"),
    Channel(
        "upright.index",
        "0.4*Upright",
        ntn.DenseSIFT(oriented=False, pixels=76_800),
        "NTN_probe_agree88,ASMK128_top2400",
    ),
)
# The same channels as a factory string, which trains its words on the collection's images.
TRAINED_RECIPE = " + ".join(
    f"{channel.recipe_prefix},{channel.index_recipe}" for channel in CHANNELS
)
