"""`Channel`: one extractor, and the index that encodes its descriptors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ntnindex._checks import Floats
from ntnindex.errors import MismatchError
from ntnindex.features.content import Content
from ntnindex.features.deep import DINOv2
from ntnindex.features.items import Features
from ntnindex.indexes.base import Index
from ntnindex.indexes.match_kernel import MatchKernelIndex
from ntnindex.indexes.scanning import can_read_queries, encode_for_storage, encode_query
from ntnindex.model.extractors import Extractor, PrecomputedFeatures
from ntnindex.model.units import check_units

_SPARSE_ASSIGNMENTS = 3  # a query's keypoints are too few to lose any at a cell boundary
_IMAGE_SCALE_TOLERANCE = 8  # loose, as unnormalized descriptors vary between images


@dataclass(frozen=True)
class Channel:
    extractor: Extractor
    index: Index[Any]  # holds no items
    weight: float = 1.0  # of its similarity in a score
    center: Floats | None = None  # subtracted from global descriptors, which share a large mean

    @property
    def is_global(self) -> bool:
        return isinstance(self.extractor, DINOv2) and self.extractor.whole

    @property
    def is_precomputed(self) -> bool:
        return isinstance(self.extractor, PrecomputedFeatures)

    @property
    def is_match_kernel(self) -> bool:
        return isinstance(self.index, MatchKernelIndex)

    @property
    def can_verify(self) -> bool:
        """Whether its postings give tentative matches with their geometry."""
        return isinstance(self.index, MatchKernelIndex) and self.index.kernel.vector == "direction"

    @property
    def can_expand(self) -> bool:
        """Whether an image's stored codes can serve as a query."""
        return can_read_queries(self.index) and (self.is_match_kernel or self.is_global)

    def extract(self, content: Content) -> Features:
        if isinstance(content, Features) and not self.is_precomputed:
            raise MismatchError(
                f"the index extracts features from images, and cannot take "
                f"{PrecomputedFeatures.from_features(content)}"
            )
        features = self.extractor(content)
        if self.is_precomputed and isinstance(self.index, MatchKernelIndex) and self.index.codebook:
            centroids = self.index.codebook.centroids
            check_units(features.descriptors, centroids, _IMAGE_SCALE_TOLERANCE, row_count=16)
        return features

    def prepare_items(self, features: Any) -> Any:
        """Return the index's input: the features, or one centered unit vector for each image."""
        if not self.is_global:
            return features
        blank = np.ones(self.extractor.d, np.float32)  # far from any image's descriptor
        rows = np.array(
            [item.descriptors[0] - self.center if len(item) else blank for item in features]
        )
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    def encode_images(self, contents: list[Content], consecutive: bool = False) -> Sequence[Any]:
        """Return the code to store for each image. `consecutive` marks frames of one video."""
        items = self.prepare_items(list(map(self.extract, contents)))
        return encode_for_storage(self.index, items, consecutive)

    def encode_query(self, features: Features) -> Any:
        assignments = _SPARSE_ASSIGNMENTS if self.is_precomputed else 1
        return encode_query(self.index, self.prepare_items([features])[0], assignments)
