"""Parses recipes of several channels, such as "SIFT,NTN,ASMK128 + 0.4*Upright,NTN,ASMK64"."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from ntnindex.codebooks.codebook import Codebook
from ntnindex.errors import MismatchError, RecipeError
from ntnindex.factory import build_index
from ntnindex.features.deep import DINOv2
from ntnindex.features.sift import DenseSIFT
from ntnindex.indexes.match_kernel import MatchKernelIndex
from ntnindex.indexes.recipe_parser import RecipeParser
from ntnindex.media.images import decode_image
from ntnindex.model.channel import Channel
from ntnindex.model.custom_extractors import CUSTOM_FUNCTIONS, CustomExtractor, run_custom_function
from ntnindex.model.extractors import RECIPE_EXTRACTORS, Extractor, PrecomputedFeatures
from ntnindex.model.model import Model
from ntnindex.model.presets import get_presets
from ntnindex.model.training import TrainingImages


def validate_recipe_name(recipe: object, presets: Iterable[str]) -> str:
    presets = list(presets)
    if not isinstance(recipe, str) or not (recipe in presets or "," in recipe):
        raise RecipeError(
            f"the recipe {recipe!r} is neither a preset ({', '.join(presets)}) "
            f"nor a factory string such as 'NTN16384,ASMK128'"
        )
    return recipe


def create_untrained_model(
    recipe: str,
    images: TrainingImages,
    precomputed: PrecomputedFeatures | None = None,
    codebook: Codebook | None = None,
) -> Model:
    """Return the model that will be trained on `images`, which hold `precomputed` if given."""
    presets = get_presets(len(images), precomputed is not None)
    texts = presets.get(validate_recipe_name(recipe, presets), recipe).split(" + ")
    channels = [_parse_channel(text, images, precomputed) for text in texts]
    if codebook is None:
        return Model(channels)
    index = channels[0].index
    if len(channels) > 1 or not isinstance(index, MatchKernelIndex):
        raise RecipeError("a codebook needs a recipe of one match kernel, such as 'NTN,ASMK128'")
    if codebook.d != index.d:
        raise MismatchError(
            f"the codebook has dimension {codebook.d}, and the descriptors {index.d}"
        )
    return Model([replace(channels[0], index=index.with_codebook(codebook))])


def _parse_channel(
    text: str, images: TrainingImages, precomputed: PrecomputedFeatures | None
) -> Channel:
    """Parse [WEIGHT*][EXTRACTOR,]INDEX."""
    match = re.fullmatch(r"(?s)\s*(?:(\d+(?:\.\d+)?)\*)?(.*)", text)
    assert match
    parser, weight = RecipeParser(match[2]), float(match[1] or 1)
    extractor = precomputed or _parse_extractor(parser, images)
    is_global = isinstance(extractor, DINOv2) and extractor.whole
    if not is_global and not parser.remainder.startswith("NTN"):
        raise parser.make_error(
            "NTN and a number of words, as precomputed descriptors need no extractor"
            if precomputed
            else "an extractor (SIFT, Upright, PHOW, DINOv2, or a name given to "
            "register_extractor), or NTN and a number of words"
        )
    return Channel(extractor, build_index(extractor.d, parser), weight)


def _parse_extractor(parser: RecipeParser, images: TrainingImages) -> Extractor:
    for pattern, create_extractor in RECIPE_EXTRACTORS.items():
        if match := parser.accept(pattern):
            return create_extractor(match[1])
    for name, versions in CUSTOM_FUNCTIONS.items():
        if parser.accept(name):  # only its output tells the dimension
            extract = partial(run_custom_function, name, max(versions))
            features = images.find_first(extract, partial(decode_image, color=True))
            return CustomExtractor(name, max(versions), features.d)
    return DenseSIFT()
