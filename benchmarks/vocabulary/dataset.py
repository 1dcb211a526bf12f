"""The training images: procedural scenes and public-domain photos, through a random camera."""

from collections.abc import Iterator
from functools import cache

import numpy as np
import skimage.data
from numpy.random import Generator
from PIL import Image, ImageOps

from benchmarks.vocabulary import scenes
from benchmarks.vocabulary.camera import photograph_scene

# Name in `skimage.data` -> sampling weight. These files are in scikit-image's wheel, so nothing is
# downloaded. Each license is the one that the function's docstring states.
_PHOTO_WEIGHTS = {
    "astronaut": 3,  # public domain, NASA
    "camera": 2,  # CC0, Lav Varshney
    "chelsea": 1,  # CC0, Stefan van der Walt
    "coffee": 2,  # CC0, Rachel Michetti
    "rocket": 1,  # public domain, SpaceX
    "brick": 0.5,  # CC0, CC0Textures
    "grass": 0.5,  # CC0, CC0Textures
    "gravel": 0.5,  # CC0, CC0Textures
}


@cache
def _load_photo(name: str) -> Image.Image:
    return Image.fromarray(getattr(skimage.data, name)()).convert("L")


def _sample_photo(rng: Generator) -> Image.Image:
    """A photo of the scenes' size. Mirroring and inversion give it new descriptors."""
    weights = np.array(list(_PHOTO_WEIGHTS.values()))
    photo = _load_photo(rng.choice(list(_PHOTO_WEIGHTS), p=weights / weights.sum()))
    photo = ImageOps.fit(photo, (scenes.SIZE, scenes.SIZE), centering=tuple(rng.random(2)))
    if rng.random() < 0.5:
        photo = ImageOps.mirror(photo)
    return ImageOps.invert(photo) if rng.random() < 0.25 else photo


def _render_batch(rng: Generator) -> list[Image.Image]:
    """Fourteen scenes, in proportions that gave a low quantization error on real photos."""
    photos = [_sample_photo(rng) for _ in range(3)]
    facades = [scenes.render_facade(rng) for _ in range(2)]
    landscapes = [scenes.render_landscape(rng) for _ in range(2)]
    plain = [*photos, *facades, *landscapes]
    sources = [*plain, scenes.render_dead_leaves(rng)]
    collages = [scenes.compose_collage(rng, sources) for _ in range(2)]
    backgrounds = [*photos[:2], collages[0], sources[-1]]
    with_text = [scenes.draw_text(rng, background) for background in backgrounds]
    return [*plain, *collages, *with_text, scenes.draw_curves(rng, collages[1])]


def generate_images(batch_count: int, seed: int) -> Iterator[Image.Image]:
    """Grayscale images, 14 for each batch. A larger `batch_count` extends the same sequence."""
    for rng in np.random.default_rng(seed).spawn(batch_count):
        for scene in _render_batch(rng):
            yield photograph_scene(rng, scene)
