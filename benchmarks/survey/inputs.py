"""The survey's inputs. They come from the unrelated photos, on which no parameter was tuned."""

import shutil
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

import ntnindex as ntn
from benchmarks.data import list_photos
from benchmarks.harness import create_temporary_directory
from benchmarks.peers.opencv import extract_rootsift


class ItemSplits(NamedTuple):
    """The descriptors of two disjoint sets of photos."""

    training: list
    held_out: list


def concatenate_as_float32(items: list) -> np.ndarray:
    """Return the descriptors of all `items` as one (n, d) matrix, the peers' input format."""
    arrays = (item.descriptors if isinstance(item, ntn.Features) else item for item in items)
    return np.concatenate([np.reshape(a, (-1, a.shape[-1])) for a in arrays], dtype=np.float32)


def _simulate_patch_features(path: Path, dimension: int) -> np.ndarray:
    """Imitate a network's features: a coarse grid of unit vectors with large receptive fields."""
    grid = np.float32(ntn.DenseSIFT.phow(12, (6,))(path).grids[0])
    windows = np.lib.stride_tricks.sliding_window_view(grid, (3, 3), (0, 1))
    projection = np.random.default_rng(0).standard_normal((9 * 128, dimension), np.float32) / 700
    features = np.tanh((windows.reshape(*windows.shape[:2], -1) - 18) @ projection)
    return features / np.linalg.norm(features, axis=2, keepdims=True)


EXTRACTORS = {  # by descriptor type
    "dense SIFT": ntn.DenseSIFT(),
    "dense SIFT without its grid": lambda path: ntn.DenseSIFT()(path).descriptors,
    "keypoint floats": extract_rootsift,
    "384 floats": lambda path: _simulate_patch_features(path, 384),
    "1,024 floats": lambda path: _simulate_patch_features(path, 1024),
}


@cache
def extract_items(descriptor_type: str) -> ItemSplits:
    paths = [path for path in list_photos()[500:600] if min(Image.open(path).size) > 200]
    extractor = EXTRACTORS[descriptor_type]
    return ItemSplits(list(map(extractor, paths[8:68])), list(map(extractor, paths[:8])))


@cache
def train_codebook(descriptor_type: str, word_count: int) -> ntn.Codebook:
    return ntn.Codebook.train(extract_items(descriptor_type).training, word_count, iterations=6)


def copy_into_directory(paths: list[Path]) -> Path:
    """Name each copy by its index. Links would not do: those to one file are indexed once."""
    directory = create_temporary_directory()
    for index, path in enumerate(paths):
        shutil.copyfile(path, directory / f"{index:04}.jpg")
    return directory


def create_distorted_queries(paths: list[Path]) -> list[Path]:
    """Write a rotated, cropped and recompressed copy of each image."""
    output_paths = [create_temporary_directory() / "query.jpg" for _ in paths]
    for path, output_path in zip(paths, output_paths, strict=True):
        image = Image.open(path).convert("RGB").rotate(25, Image.Resampling.BICUBIC)
        box = np.tile(image.size, 2) * [0.15, 0.15, 0.85, 0.85]
        image.resize(image.size, box=tuple(box)).save(output_path, quality=60)
    return output_paths


@cache
def create_phone_photos(photo_count: int = 6) -> list[Path]:
    """Write JPEGs of 12 megapixels, with enough noise to take 3 to 5 MB, as a phone's do."""
    rng = np.random.default_rng(0)
    output_paths = [create_temporary_directory() / "phone.jpg" for _ in range(photo_count)]
    for path, output_path in zip(list_photos()[600:], output_paths, strict=False):
        pixels = np.asarray(Image.open(path).convert("RGB").resize((4000, 3000)), np.int16)
        noisy_pixels = pixels + rng.integers(-7, 8, (3000, 4000, 1), np.int16)
        Image.fromarray(noisy_pixels.clip(0, 255).astype(np.uint8)).save(output_path, quality=92)
    return output_paths
