"""The demo: indexes some photos, and finds one of them from a distorted view."""

import tempfile
import time
from pathlib import Path
from typing import Annotated

import typer

import ntnindex as ntn
from ntnindex.cli.options import Html, OverwriteFile
from ntnindex.cli.searching import print_hits
from ntnindex.cli.terminal import escape_controls, format_count, run_command
from ntnindex.errors import InputError

_SAMPLE_NAMES = (
    *("astronaut.png", "brick.png", "camera.png", "chelsea.png", "coffee.png", "coins.png"),
    *("grass.png", "gravel.png", "hubble_deep_field.jpg", "ihc.png", "moon.png"),
    *("motorcycle_left.png", "page.png", "retina.jpg", "rocket.jpg", "text.png"),
)


def demo(
    photos: Annotated[
        Path | None, typer.Argument(metavar="[PHOTOS]", help="Default: scikit-image's samples.")
    ] = None,
    html: Html = None,
    overwrite: OverwriteFile = False,
) -> None:
    """Index some photos and find one from a cropped, rotated view."""
    from ntnindex._extras import import_extra
    from ntnindex._files.paths import normalize_paths
    from ntnindex.report.html import validate_report_path
    from ntnindex.sources.scan import scan_sources

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory, run_command():
        samples = photos or Path(import_extra("skimage", "demo").__file__).parent / "data"
        source = photos or [samples / name for name in _SAMPLE_NAMES]
        if html:
            inputs = scan_sources(normalize_paths(source)).input_paths
            validate_report_path(html, overwrite, inputs, [])
        start = time.perf_counter()
        collection = ntn.Collection.build(source, Path(directory, "demo.ntn"))
        seconds = time.perf_counter() - start
        print(f"Indexed {format_count(len(collection), 'photo')} in {seconds:.1f} s.")

        if photos:
            candidates = list(collection.files().items())[:20]
            expected_name, view = max(candidates, key=lambda item: len(ntn.DenseSIFT()(item[1])))
        else:  # from the other camera of a stereo pair, so that no pixel is shared
            expected_name, view = "motorcycle_left.png", samples / "motorcycle_right.png"
        query = Path(directory, "query.jpg")
        _distort_image(view, query)
        start = time.perf_counter()
        hits = collection.search(query, k=5)
        milliseconds = 1000 * (time.perf_counter() - start)
        print_hits(f"Query: {view.name}, cropped, rotated by 30° and darkened", hits)
        if not hits:
            raise InputError(f"{expected_name} has too little detail to be found")
        if html:
            ntn.write_html(html, [(query, hits)], overwrite=overwrite)
    is_correct = hits[0].name == expected_name
    outcome = "the right one" if is_correct else f"where {expected_name} was expected"
    print(escape_controls(f"Found {hits[0].name}, {outcome}, in {milliseconds:.0f} ms."))


def _distort_image(source: Path, target: Path) -> None:
    from PIL import Image

    from ntnindex.media.images import decode_image

    image = decode_image(source, 1_000_000, color=True).image.rotate(30, Image.Resampling.BICUBIC)
    width, height = image.size
    image = image.crop((width // 5, height // 5, width - width // 5, height - height // 5))
    image.point(lambda value: int(value * 0.8)).save(target, quality=70)
