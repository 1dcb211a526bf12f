"""Reservoir sampling of training and validation descriptors from a stream of items."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ntnindex._checks import Array
from ntnindex.errors import InputError
from ntnindex.features.items import Features, Item, as_features, as_items

MIN_VALIDATION_ROWS = 512  # fewer cannot distinguish an agreement of 97% from 95%
_MAX_VALIDATION_ROWS = 8192  # if they are shuffled rows instead of patches
_MAX_BYTES = 256 << 20
_CHUNK_ROWS = 65536  # a longer array is converted in chunks
_PATCH_SIDE = 16  # in grid points
_MAX_PATCHES = 64


class TrainingSample(NamedTuple):
    """Shuffled (n, d) training rows, and held-out descriptors on grids for calibration."""

    rows: Array
    validation: Features


def draw_sample(
    items: Item | Iterable[Item],
    max_rows: int,
    min_rows: int = 0,
    seed: int = 0,
    dim: int | None = None,
) -> TrainingSample:
    """Draw a uniform sample of at most `max_rows` rows and 256 MB, in one pass over `items`.

    Validation descriptors are held out only as far as `min_rows` training rows remain.
    """
    rng = np.random.default_rng(seed)
    # The reservoir keeps the rows with the lowest random keys, as (keys, rows) chunks.
    reservoir: list[tuple[Array, Array]] = []
    keyed_patches: list[tuple[float, Features]] = []
    key_threshold, reservoir_size, next_validation_index = 1.0, 0, 2
    for item_index, item in enumerate(_iter_chunks(items)):
        features = as_features(item, dim)
        dim = features.d
        row_bytes = dim * features.descriptors.itemsize
        max_rows = min(max_rows, max(_MAX_BYTES // row_bytes, 2 * min_rows))
        # Entire images are held out: training on the rest of an image would bias the calibration.
        if (
            item_index >= next_validation_index
            and features.layouts
            and len(features) >= _PATCH_SIDE**2
            and reservoir_size >= 2 * min_rows
        ):
            next_validation_index = item_index + 5 + item_index // 16
            keyed_patches += [(rng.random(), patch) for patch in _sample_patches(features, rng)]
            keyed_patches = sorted(keyed_patches, key=lambda pair: pair[0])[:_MAX_PATCHES]
            continue
        keys = rng.random(len(features))
        selected_rows = np.flatnonzero(keys < key_threshold)
        reservoir.append((keys[selected_rows], features.descriptors.take(selected_rows, axis=0)))
        reservoir_size += len(selected_rows)
        if reservoir_size > 1.5 * max_rows + _MAX_VALIDATION_ROWS:
            reservoir_size = max_rows + _MAX_VALIDATION_ROWS
            key_threshold = _shrink_reservoir(reservoir, reservoir_size)
    if dim is None or not reservoir:
        raise InputError("there are no items to train on")

    rows = np.concatenate([rows for _, rows in reservoir])
    order = np.argsort(np.concatenate([keys for keys, _ in reservoir]))
    reservoir.clear()
    rows = rows.take(order[: max_rows + _MAX_VALIDATION_ROWS], axis=0)
    validation = _concatenate_patches([patch for _, patch in keyed_patches], dim)
    if len(validation) >= _MAX_VALIDATION_ROWS // 4:
        return TrainingSample(rows[:max_rows], validation)
    validation_count = min(len(rows) // 32, _MAX_VALIDATION_ROWS, max(len(rows) - min_rows, 0))
    validation_count -= validation_count % 4
    validation = as_shuffled_grid(rows[:validation_count])
    return TrainingSample(rows[validation_count : validation_count + max_rows], validation)


def as_shuffled_grid(rows: Array) -> Features:
    """Arrange shuffled rows as a grid of width 4: the worst case for calibrating the walk."""
    return Features.from_grid(rows.reshape(len(rows) // 4, 4, rows.shape[1]))


def _shrink_reservoir(reservoir: list[tuple[Array, Array]], row_count: int) -> float:
    """Keep the `row_count` rows with the lowest keys, in place. Return the new key threshold."""
    threshold = np.partition(np.concatenate([keys for keys, _ in reservoir]), row_count)[row_count]
    for index, (keys, rows) in enumerate(reservoir):
        reservoir[index] = (keys[keys < threshold], rows.compress(keys < threshold, axis=0))
    return float(threshold)


def _iter_chunks(items: Item | Iterable[Item]) -> Iterator[Item]:
    for item in as_items(items):
        if isinstance(item, np.ndarray) and item.ndim == 2 and len(item) > _CHUNK_ROWS:
            for start in range(0, len(item), _CHUNK_ROWS):
                yield item[start : start + _CHUNK_ROWS]
        else:
            yield item


def _sample_patches(features: Features, rng: np.random.Generator) -> Iterator[Features]:
    """Yield random square patches of the grids of `features`."""
    grid_sizes = np.array([layout.size for layout in features.layouts])
    for _ in range(min(len(features) // _PATCH_SIDE**2, _MAX_PATCHES // 4)):
        layout = features.layouts[rng.choice(len(grid_sizes), p=grid_sizes / grid_sizes.sum())]
        top, left = (rng.integers(max(side - _PATCH_SIDE, 0) + 1) for side in layout.shape)
        patch_layout = layout[top : top + _PATCH_SIDE, left : left + _PATCH_SIDE]
        yield Features.from_grid(features.descriptors[patch_layout], patch_layout >= 0)


def _concatenate_patches(patches: list[Features], dim: int) -> Features:
    """Combine single-grid patches into one item with one grid per patch."""
    starts = np.cumsum([0, *map(len, patches)]).tolist()
    layouts = [
        np.where(patch.layouts[0] < 0, -1, patch.layouts[0] + start)
        for patch, start in zip(patches, starts, strict=False)
    ]
    rows = [np.empty((0, dim), np.uint8), *(patch.descriptors for patch in patches)]
    return Features(np.concatenate(rows), layouts=layouts)
