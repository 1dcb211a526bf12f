"""A collection in which a known photo appears at a known position."""

import shutil

from PIL import Image

import ntnindex as ntn
from tests.conftest import SAMPLES, write_scenes

COLLAGE_NAME = '<img src=x onerror="document.title=1">&amp;.jpg'


def build_collage_collection(directory):
    """Index five unrelated images, and one with chelsea.png rotated clockwise at (500, 80)."""
    photos = write_scenes(directory / "photos", range(3))
    cat = Image.open(SAMPLES / "chelsea.png")
    collage = Image.open(SAMPLES / "coffee.png").resize((900, 600))
    collage.paste(cat.transpose(Image.Transpose.ROTATE_270), (500, 80))
    collage.save(photos / COLLAGE_NAME)
    for name in ("rocket.jpg", "astronaut.png"):
        shutil.copy(SAMPLES / name, photos)
    return ntn.Collection.build(photos, directory / "index")
