"""Procedural grayscale scenes whose local statistics resemble those of photographs."""

import string
from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont

SIZE = 768  # side of a scene in pixels; the camera downsamples it, which removes the aliasing
_FONT_PATTERNS = ("DejaVuSans-*", "DejaVuSans.*", "DejaVuSerif-*", "STIXGeneral*", "cmss10.*")


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def generate_noise(rng: Generator, shape: tuple[int, int], exponent: float) -> np.ndarray:
    """Gaussian noise of unit variance whose amplitude spectrum is 1 / f^exponent."""
    frequencies = np.hypot(np.fft.fftfreq(shape[0])[:, None], np.fft.rfftfreq(shape[1]))
    frequencies[0, 0] = np.inf
    spectrum = np.fft.rfft2(rng.standard_normal(shape, np.float32)) / frequencies**exponent
    noise = np.fft.irfft2(spectrum.astype(np.complex64), shape)
    return noise / noise.std()


def _sample_gray(rng: Generator) -> int:
    return int(rng.integers(256))


def convert_to_image(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def _create_canvas(rng: Generator) -> Image.Image:
    return Image.new("L", (SIZE, SIZE), _sample_gray(rng))


def _sample_mask(rng: Generator, radius: float, is_axis_aligned: bool) -> Image.Image:
    """The mask of a random rectangle, polygon or smooth blob of about `radius` pixels."""
    kind = rng.random()
    if kind < 0.3:
        points = np.array([1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j]) * 0.8
    elif kind < 0.45:
        points = np.exp(1j * np.sort(rng.uniform(0, 2 * np.pi, rng.integers(3, 8))))
    else:
        theta, harmonics = np.linspace(0, 2 * np.pi, 48), np.arange(2, 7)[:, None]
        amplitudes = rng.normal(0, rng.uniform(0, 0.5), (5, 1)) / harmonics
        waves = amplitudes * np.cos(harmonics * theta + rng.uniform(0, 7, (5, 1)))
        points = (1 + waves.sum(axis=0)) * np.exp(1j * theta)
    angle = rng.integers(2) * np.pi / 2 if is_axis_aligned else rng.uniform(0, np.pi)
    points = points.real + 1j * points.imag * sample_log_uniform(rng, 0.15, 1)
    points *= radius * np.exp(1j * angle)
    outline = np.column_stack([points.real, points.imag])
    outline -= outline.min(axis=0)
    mask = Image.new("L", (outline.max(axis=0) + 2).astype(int).tolist())
    ImageDraw.Draw(mask).polygon(outline.ravel().tolist(), 255)
    return mask


def _paste_randomly(
    rng: Generator, image: Image.Image, fill: np.ndarray, mask: Image.Image
) -> None:
    """Stretches the gray levels `fill` over `mask`, and pastes them at a random position."""
    x, y = rng.integers(SIZE, size=2).tolist()
    patch = convert_to_image(fill).resize(mask.size, Image.Resampling.BILINEAR)
    image.paste(patch, (x - mask.width // 2, y - mask.height // 2), mask)


def render_dead_leaves(rng: Generator) -> Image.Image:
    """Occluding shaded shapes whose radii follow the scale-invariant density 1 / r³."""
    image = _create_canvas(rng)
    min_radius, aligned_fraction = sample_log_uniform(rng, 16, 80), rng.random()
    shape_count, shading = int(0.35 * (SIZE / min_radius) ** 2), rng.uniform(0, 50)
    for radius in np.minimum(min_radius / np.sqrt(1 - rng.random(shape_count)), SIZE / 2):
        mask = _sample_mask(rng, radius, rng.random() < aligned_fraction)
        fill = rng.normal(_sample_gray(rng), shading, rng.integers(1, 5, 2))
        _paste_randomly(rng, image, fill, mask)
    return image


@cache
def _list_fonts() -> list[Path]:
    directory = Path(matplotlib.get_data_path()) / "fonts" / "ttf"
    return sorted(path for pattern in _FONT_PATTERNS for path in directory.glob(f"{pattern}ttf"))


def _draw_text_block(rng: Generator, image: Image.Image) -> None:
    """Draws lines of random words in one font, stretched horizontally."""
    font_size = round(sample_log_uniform(rng, 12, 110))
    font_path = _list_fonts()[rng.integers(len(_list_fonts()))]
    font = ImageFont.truetype(font_path, font_size, layout_engine=ImageFont.Layout.BASIC)
    alphabet = string.ascii_lowercase + "aeeinorst"
    alphabet = (alphabet, alphabet.upper(), alphabet.upper() + string.digits)[rng.integers(3)]
    characters = list(alphabet + " " * 5)
    line_count = rng.integers(1, 2 + 100 // font_size)
    lines = [
        "".join(rng.choice(characters, rng.integers(4, 9 + 400 // font_size)))
        for _ in range(line_count)
    ]
    mask = Image.new("L", (SIZE, int(1.5 * font_size * line_count)))
    ImageDraw.Draw(mask).multiline_text((0, 0), "\n".join(lines), 255, font)
    mask = mask.resize((round(SIZE * rng.uniform(0.6, 1.2)), mask.height))
    left, top = rng.integers(-50, SIZE - 100, 2).tolist()
    gray = _sample_gray(rng)
    if rng.random() < 0.5 and (box := mask.getbbox()):
        margin = round(font_size * rng.uniform(0.2, 1))
        panel = (left - margin, top - margin, left + box[2] + margin, top + box[3] + margin)
        image.paste((gray + 128) % 256, panel)
    image.paste(gray, (left, top), mask)


def draw_text(rng: Generator, background: Image.Image) -> Image.Image:
    """A copy of `background` with text, as on a package, a poster or a sign."""
    image = background.copy()
    for _ in range(rng.integers(6, 20)):
        _draw_text_block(rng, image)
    return image


def _render_panel(rng: Generator, width: int, height: int, depth: int) -> Image.Image:
    """A rectangle that is split, tiled or framed recursively, to at most `depth` levels."""
    image = Image.new("L", (width, height), int(np.clip(rng.normal(128, 55), 0, 255)))
    if depth == 0 or max(width, height) < 14 or min(width, height) < 5:
        return image
    if height > width and rng.random() < height / (width + height):
        return _render_panel(rng, height, width, depth).transpose(Image.Transpose.TRANSPOSE)
    kind = rng.random()
    if kind < 0.45:
        split = int(width * rng.uniform(0.1, 0.9)) + 1
        image.paste(_render_panel(rng, split, height, depth - 1))
        image.paste(_render_panel(rng, max(width - split, 1), height, depth - 1), (split, 0))
    elif kind < 0.65:
        period = max(width // int(rng.integers(2, 6)), 4)
        tile = _render_panel(rng, period, height, depth - 1)
        for left in range(0, width, period):
            image.paste(tile, (left, 0))
    else:
        margin = max(int(min(width, height) * rng.uniform(0.03, 0.2)), 1)
        inner = _render_panel(rng, width - 2 * margin, height - 2 * margin, depth - 1)
        mask = Image.new("L", inner.size)
        radius = min(inner.size) // 2 if rng.random() < 0.3 else 0
        ImageDraw.Draw(mask).rounded_rectangle((0, 0, *inner.size), radius, 255)
        image.paste(inner, (margin, margin), mask)
    return image


def render_facade(rng: Generator) -> Image.Image:
    """Nested and repeated rectangles and arches, as on buildings, shelves and devices."""
    return _render_panel(rng, SIZE, SIZE, int(rng.integers(8, 14)))


def draw_curves(rng: Generator, background: Image.Image) -> Image.Image:
    """A copy of `background` with random walks of smooth heading: branches, cables and poles."""
    image = background.copy()
    draw, curvature = ImageDraw.Draw(image), sample_log_uniform(rng, 0.01, 0.3)
    heading_spread = sample_log_uniform(rng, 0.1, 3)
    for _ in range(round(sample_log_uniform(rng, 20, 300))):
        turns = rng.normal(rng.normal(0, curvature / 2), curvature, rng.integers(4, 40))
        headings = rng.normal(np.pi / 2, heading_spread) + turns.cumsum()
        points = complex(*rng.uniform(0, SIZE, 2)) + 8 * np.exp(1j * headings).cumsum()
        width = round(sample_log_uniform(rng, 1, 12))
        draw.line([(p.real, p.imag) for p in points], _sample_gray(rng), width, "curve")
    return image


def render_landscape(rng: Generator) -> Image.Image:
    """Textured layers behind rough horizons. Foreshortening stretches the texture horizontally."""
    rows = np.arange(SIZE)[:, None]
    pixels = np.zeros((SIZE, SIZE), np.float32)
    for level in [-SIZE, *np.sort(rng.uniform(0, SIZE, rng.integers(3, 10)))]:
        profile = generate_noise(rng, (1, SIZE), rng.uniform(0.8, 1.8))
        horizon = level + sample_log_uniform(rng, 1, 50) * profile
        shape = (SIZE // 2, round(SIZE / sample_log_uniform(rng, 2, 12)))
        noise = generate_noise(rng, shape, rng.uniform(0.8, 1.8)).astype(np.float32)
        texture = np.asarray(Image.fromarray(noise).resize((SIZE, SIZE)))
        layer = rng.uniform(20, 235) + sample_log_uniform(rng, 2, 40) * texture
        pixels = np.where(rows > horizon, layer, pixels)
    return convert_to_image(pixels)


def compose_collage(rng: Generator, sources: list[Image.Image]) -> Image.Image:
    """Large occluding cutouts of `sources`, each at its own scale, brightness and contrast."""
    image = _create_canvas(rng)
    for _ in range(rng.integers(20, 70)):
        mask = _sample_mask(rng, sample_log_uniform(rng, 40, 300), rng.random() < 0.6)
        source = sources[rng.integers(len(sources))]
        extent = np.array(mask.size) * sample_log_uniform(rng, 0.4, 2)
        extent /= max((extent / source.size).max(), 1) * 1.001
        corner = rng.random(2) * (source.size - extent)
        cutout = np.asarray(source.resize(mask.size, box=(*corner, *(corner + extent))), np.float32)
        cutout = _sample_gray(rng) + sample_log_uniform(rng, 0.1, 1.3) * (cutout - cutout.mean())
        _paste_randomly(rng, image, cutout, mask)
    return image
