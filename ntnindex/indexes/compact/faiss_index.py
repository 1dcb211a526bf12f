"""`FaissIndex`: a FAISS float index behind a pre-transform and the `Index` interface."""

from typing import Any, Self

import numpy as np

from ntnindex import _checks
from ntnindex._checks import Array, Bytes, Floats, Longs
from ntnindex._faiss import float_indexes
from ntnindex._parallel import split_range
from ntnindex.indexes.compact.base import CompactIndex, SearchParams
from ntnindex.indexes.compact.faiss_recipe import FaissRecipe
from ntnindex.indexes.compact.pre_transform import PreTransform
from ntnindex.indexes.recipe_parser import RecipeParser
from ntnindex.indexes.storage import FaissFormat, FaissStorage

_BATCH_VALUES = 1 << 24


class FaissIndex(CompactIndex[FaissStorage]):
    """A compact index whose cells and codes are FAISS's. Create one with `index_factory`."""

    _kind = "stock"

    def __init__(self, pre_transform: PreTransform, faiss_recipe: FaissRecipe) -> None:
        super().__init__(pre_transform, faiss_recipe.is_multi_index)
        self._faiss_recipe = faiss_recipe
        self._empty_index: Bytes | None = None  # trained and serialized
        if not faiss_recipe.min_training_count:
            self._empty_index = float_indexes.train_index(faiss_recipe.d, faiss_recipe.text, None)

    @property
    def is_trained(self) -> bool:
        """Whether the index can be used. Recipes such as "Flat" need no training."""
        return self._pre_transform.is_trained and self._empty_index is not None

    @property
    def _storage_format(self) -> FaissFormat:
        assert self._empty_index is not None
        return FaissFormat(self._empty_index)

    @property
    def _stored_code_size(self) -> int:
        return float_indexes.get_code_size(self._faiss_recipe.d, self._faiss_recipe.text)

    def _train(self, items: Any) -> None:
        recipe = self._faiss_recipe
        min_count = recipe.min_training_count
        # FAISS's k-means samples 256 vectors per centroid.
        max_count = max(256 * min_count, min(1 << 18, (1 << 28) // recipe.d))
        pre_transform, vectors = self._train_pre_transform(items, min_count, max_count, recipe.text)
        vectors = vectors.astype(np.float32, copy=False)
        self._empty_index = float_indexes.train_index(recipe.d, recipe.text, vectors)
        self._pre_transform = pre_transform

    def _append(self, storage: FaissStorage, codes: Array) -> None:
        d = self._faiss_recipe.d
        batch_size = max(_BATCH_VALUES // d, 1)
        for span in split_range(len(codes), batch_size, batch_size):
            storage.add(_checks.validate_matrix(codes[span], "encoded items", d))

    def _search_vectors(
        self,
        storage: FaissStorage,
        queries: Floats,
        k: int,
        allowed_mask: Array | None,
        params: SearchParams,
    ) -> tuple[Floats, Longs]:
        return float_indexes.search_index(storage.index, queries, k, allowed_mask, *params)

    def _convert_to_cosines(self, distances: Floats) -> Array:
        if bit_count := self._faiss_recipe.hamming_bit_count:
            # A random hyperplane separates two vectors with probability angle / π.
            return np.asarray(np.cos(distances * np.float32(np.pi / bit_count)))
        return super()._convert_to_cosines(distances)

    def _serialize_model(self) -> tuple[dict[str, Any], dict[str, Array]]:
        pre_transform_settings, arrays = self._pre_transform.serialize()
        if self._empty_index is not None:
            arrays["faiss"] = self._empty_index
        return {"front": pre_transform_settings, "tail": self._faiss_recipe.text}, arrays

    @classmethod
    def _deserialize_model(cls, settings: dict[str, Any], arrays: dict[str, Array]) -> Self:
        pre_transform = PreTransform.deserialize(settings["front"], arrays)
        index = cls(pre_transform, FaissRecipe(pre_transform.d_out, RecipeParser(settings["tail"])))
        index._empty_index = arrays.get("faiss")
        return index
