"""Trains each channel of a model on a sample of images."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any, Protocol, TypeVar

import numpy as np
from PIL import ImageOps

from ntnindex._parallel import run_concurrently
from ntnindex.features.content import Content
from ntnindex.features.items import Features
from ntnindex.indexes.match_kernel import MatchKernelIndex, VocabularySizing
from ntnindex.media.images import DecodedImage, ImageLike
from ntnindex.model.channel import Channel
from ntnindex.model.model import Model
from ntnindex.model.presets import SMALL_COLLECTION_SIZE

R = TypeVar("R")
Decoder = Callable[[ImageLike], DecodedImage]
_CENTER_IMAGE_COUNT = 64
# No query resembles the augmented images, so their words may overfit.
_AUGMENTED_SIZING = VocabularySizing(descriptors_per_word=8, iterations=2)


class TrainingImages(Protocol):
    """A sample that is loaded anew on each pass. Both methods skip images that fail."""

    def __len__(self) -> int: ...

    def map(self, function: Callable[[Any], R], decode: Decoder, step: int = 1) -> Iterator[R]:
        """Apply `function` to the content of every `step`-th image, on all threads."""

    def find_first(self, function: Callable[[Any], R], decode: Decoder) -> R:
        """Return the first result of `function`."""


def train_model(model: Model, images: TrainingImages, decode: Decoder) -> Model:
    return Model(run_concurrently(lambda c: _train_channel(c, images, decode), model.channels))


def _train_channel(channel: Channel, images: TrainingImages, decode: Decoder) -> Channel:
    index, view_count = channel.index.empty_copy(), 0
    if len(images) < SMALL_COLLECTION_SIZE and channel.can_verify and not channel.is_precomputed:
        view_count = 3
        if isinstance(index, MatchKernelIndex) and index.has_auto_vocabulary_size:
            index, view_count = index.with_vocabulary_sizing(_AUGMENTED_SIZING), 1
    channel = replace(channel, index=index)
    if channel.is_global:
        items = images.map(channel.extract, decode, len(images) // _CENTER_IMAGE_COUNT + 1)
        rows = np.concatenate([item.descriptors for item in items])
        # Shrunk towards 0, because the mean of a few images is mostly those images.
        channel = replace(channel, center=rows.sum(axis=0) / (len(rows) + 4))
    if not index.is_trained:
        index.train(channel.prepare_items(_FeatureStream(channel, images, decode, view_count)))
    return channel


def _iter_augmented_images(content: Content) -> Iterator[Content]:
    """Yield images with the same statistics as `content`, but none of the same patches.

    A word is the mean of its descriptors. Trained on a few images, it leaves their summed
    residuals near zero, or opposite to each other, and nothing matches.
    """
    assert isinstance(content, DecodedImage)
    mirrored = ImageOps.mirror(content.image)
    yield replace(content, image=ImageOps.invert(mirrored))
    yield replace(content, image=mirrored)
    yield replace(content, image=ImageOps.invert(content.image))


@dataclass(frozen=True)
class _FeatureStream:
    """A re-iterable of the sample's features, so that they never all need to be in memory."""

    channel: Channel
    images: TrainingImages
    decode: Decoder
    view_count: int  # of augmented images that replace each image; 0 for the image itself

    def __len__(self) -> int:
        return len(self.images)

    def __iter__(self) -> Iterator[Features]:
        def extract_views(content: Content) -> list[Features]:
            views = list(islice(_iter_augmented_images(content), self.view_count)) or [content]
            return list(map(self.channel.extract, views))

        return chain.from_iterable(self.images.map(extract_views, self.decode))
