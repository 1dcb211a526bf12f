"""A random camera: perspective, illumination, blur, tone curve, sensor noise and JPEG."""

import io

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageFilter

from benchmarks.vocabulary.scenes import convert_to_image, generate_noise, sample_log_uniform

_OUTPUT_SIZE = 384  # side in pixels; about the area at which DenseSIFT works
_MAX_SHADING = 0.15  # standard deviation of the 1/f noise in log intensity


def _warp_perspective(rng: Generator, scene: Image.Image) -> Image.Image:
    """A square view inside `scene`, at twice the output size. Most views are nearly level."""
    roll = rng.uniform(-np.pi, np.pi) if rng.random() < 0.2 else rng.laplace(0, 0.04)
    corners = np.array([-1 - 1j, -1 + 1j, 1 + 1j, 1 - 1j])
    jitter = rng.normal(0, sample_log_uniform(rng, 0.01, 0.3), (2, 4)).clip(-0.45, 0.45)
    corners = (corners + jitter[0] + 1j * jitter[1]) * np.exp(1j * roll)
    quad = np.column_stack([corners.real, corners.imag])
    quad -= quad.min(axis=0)
    quad *= (scene.size / quad.max(axis=0)).min() * rng.uniform(0.75, 1)
    quad += rng.random(2) * (scene.size - quad.max(axis=0))
    size = (2 * _OUTPUT_SIZE, 2 * _OUTPUT_SIZE)
    return scene.transform(
        size, Image.Transform.QUAD, quad.ravel().tolist(), Image.Resampling.BILINEAR
    )


def photograph_scene(rng: Generator, scene: Image.Image) -> Image.Image:
    """A grayscale photo of `scene`."""
    view = _warp_perspective(rng, scene).filter(
        ImageFilter.GaussianBlur(sample_log_uniform(rng, 0.3, 2))
    )
    pixels = np.asarray(view.reduce(2), np.float32) / 255
    noise = generate_noise(rng, pixels.shape, rng.uniform(0.8, 1.6))
    pixels = (pixels + 0.05) * np.exp(_MAX_SHADING * rng.random() ** 2 * noise) / 1.05
    pixels = 255 * pixels ** sample_log_uniform(rng, 0.6, 1.6)
    if rng.random() < 0.25:  # underexposure or haze, under which noise and JPEG blocks get words
        pixels *= sample_log_uniform(rng, 0.12, 0.7)
    pixels += sample_log_uniform(rng, 0.3, 3) * rng.standard_normal(pixels.shape, np.float32)
    encoded = io.BytesIO()
    photo = convert_to_image(pixels)
    photo.save(encoded, "JPEG", quality=int(rng.integers(40, 96)))
    return Image.open(encoded)
