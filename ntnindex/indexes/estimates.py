"""Size estimates for an index that may not be trained yet."""

import math
from typing import TYPE_CHECKING, Any, cast

from ntnindex._faiss.ivf_layout import ID_BYTES
from ntnindex.indexes.base import Index
from ntnindex.indexes.match_kernel import MatchKernelIndex

if TYPE_CHECKING:  # slow to import, and the default preset does not need it
    from ntnindex.indexes.compact.base import CompactIndex

_NORM_BYTES = 4
# An image uses as many distinct words as if this fraction of its descriptors drew one at random.
_INDEPENDENT_FRACTION = 0.55


def estimate_word_count(model: Index[Any], training_descriptor_count: float) -> int:
    """Return the vocabulary size, or the size that training will choose; 0 for plain vectors."""
    if isinstance(model, MatchKernelIndex):
        if model.codebook is not None:
            return len(model.codebook)
        return model._choose_word_count(int(training_descriptor_count))
    pooling = cast("CompactIndex[Any]", model)._pre_transform.pooling
    return pooling.word_count if pooling else 0


def estimate_item_bytes(model: Index[Any], descriptor_count: int, word_count: int) -> float:
    """Estimate the stored size of an item with `descriptor_count` descriptors."""
    if not isinstance(model, MatchKernelIndex):
        return cast("CompactIndex[Any]", model)._stored_code_size + ID_BYTES
    entry_count = float(descriptor_count)
    if model.kernel.aggregate:  # n uniform draws hit K (1 - exp(-n / K)) of K words
        draws_per_word = _INDEPENDENT_FRACTION * descriptor_count / word_count
        entry_count = -word_count * math.expm1(-draws_per_word)
    entry_count = min(entry_count, model.kernel.budget or entry_count)
    return entry_count * (model._embedding.code_size + ID_BYTES) + ID_BYTES + _NORM_BYTES
