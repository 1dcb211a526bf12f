"""Interpret an argument that may be one item or a batch of items."""

from collections.abc import Iterable
from typing import Any

from ntnindex.errors import InputError
from ntnindex.features.items import Item, as_items


def as_item_batch(items: Any, item_count: int | None = None) -> Iterable[Item]:
    """Return an iterable of items, like `as_items`, but never guess about a 3-D array.

    Such an array can be one (H, W, d) grid or a batch of (n, d) arrays. It is accepted only if
    `item_count` decides between them, or if both readings give one item with the same descriptors.
    """
    shape = tuple(getattr(items, "shape", ()))  # also of a tensor or an HDF5 dataset
    if len(shape) != 3:
        return as_items(items)
    if item_count == 1 or shape[0] == 1:
        return [items]
    if item_count == shape[0]:
        return list(items)
    raise InputError(
        f"items is an array of shape {shape}, which is ambiguous: pass [array] for one "
        f"{shape[0]}×{shape[1]} grid, or list(array) for {shape[0]} items of {shape[1]} descriptors"
    )
