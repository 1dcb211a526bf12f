"""Indexes of one short code per image or vector."""

import re
from typing import Any

from ntnindex.indexes.base import Index
from ntnindex.indexes.compact.faiss_index import FaissIndex
from ntnindex.indexes.compact.faiss_recipe import FaissRecipe
from ntnindex.indexes.compact.lopq import LOPQIndex, LOPQSettings
from ntnindex.indexes.compact.pre_transform import PreTransform
from ntnindex.indexes.recipe_parser import RecipeParser

INDEX_CLASSES: dict[str, type[Index[Any]]] = {
    FaissIndex._kind: FaissIndex,
    LOPQIndex._kind: LOPQIndex,
}


def create_compact_index(d: int, parser: RecipeParser) -> Index[Any]:
    """Parse an optional pooling and transforms, and then LOPQ or a FAISS index."""
    pre_transform = PreTransform.parse(d, parser)
    if re.search("LOPQ|LORPQ", parser.remainder):
        return LOPQIndex(pre_transform, LOPQSettings.parse(pre_transform.d_out, parser))
    if pre_transform.pooling and not parser.remainder:
        parser = RecipeParser("Flat")
    return FaissIndex(pre_transform, FaissRecipe(pre_transform.d_out, parser))
