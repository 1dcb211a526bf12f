"""The preset recipes, and the built-in vocabulary of `default`."""

from functools import cache
from pathlib import Path

from ntnindex._files.checksummed import ChecksummedFile, select_prefix
from ntnindex.index_files import restore_model, translate_format_errors
from ntnindex.model.channel import Channel
from ntnindex.model.extractors import RECIPE_EXTRACTORS
from ntnindex.model.model import Model

DEFAULT_PRESET = "default"
_UPRIGHT_WEIGHT = 0.4
# The channels of `default`. Given as a recipe, they train their words on the collection.
SIFT_RECIPE = (
    "SIFT,NTN_probe_agree88,ASMK128_top5400"
    f" + {_UPRIGHT_WEIGHT}*Upright,NTN_probe_agree88,ASMK128_top2400"
)
SMALL_COLLECTION_SIZE = 48  # below it, words that are fitted to the images cancel their residuals
_MAX_TRAINING_IMAGES = {"compact": 2048, "large": 1024}
_MIN_IMAGES_FOR_256_AXES = 384  # with a margin for blank images
_IMAGES_PER_WHITENED_AXIS = 64


def get_max_training_images(recipe: str) -> int:
    return _MAX_TRAINING_IMAGES.get(recipe, 256)


def get_presets(image_count: int, is_precomputed: bool = False) -> dict[str, str]:
    """Return each preset's factory string, for training on `image_count` images."""
    large, compact = _make_large_recipe(image_count), _make_compact_recipe(image_count)
    if not is_precomputed:
        best = f"{SIFT_RECIPE} + 0.02*DINOv2_whole,SQfp16"
        return {DEFAULT_PRESET: SIFT_RECIPE, "best": best, "large": large, "compact": compact}
    # Few keypoints give few words, and aggregating within those would merge unrelated points.
    kernel = "SMK128_burstiness" if image_count < SMALL_COLLECTION_SIZE else "ASMK128"
    large = large.split(" + ")[0].removeprefix("SIFT,")
    return {DEFAULT_PRESET: f"NTN_agree92,{kernel}", "large": large, "compact": compact}


def _make_large_recipe(image_count: int) -> str:
    """Under 16 KB an image. A segment spends 8 bytes on each word, so few images get fewer."""
    word_count = min(max(80 * image_count, 1024), 65536)
    return (
        f"SIFT,NTN_upto{word_count}_probe_agree88,ASMK64_top760_distinct"
        f" + 0.2*Upright,NTN_upto{word_count // 3}_probe_agree88,ASMK64_top140_distinct"
    )


def _make_compact_recipe(image_count: int) -> str:
    """One code of 128 bytes for each image."""
    # The training images are also the ones searched for: whitening more than a few axes would
    # flatten what distinguishes them.
    whitened_count = max(image_count // _IMAGES_PER_WHITENED_AXIS, 1)
    if image_count >= _MIN_IMAGES_FOR_256_AXES:
        return f"NTN256,VLAD_intra,PCAWR256_top{whitened_count},SQ4"
    # Random axes complete those that few images can give, and signs need no training.
    return f"NTN,VLAD_intra,PCAWR960_top{whitened_count},RaBitQ"


@cache
def load_builtin_model() -> Model:
    """Return the model of `default`. `benchmarks/vocabulary/train.py` writes its files."""
    channels = []
    for name, pattern, weight in (
        ("sift", r"SIFT(\d*)", 1.0),
        ("upright", r"Upright(\d*)", _UPRIGHT_WEIGHT),
    ):
        file = ChecksummedFile(Path(__file__).with_name("vocabularies") / f"{name}.index")
        with translate_format_errors(file):
            index = restore_model(file.meta["model"], select_prefix("model", file.arrays))
        channels.append(Channel(RECIPE_EXTRACTORS[pattern](None), index, weight))
    return Model(channels)
