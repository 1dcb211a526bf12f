"""Chooses a collection's model, and trains it on a sample of the collection's images."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ntnindex._parallel import track_progress
from ntnindex.codebooks.codebook import Codebook
from ntnindex.errors import Error, InputError
from ntnindex.features.items import Features
from ntnindex.ingest.decode_cache import DecodeCache
from ntnindex.media.images import decode_image
from ntnindex.model.extractors import PrecomputedFeatures
from ntnindex.model.model import Model
from ntnindex.model.presets import DEFAULT_PRESET, get_max_training_images, load_builtin_model
from ntnindex.model.recipes import create_untrained_model
from ntnindex.model.training import train_model
from ntnindex.model.units import check_units
from ntnindex.sources.image_source import Decoder, DescriptorSource, FrameSource, ImageSource
from ntnindex.sources.loading import map_sources

R = TypeVar("R")
_PROBED_IMAGE_COUNT = 32  # from which the type of precomputed descriptors is determined
_CODEBOOK_SCALE_TOLERANCE = 1.5  # common conventions, such as 127, 255 and 512, differ by 2 or more


@dataclass(frozen=True)
class SourceSample:
    """Implements `TrainingImages`. An image that fails is reported when it is indexed."""

    sources: list[ImageSource]

    def __len__(self) -> int:
        return len(self.sources)

    def map(self, function: Callable[[Any], R], decode: Decoder, step: int = 1) -> Iterator[R]:
        results = self._map_sources(function, decode, step)
        return _skip_errors(track_progress(results, "Sampling images", len(self.sources[::step])))

    def find_first(self, function: Callable[[Any], R], decode: Decoder) -> R:
        return next(_skip_errors(self._map_sources(function, decode, 1)))

    def _map_sources(
        self, function: Callable[[Any], R], decode: Decoder, step: int
    ) -> Iterator[R | Error]:
        results = map_sources(
            lambda _, load: map(function, load()), self.sources[::step], lambda s: s, decode
        )
        return (result for _, result in results)


def _skip_errors(results: Iterator[R | Error]) -> Iterator[R]:
    """Raise only if every image failed."""
    first_error, has_result = None, False
    for result in results:
        if isinstance(result, Error):
            first_error = first_error or result
        else:
            has_result = True
            yield result
    if not has_result:
        raise InputError(f"no image could be read: {first_error}")


class TrainingPlan(NamedTuple):
    """A model, and the images that it has yet to be trained on, if any."""

    model: Model
    sample: SourceSample | None = None

    def run(self) -> tuple[Model, Decoder | None]:
        """Return the trained model, and a decoder that does not decode the sample again."""
        if self.sample is None:
            return self.model, None
        cache = DecodeCache(self.model.decode)
        model = train_model(self.model, self.sample, cache)
        cache.freeze()
        return model, cache


def plan_training(
    recipe: str, sources: list[ImageSource], codebook: Codebook | None = None
) -> TrainingPlan:
    order = np.random.default_rng(0).permutation(len(sources))[: get_max_training_images(recipe)]
    # Frames are decoded in sequence; all else stays shuffled.
    positions = sorted(order, key=lambda i: i if isinstance(sources[i], FrameSource) else -1)
    sample = SourceSample([sources[position] for position in positions])
    precomputed = None
    if 2 * sum(isinstance(source, DescriptorSource) for source in sources) > len(sources):
        precomputed = _probe_descriptors(sample, codebook)
    elif recipe == DEFAULT_PRESET and codebook is None:
        return TrainingPlan(load_builtin_model())
    model = create_untrained_model(recipe, sample, precomputed, codebook)
    if codebook is not None and precomputed is None:
        images = SourceSample(sample.sources[:4]).map(model.channels[0].extract, model.decode)
        _check_codebook(list(images), codebook)
    return TrainingPlan(model, sample)


def _probe_descriptors(sample: SourceSample, codebook: Codebook | None) -> PrecomputedFeatures:
    """Return the most common type of descriptors, so that a stray array does not decide it."""
    sources = [source for source in sample.sources if isinstance(source, DescriptorSource)]
    items = SourceSample(list(sources))._map_sources(_subsample, decode_image, 1)
    non_empty = list(islice(filter(len, _skip_errors(items)), _PROBED_IMAGE_COUNT))
    if not non_empty:
        raise InputError(f"no image in {sources[0].path} has any descriptors")
    by_type: defaultdict[PrecomputedFeatures, list[Features]] = defaultdict(list)
    for features in non_empty:
        by_type[PrecomputedFeatures.from_features(features)].append(features)
    precomputed = max(by_type, key=lambda key: (len(by_type[key]), sum(map(len, by_type[key]))))
    if codebook is not None and codebook.d == precomputed.d:
        _check_codebook(by_type[precomputed], codebook)
    return precomputed


def _subsample(features: Features) -> Features:
    return Features(features.descriptors[:: len(features) // 256 + 1].copy())


def _check_codebook(items: list[Features], codebook: Codebook) -> None:
    descriptors = np.concatenate([item.descriptors for item in items])
    check_units(descriptors, codebook.centroids, _CODEBOOK_SCALE_TOLERANCE, row_count=512)
