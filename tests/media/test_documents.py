"""Pages of TIFF and PDF files, and the previews of RAW files."""

import io

import numpy as np
import pytest
import tifffile
from PIL import Image

from ntnindex.errors import ImageError
from ntnindex.media.documents import Page
from ntnindex.media.images import count_pages, decode_image
from tests.conftest import make_scene

PAGES = [make_scene(seed, (160 + 12 * seed, 120)) for seed in range(3)]


def save_pages(path, pages=PAGES, **options):
    pages[0].save(path, save_all=True, append_images=pages[1:], **options)
    return path


def write_dng(path, preview, orientation=1):
    """A Bayer mosaic of `scene(1)`, with an optional preview in the first directory."""
    mosaic = np.asarray(make_scene(1, (320, 240)), np.uint16) * 256
    tags = [(50706, "B", 4, (1, 4, 0, 0)), (271, "s", 0, "Make"), (274, "H", 1, orientation)]
    mosaic_tags = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2))]
    with tifffile.TiffWriter(path) as writer:
        if preview is not None:
            options = {"compression": "jpeg", "rowsperstrip": preview.height, "subifds": 1}
            writer.write(
                np.asarray(preview.convert("RGB")), subfiletype=1, extratags=tags, **options
            )
        writer.write(mosaic, photometric="cfa", extratags=mosaic_tags + tags * (preview is None))
    return path


def compute_correlation(decoded, expected):
    resized = expected.resize(decoded.image.size)
    return np.corrcoef(decoded.gray.ravel(), np.asarray(resized).ravel())[0, 1]


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw", "group4"])
def test_decode_image_reads_each_tiff_page(tmp_path, compression):
    pages = [page.convert("1") for page in PAGES] if compression == "group4" else PAGES
    path = save_pages(tmp_path / "scan.tif", pages, compression=compression)
    assert count_pages(path) == count_pages(path.read_bytes()) == 3
    for number, page in enumerate(pages, 1):
        np.testing.assert_array_equal(decode_image(Page(path, number)).gray, page.convert("L"))
    with pytest.raises(ImageError, match=r"scan\.tif#page=4: it has only 3 pages"):
        decode_image(Page(path, 4))


@pytest.mark.parametrize("options", [{"bigtiff": True}, {"byteorder": ">"}], ids=["big", "MM"])
def test_tiff_pages_exclude_thumbnails_and_keep_depth(tmp_path, options):
    with tifffile.TiffWriter(path := tmp_path / "scan.tif", **options) as writer:
        for page in PAGES[:2]:
            writer.write(np.asarray(page, np.uint16) * 257, metadata=None)
            writer.write(np.asarray(page.reduce(4)), subfiletype=1, metadata=None)
    assert count_pages(path) == 2
    np.testing.assert_array_equal(decode_image(Page(path, 2)).gray, PAGES[1])


def test_truncated_tiff_keeps_earlier_pages_and_reports_rest(tmp_path):
    path = save_pages(tmp_path / "scan.tif")
    path.write_bytes(path.read_bytes()[:30000])
    assert count_pages(path) == 3
    np.testing.assert_array_equal(decode_image(Page(path, 1)).gray, PAGES[0])
    with pytest.raises(ImageError, match="truncated after page 2"):
        decode_image(Page(path, 3))


def test_decode_image_renders_pdf_page_at_300_dpi(tmp_path):
    path = save_pages(tmp_path / "scan.pdf", resolution=30, quality=95)
    assert count_pages(path) == 3
    decoded = decode_image(Page(path, 3), pixels=20_000)
    assert decoded.size == (1840, 1200) and decoded.gray.size < 100_000
    assert compute_correlation(decoded, PAGES[2]) > 0.98
    region = decode_image(path.read_bytes(), 20_000, box=(400, 200, 1200, 1000))
    assert region.box == pytest.approx((400, 200, 1200, 1000), abs=4)
    assert compute_correlation(region, PAGES[0].crop((40, 20, 120, 100))) > 0.95


def test_count_pages_names_cause_for_unreadable_pdf(tmp_path):
    content = save_pages(tmp_path / "scan.pdf").read_bytes()
    with pytest.raises(ImageError, match="damaged PDF"):
        count_pages(content[:500])
    key = b"<" + b"ab" * 32 + b">"
    encrypt = b"/Encrypt << /Filter /Standard /V 1 /R 2 /P -1 /O %b /U %b >> /Root" % (key, key)
    with pytest.raises(ImageError, match="encrypted"):
        count_pages(content.replace(b"/Root", encrypt))


@pytest.mark.parametrize("orientation, degrees", [(1, 0), (6, -90), (8, 90)])
def test_decode_image_reads_upright_raw_preview(tmp_path, orientation, degrees):
    decoded = decode_image(write_dng(tmp_path / "photo.DNG", PAGES[0], orientation))
    expected = PAGES[0].rotate(degrees, expand=True)
    assert decoded.size == expected.size and compute_correlation(decoded, expected) > 0.98


def test_decode_image_develops_raw_without_preview(tmp_path):
    decoded = decode_image(write_dng(tmp_path / "photo.dng", None))
    assert compute_correlation(decoded, make_scene(1, (320, 240))) > 0.9
    Image.new("L", (8, 8)).save(output := io.BytesIO(), "BMP")
    (tmp_path / "photo.nef").write_bytes(output.getvalue() * 100)
    with pytest.raises(ImageError, match=r"photo\.nef: it is a damaged or unsupported RAW"):
        decode_image(tmp_path / "photo.nef")
