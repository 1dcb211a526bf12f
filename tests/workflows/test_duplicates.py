import io
import shutil

import pytest
from PIL import Image

import ntnindex as ntn
from ntnindex.errors import InputError
from tests.commands import invoke_cli
from tests.conftest import SAMPLES, make_rotated_crop, make_scene, write_scenes
from tests.descriptors import extract_keypoints, write_hloc_features


def test_duplicates_groups_copies_and_not_other_views(tmp_path):
    photos = write_scenes(tmp_path / "photos", range(4))
    make_rotated_crop(1).save(photos / "1 rotated.jpg")
    make_scene(1).resize((320, 240)).save(photos / "1 <large>.webp")
    for name in ("blank.png", "blank too.png"):
        Image.new("L", (50, 50)).save(photos / name)
    cat, corners = Image.open(SAMPLES / "chelsea.png"), (40, 40, 0, 300, 451, 300, 400, 60)
    cat.transform(cat.size, Image.Transform.QUAD, corners).save(photos / "view.png")
    shutil.copy(SAMPLES / "chelsea.png", photos)
    for seed in (7, 8):  # a shared logo
        branded = make_scene(seed, (480, 360))
        branded.paste(make_scene(99))
        branded.save(photos / f"branded{seed}.png")
    expected_files = sorted(photos.iterdir())
    output = invoke_cli("duplicates", photos, "--json", "--html", tmp_path / "page.html")
    assert output.json_lines == [
        [["1 <large>.webp", "1 rotated.jpg", "1.png"], ["blank too.png", "blank.png"]]
    ]
    assert "1 &lt;large&gt;.webp" in (tmp_path / "page.html").read_text()
    assert sorted(photos.iterdir()) == expected_files


def test_duplicates_ignores_links_and_trash(tmp_path):
    photos = write_scenes(tmp_path / "photos", [1, 2])
    write_scenes(photos / "#Recycle", [1])
    (photos / "link.png").symlink_to("2.png")
    assert ntn.duplicates(photos) == []


def test_duplicates_compares_previews_of_upserted_images(tmp_path):
    collection = ntn.Collection.build(write_scenes(tmp_path / "photos", [1]), tmp_path / "index")
    large = make_scene(2).resize((1600, 1200))
    large.crop((200, 100, 1500, 1100)).save(cropped := io.BytesIO(), "JPEG")
    rows = {"../rotated": make_rotated_crop(1), "large": large, "cropped": cropped.getvalue()}
    collection.upsert_many([*rows.items(), ("unrelated", make_scene(3))])
    output = invoke_cli("duplicates", collection.path, "--json", "--html", tmp_path / "page.html")
    assert output.json_lines == [[["1.png", "../rotated"], ["large", "cropped"]]]
    assert (tmp_path / "page.html").read_text().count("data:image/jpeg") == 4


def test_duplicates_of_descriptors_need_file_only_without_stored_codes(tmp_path):
    images = {"a": make_scene(1), "b": make_scene(2), "blank": None, "blank too": None}
    source = write_hloc_features(tmp_path / "features.h5", images)
    collection = ntn.Collection.build(source, tmp_path / "index", "NTN256,ASMK128")
    dependent = ntn.Collection.build(source, tmp_path / "dependent", "NTN16,VLAD,Flat")
    collection.upsert("copy", ntn.Features(*extract_keypoints(make_scene(1)), make_scene(1).size))
    source.unlink()
    assert ntn.duplicates(collection) == [["a", "copy"]]
    with pytest.raises(InputError, match=r"no image could be compared.*features\.h5"):
        ntn.duplicates(dependent)


def test_duplicates_leaves_out_files_that_are_no_longer_copies(tmp_path, caplog):
    photos = write_scenes(tmp_path / "photos", [1, 2, 3])
    write_scenes(photos / "backup", [1, 2, 3])
    shutil.copy(photos / "3.png", photos / "third.png")
    collection = ntn.Collection.build(photos, tmp_path / "index")
    (photos / "backup" / "1.png").unlink()
    make_scene(9).save(photos / "backup" / "2.png")
    (photos / "3.png").unlink()
    assert ntn.duplicates(collection) == [["third.png", "backup/3.png"]]
    assert caplog.text.count("is missing or has changed") == 3
    photos.rename(tmp_path / "unmounted")
    with pytest.raises(InputError, match="mount them, or run sync"):
        ntn.duplicates(collection)
