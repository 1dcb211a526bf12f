"""`Model`: a collection's channels, and their stored form."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ntnindex._checks import Array
from ntnindex._files.checksummed import add_prefix, select_prefix
from ntnindex.index_files import restore_model, serialize_model
from ntnindex.indexes.match_kernel import MatchKernelIndex
from ntnindex.media.images import DecodedImage, ImageLike, decode_image
from ntnindex.model.channel import Channel
from ntnindex.model.custom_extractors import CustomExtractor
from ntnindex.model.extractors import deserialize_extractor, needs_color, serialize_extractor


@dataclass(frozen=True)
class Model:
    channels: list[Channel]

    @property
    def fingerprint(self) -> list[object]:
        """Equal for models whose codes can be mixed."""
        return [
            (c.extractor, c.index.fingerprint, c.weight, np.asarray(c.center).tolist())
            for c in self.channels
        ]

    @property
    def takes_descriptors(self) -> bool:
        return self.channels[0].is_precomputed

    @property
    def custom_extractors(self) -> list[tuple[str, int]]:
        extractors = (channel.extractor for channel in self.channels)
        return [(e.name, e.version) for e in extractors if isinstance(e, CustomExtractor)]

    @cached_property
    def min_inliers(self) -> int:
        """To verify a hit. Chance reaches about 12, or 7 with under 1,000 postings an image."""
        kernels = [c.index.kernel for c in self.channels if isinstance(c.index, MatchKernelIndex)]
        is_sparse = all(kernel.distinct and kernel.budget for kernel in kernels)
        return 10 if is_sparse and sum(kernel.budget or 0 for kernel in kernels) <= 1000 else 15

    def decode(
        self, image: ImageLike, box: Sequence[float] | None = None, color: bool = False
    ) -> DecodedImage:
        """Decode once, with enough pixels and color for every channel."""
        areas = [channel.extractor.pixels for channel in self.channels]
        color = color or any(needs_color(channel.extractor) for channel in self.channels)
        return decode_image(image, None if None in areas else max(filter(None, areas)), box, color)

    def serialize(self) -> tuple[dict[str, Any], dict[str, Array]]:
        descriptions, arrays = [], dict[str, Array]()
        for channel_index, channel in enumerate(self.channels):
            index, channel_arrays = serialize_model(channel.index)
            name, settings = serialize_extractor(channel.extractor)
            descriptions.append(
                {"extractor": name, "settings": settings, "index": index, "weight": channel.weight}
            )
            if channel.center is not None:
                channel_arrays["centre"] = channel.center
            arrays |= add_prefix(str(channel_index), channel_arrays)
        return {"channels": descriptions}, arrays

    @classmethod
    def deserialize(cls, meta: dict[str, Any], arrays: dict[str, Array]) -> "Model":
        channels = []
        for channel_index, description in enumerate(meta["channels"]):
            extractor = deserialize_extractor(description["extractor"], description["settings"])
            channel_arrays = select_prefix(str(channel_index), arrays)
            index = restore_model(description["index"], channel_arrays)
            center = channel_arrays.get("centre")
            channels.append(Channel(extractor, index, description["weight"], center))
        return cls(channels)
