"""Caches the images that training decodes, since decoding is most of a large photo's time."""

import threading
from dataclasses import replace
from pathlib import Path

from ntnindex.media.images import DecodedImage, ImageLike
from ntnindex.sources.image_source import Decoder

_MAX_BYTES = 192 << 20  # 256 grayscale images, reduced from 12 megapixels

_CacheKey = tuple[Path, int, int, int]  # the path, size, mtime and ctime


class DecodeCache:
    """A `Decoder` that stores its results until it is full or frozen."""

    def __init__(self, decode: Decoder) -> None:
        self._decode, self._free_bytes = decode, _MAX_BYTES
        self._images: dict[_CacheKey, DecodedImage] = {}
        self._locks: dict[_CacheKey, threading.Lock] = {}

    def __call__(self, image: ImageLike) -> DecodedImage:
        if not isinstance(image, Path):
            return self._decode(image)
        try:
            stat = image.stat()
        except OSError:
            return self._decode(image)  # which names the cause
        key = image, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
        if self._free_bytes <= 0 and key not in self._images:
            return self._decode(image)
        # Channels train concurrently, and request the same image at the same time.
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._images:
                self._images[key] = decoded = self._decode(image)
                width, height = decoded.image.size
                self._free_bytes -= width * height * (1 if decoded.image.mode == "L" else 4)
            return replace(self._images[key])  # a copy, so that derived arrays are not cached

    def freeze(self) -> None:
        self._free_bytes = 0
