import base64
import io
import os
import re
import shutil
import subprocess

import numpy as np
from PIL import Image

import ntnindex as ntn
from tests.collages import build_collage_collection
from tests.conftest import SAMPLES, make_rotated_crop, make_scene, require_available, write_scenes
from tests.videos import write_clip


def read_thumbnails(path):
    encoded = re.findall(r'data:image/jpeg;base64,([^"]+)', path.read_text())
    return [Image.open(io.BytesIO(base64.b64decode(text))) for text in encoded]


def is_thumbnail_of(thumbnail, image):
    first, second = (np.ravel(i.convert("L").resize((32, 24))) for i in (thumbnail, image))
    return np.corrcoef(first, second)[0, 1] > 0.95


def test_report_renders_in_browser(tmp_path):
    require_available(shutil.which("chromium"), "Chromium is not installed")
    collection, queries = (
        build_collage_collection(tmp_path),
        [SAMPLES / "chelsea.png", make_scene(50)],
    )
    ntn.write_html(tmp_path / "page.html", [(q, collection.search(q, k=3)) for q in queries])
    command = ["chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run"]
    command += ["--disable-sync", "--disable-background-networking", "--disable-component-update"]
    command += [f"--user-data-dir={tmp_path / 'user'}", *["--no-sandbox"] * (os.geteuid() == 0)]
    command += ["--dump-dom", f"--screenshot={tmp_path / 'page.png'}", "--window-size=1300,800"]
    command += [(tmp_path / "page.html").as_uri()]
    page = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    assert '&lt;img src=x onerror="document.title=1"&gt;&amp;amp;.jpg' in page
    assert "<img" not in page and "file:" not in page and "not found" in page
    assert (page.count("<polygon"), page.count("data:image/jpeg")) == (1, 8)
    pixels = np.asarray(Image.open(tmp_path / "page.png").convert("RGB"))
    assert (pixels == (0x2B, 0xFF, 0x88)).all(axis=2).sum() > 300  # the polygon's color


def test_report_shows_preview_of_upserted_image_in_original_coordinates(tmp_path):
    collection = ntn.Collection.create(tmp_path / "index")
    make_scene(1).resize((1600, 1200)).save(tmp_path / "upload.png")
    collection.upsert("<sku>", tmp_path / "upload.png")
    (tmp_path / "upload.png").unlink()
    results = [(make_rotated_crop(1), collection.search(make_rotated_crop(1)))]
    ntn.write_html(path := tmp_path / "page.html", results)
    assert is_thumbnail_of(read_thumbnails(path)[1], make_scene(1))
    assert 'viewBox="0 0 1600 1200"' in path.read_text() and "&lt;sku&gt;" in path.read_text()
    collection.upsert("<sku>", make_scene(2))
    ntn.write_html(path, results)
    assert not any(is_thumbnail_of(thumbnail, make_scene(2)) for thumbnail in read_thumbnails(path))


def test_report_shows_every_type_of_query(tmp_path, model_collection):
    make_scene(900).save(path := tmp_path / "query.png")
    with path.open("rb") as file:
        queries = [
            path,
            str(path),
            path.read_bytes(),
            file,
            make_scene(900),
            np.asarray(make_scene(900)),
        ]
        ntn.write_html(
            tmp_path / "page.html", [(q, model_collection.search(q, k=1)) for q in queries]
        )
    thumbnails = read_thumbnails(tmp_path / "page.html")
    assert len(thumbnails) == 12 and all(is_thumbnail_of(t, make_scene(900)) for t in thumbnails)


def test_report_shows_video_frame_and_placeholder_of_missing_file(tmp_path):
    photos = write_scenes(tmp_path / "photos", [2])
    write_clip(photos / "clip.mp4", [1, 2])
    collection = ntn.Collection.build(photos, tmp_path / "index", fps=1)
    (photos / "2.png").unlink()
    ntn.write_html(tmp_path / "page.html", [(make_scene(2), collection.search(make_scene(2), k=2))])
    _, frame = read_thumbnails(tmp_path / "page.html")
    assert is_thumbnail_of(frame, make_scene(2))
    assert (tmp_path / "page.html").read_text().count('class="missing"') == 1


def test_report_shows_thin_image_without_its_comment(tmp_path):
    make_scene(1).resize((2000, 3)).save(tmp_path / "thin.jpg", comment="private")
    ntn.write_html(tmp_path / "page.html", [(tmp_path / "thin.jpg", [])])
    (thumbnail,) = read_thumbnails(tmp_path / "page.html")
    assert thumbnail.size == (440, 1) and "comment" not in thumbnail.info
