"""The limit on image area, which replaces Pillow's lower one while this package decodes."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from PIL import Image

MAX_PIXELS = 500_000_000

_is_limit_replaced = ContextVar("is_limit_replaced", default=False)
_check_pillow_limit = Image._decompression_bomb_check


def check_pixel_count(size: tuple[int, int]) -> None:
    """Raise `OSError` if `size` (width, height) exceeds `MAX_PIXELS`."""
    pixel_count = size[0] * size[1]
    if pixel_count > MAX_PIXELS:
        raise OSError(
            f"it has {pixel_count // 10**6:,} megapixels ({size[0]}×{size[1]}); "
            f"the limit is {MAX_PIXELS // 10**6}"
        )


@contextmanager
def replace_pillow_limit() -> Iterator[None]:
    """Make Pillow enforce `MAX_PIXELS` in the current thread or task only."""
    token = _is_limit_replaced.set(True)
    try:
        yield
    finally:
        _is_limit_replaced.reset(token)


def _check_active_limit(size: tuple[int, int], **options: Any) -> None:
    if _is_limit_replaced.get():
        check_pixel_count(size)
    else:
        _check_pillow_limit(size, **options)


# Pillow's only setting, `MAX_IMAGE_PIXELS`, is process-wide, and raising it would remove the
# protection of the application's other threads. For them, this hook calls Pillow's check.
Image._decompression_bomb_check = _check_active_limit
