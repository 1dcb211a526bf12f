"""The stage before a compact index's quantizer: from items to the vectors that it encodes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import numpy as np

from ntnindex import _checks
from ntnindex._checks import Array, Floats
from ntnindex._files.checksummed import add_prefix, select_prefix
from ntnindex._parallel import map_ordered
from ntnindex.errors import InputError
from ntnindex.indexes.batches import as_item_batch
from ntnindex.indexes.compact.pooling import Pooling
from ntnindex.indexes.compact.transforms import MAX_AXES, Transform
from ntnindex.indexes.recipe_parser import RecipeParser

_MAX_D = 1 << 20
_BATCH_VALUES = 1 << 22
_MAX_SAMPLE_VALUES = 1 << 28  # 1 GB, for training the transforms
# Shrinks the mean toward zero: subtracting the full mean of a few images would cancel them.
_MEAN_PSEUDOCOUNT = 8


@dataclass(frozen=True)
class PreTransform:
    """Pools items of dimension `d`, unless they are plain vectors, then applies `transforms`."""

    d: int
    pooling: Pooling | None
    transforms: tuple[Transform, ...] = ()

    @classmethod
    def parse(cls, d: int, parser: RecipeParser) -> "PreTransform":
        """Consume the leading parts of a recipe that are a pooling or transforms, if any."""
        result = cls(_checks.validate_int(d, "d", 1, _MAX_D), Pooling.parse(d, parser))
        while transform := Transform.parse(result.d_out, parser):
            result = result._with_transform(transform)
        if result.pooling and result.transforms and result.transforms[-1].d:
            result = result._with_transform(Transform())  # images are compared by cosine
        return result

    def _with_transform(self, transform: Transform) -> "PreTransform":
        return replace(self, transforms=(*self.transforms, transform))

    @property
    def _d_pooled(self) -> int:
        return self.pooling.d_out if self.pooling else self.d

    @property
    def d_out(self) -> int:
        return next((step.d for step in reversed(self.transforms) if step.d), self._d_pooled)

    @property
    def is_trained(self) -> bool:
        has_vocabulary = not self.pooling or bool(self.pooling.arrays)
        return has_vocabulary and all(transform.is_trained for transform in self.transforms)

    def train(self, items: Any, max_count: int) -> tuple["PreTransform", Array]:
        """Return a trained copy, and its output for up to `max_count` items. Reads them twice."""
        # Above MAX_AXES dimensions, the time of PCA is cubic in the number of rows.
        row_limit = MAX_AXES if self._d_pooled > MAX_AXES else 1 << 18
        sample_size = max(min(_MAX_SAMPLE_VALUES // self._d_pooled, row_limit), 64)
        remaining_vectors: Iterator[Floats] = iter(())
        vectors: Array
        if self.pooling:
            items = as_item_batch(items)
            items = list(items) if isinstance(items, Iterator) else items
            pooling = self.pooling.train(items)
            result = PreTransform(self.d, pooling)
            remaining_vectors = islice(filter(np.any, map_ordered(pooling.pool, items)), max_count)
            first_vectors = list(islice(remaining_vectors, sample_size))
            sample = vectors = np.stack(first_vectors or [np.zeros(self._d_pooled, np.float32)])
        else:
            result = PreTransform(self.d, None)
            vectors = self._validate_vectors(_sample_rows(items, max_count))
            sample = _sample_rows(vectors, sample_size)
            if not len(vectors):
                raise InputError("there are no vectors to train on")
        pseudocount = _MEAN_PSEUDOCOUNT if self.pooling else 0
        for transform in self.transforms:
            inputs = result._apply_transforms([sample])
            result = result._with_transform(transform.train(inputs, pseudocount))
        batches = chain([vectors], self._stack_batches(remaining_vectors))
        return result, result._apply_transforms(batches)

    def apply(self, items: Any, item_count: int | None = None) -> Array:
        """Return (n, d_out) float32, or uint8 if `items` is uint8 and there is nothing to do."""
        if not self.pooling:
            return self._apply_transforms([self._validate_vectors(items)])
        # A blank image pools to zero, which is closer to every image than other images are.
        blank_vector = np.full(self._d_pooled, -(self._d_pooled**-0.5), np.float32)
        pooled = map_ordered(self.pooling.pool, as_item_batch(items, item_count))
        vectors = (vector if vector.any() else blank_vector for vector in pooled)
        return self._apply_transforms(self._stack_batches(vectors))

    def _validate_vectors(self, items: Any) -> Array:
        vectors = _checks.validate_array(items, "vectors")
        # An empty slice has its shape checked without a conversion of uint8 to float32.
        _checks.validate_matrix(vectors[:0] if vectors.ndim == 2 else vectors, "vectors", self.d)
        return vectors

    def _stack_batches(self, vectors: Iterator[Floats]) -> Iterator[Array]:
        while batch := list(islice(vectors, _BATCH_VALUES // self._d_pooled)):
            yield np.stack(batch)

    def _apply_transforms(self, batches: Iterable[Array]) -> Array:
        results = []
        for batch in batches:
            if not self.transforms:
                results.append(batch)
                continue
            for vectors in np.array_split(batch, batch.size // _BATCH_VALUES + 1):
                with np.errstate(over="ignore", invalid="ignore"):
                    for transform in self.transforms:
                        vectors = transform.apply(vectors)
                results.append(_checks.validate_array(vectors, "the transformed vectors"))
        if len(results) == 1:
            return results[0]
        return np.concatenate([np.empty((0, self.d_out), np.float32), *results])

    def serialize(self) -> tuple[dict[str, Any], dict[str, Array]]:
        arrays = add_prefix("pooling", self.pooling.arrays) if self.pooling else {}
        for index, transform in enumerate(self.transforms):
            arrays |= add_prefix(f"transform{index}", transform.arrays)
        settings = {
            "d": self.d,
            "pooling": self.pooling.to_settings() if self.pooling else None,
            "transforms": [transform.to_settings() for transform in self.transforms],
        }
        return settings, arrays

    @classmethod
    def deserialize(cls, settings: dict[str, Any], arrays: dict[str, Array]) -> "PreTransform":
        pooling = None
        if settings["pooling"]:
            pooling = Pooling.from_settings(settings["pooling"], select_prefix("pooling", arrays))
        transforms = tuple(
            Transform.from_settings(transform_settings, select_prefix(f"transform{index}", arrays))
            for index, transform_settings in enumerate(settings["transforms"])
        )
        return cls(settings["d"], pooling, transforms)


def _sample_rows(rows: Any, max_count: int) -> Any:
    """Draw random rows of a matrix in order, so that a mapped file is not read in full."""
    if not isinstance(rows, np.ndarray) or rows.ndim != 2 or len(rows) <= max_count:
        return rows
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), max_count, replace=False))]
