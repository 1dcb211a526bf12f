"""The commands that maintain an index, their errors, and the start of the process."""

import json
import os
import subprocess
import sys

import pytest

import ntnindex as ntn
from ntnindex.evaluation.metrics import average_precision
from tests.commands import invoke_cli
from tests.conftest import make_scene, run_cli, write_scenes


def test_commands_maintain_index(workspace, tmp_path):
    def run_and_get_info(*arguments):
        invoke_cli(*arguments, cwd=tmp_path)
        return invoke_cli("info", "a", "--json", cwd=tmp_path).json_lines[0]

    photos, model = write_scenes(tmp_path / "photos", range(3)), workspace / "index"
    info = run_and_get_info("build", photos, "-o", "a", "--model", model, "--threads", 1)
    assert info["images"] == 3
    assert run_and_get_info("add", "a", workspace / "unrelated.png")["images"] == 4
    assert run_and_get_info("remove", "a", "0.png", "1.png")["images"] == 2
    assert run_and_get_info("sync", "a")["images"] == 4
    info = run_and_get_info("compact", "a")
    assert (info["segments"], info["recipe"], info["format_version"]) == (1, "default", 3)
    assert "recipe          default\n" in invoke_cli("info", "a", cwd=tmp_path).stdout
    invoke_cli("merge", "a", model, "-o", "b", cwd=tmp_path)
    assert invoke_cli("check", "b", cwd=tmp_path).stdout == "OK: 10 images.\n"


def test_create_gives_index_that_every_command_accepts(workspace, tmp_path):
    def run(*arguments, code=0):
        return invoke_cli(*arguments, code=code, cwd=tmp_path)

    query = workspace / "photos" / "1.png"
    assert run("create", "new").stdout == "Created new, with no images.\n"
    assert run("search", "new", query, "--json", "--html", "page.html").json_lines[0]["hits"] == []
    assert run("sync", "new").stdout == "new holds 0 images: no change.\n"
    assert run("check", "new").stdout == "OK: 0 images.\n"
    assert run("duplicates", "new").stdout == "No duplicates.\n"
    assert run("pairs", "new", "-o", "pairs.txt").stdout == "Wrote 0 pairs to pairs.txt.\n"
    run("add", "new", query)
    assert run("search", "new", query, "--json").json_lines[0]["hits"][0]["verified"]
    assert "already holds an index" in run("create", "new", code=1).stderr
    assert len(ntn.Collection.open(tmp_path / "new")) == 1
    run("create", "new", "--overwrite")
    assert len(ntn.Collection.open(tmp_path / "new")) == 0


def test_create_requires_model_for_trained_recipe(workspace, tmp_path):
    path, model = tmp_path / "new", tmp_path / "model"
    assert "--model" in invoke_cli("create", path, "--recipe", "large", code=1).stderr
    assert not path.exists()
    invoke_cli("build", workspace / "photos", "-o", model, "--recipe", "NTN64,ASMK64")
    invoke_cli("create", path, "--model", model)
    assert ntn.Collection.open(path).info()["recipe"] == "NTN64,ASMK64"


def test_summary_counts_ignored_extensions(tmp_path):
    photos = write_scenes(tmp_path / "photos", [1])
    for name in ("a.xmp", "b.XMP", "README", ".DS_Store"):
        (photos / name).write_text("text")
    ignored = "Ignored 3 files by extension (2 .xmp, 1 without one).\n"
    output = invoke_cli("build", photos, "-o", tmp_path / "index")
    assert output.stdout == f"index holds 1 image: 1 added. {ignored}"
    for arguments in (("add", tmp_path / "index", photos), ("sync", tmp_path / "index")):
        assert invoke_cli(*arguments).stdout == f"index holds 1 image: no change. {ignored}"


def test_sync_follows_moved_sources_and_prunes(tmp_path):
    sources = [write_scenes(tmp_path / "a", [1, 2]), write_scenes(tmp_path / "b", [3, 4])]
    index = ntn.Collection.build(sources, tmp_path / "index")
    first, second = (path.rename(tmp_path / f"moved {path.name}") for path in sources)
    assert "--folder" in invoke_cli("sync", index.path, code=1).stderr
    invoke_cli("sync", index.path, "--folder", second, "--folder", first)
    assert [path.parent for path in index.files().values()] == [first, first, second, second]
    second.rename(tmp_path / "deleted")
    assert "2 images: 2 removed" in invoke_cli("sync", index.path, "--prune").stdout


def test_eval_prints_mean_average_precision(workspace):
    junk = ["[red]\x1b[2J.png"]
    make_scene(3).save(workspace / "query3.png", compress_level=1)
    make_scene(4).save(workspace / "query4.png", compress_level=1)
    truth = [
        {"query": "query3.png", "box": None, "positives": ["3.png"], "junk": junk},
        {"query": "query4.png", "box": [0, 0, 100, 90], "positives": ["4.png"]},
    ]
    (workspace / "truth.json").write_text(json.dumps(truth), encoding="utf-8-sig")
    assert "mAP 100.00" in invoke_cli("eval", workspace / "index", workspace / "truth.json").stdout
    assert average_precision(range(6), {2, 4}, {0}) == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    "arguments, code, message",
    [
        ("build photos -o index", 1, "already holds an index"),
        ("build nowhere -o new", 1, "nowhere does not exist"),
        ("build index -o new", 1, "is an index, not a directory of images"),
        ("build photos -o new --recipe NTN64,ASMQ", 1, "'ASMQ' as part 2"),
        ("build photos -o new --metadata nowhere.csv", 1, "nowhere.csv"),
        ("build photos", 2, "--output"),
        ("search photos unrelated.png", 1, "is not an index"),
        ("search index photos/broken.jpg", 1, "not an image"),
        ("search index unrelated.png --box 1,2,3", 2, "X1,Y1,X2,Y2"),
        ("search index unrelated.png --box 900,0,999,9", 1, "outside the image"),
        ("search index unrelated.png --html unrelated.png", 1, "an image's name"),
        ("search index unrelated.png -k 0", 2, "-k"),
        ("search index unrelated.png --where sku=17", 2, "expected a JSON object"),
        ("search index unrelated.png --where [1]", 2, "expected a JSON object"),
        ('search index unrelated.png --where {"a":1,"a":2}', 2, "a key is repeated"),
        ('search index unrelated.png --where {"a":{"$regex":"x"}}', 1, "$regex"),
        ('search index unrelated.png --where {"a":NaN}', 1, "nan"),
        ("search index unrelated.png --group-by=", 1, "group_by"),
        ("eval index unrelated.png", 1, "is not JSON"),
        ("remove index nobody.png", 1, "no image named"),
    ],
)
def test_invalid_arguments_give_message(workspace, arguments, code, message):
    assert message in invoke_cli(*arguments.split(), code=code, cwd=workspace).stderr
    assert not (workspace / "new").exists()


def test_environment_variable_selects_instruction_set(workspace):
    def search(isa, code=0):
        arguments = ("search", "index", "photos/2.png", "--json")
        return run_cli(*arguments, cwd=workspace, env=os.environ | {"NTNINDEX_ISA": isa}, code=code)

    assert search("portable").stdout == search("").stdout
    assert "NTNINDEX_ISA must be one of" in search("mmx", code=1).stderr


@pytest.mark.parametrize("has_photos", [False, True])
def test_demo_finds_expected_photo(workspace, has_photos):
    photos = [workspace / "photos" / "4.png"] if has_photos else []
    assert "the right one" in invoke_cli("demo", *photos).stdout


def test_help_and_search_import_only_required_libraries(workspace):
    def list_imports(*arguments):
        command = [sys.executable, "-X", "importtime", "-m", "ntnindex", *arguments]
        result = subprocess.run(command, capture_output=True, text=True, check=True, cwd=workspace)
        return {line.split("|")[-1].strip() for line in result.stderr.splitlines()}

    assert "numpy" not in list_imports("--help")
    modules = list_imports("search", "index", "unrelated.png")
    assert modules & {"numpy", "faiss", "scipy"} == {"numpy"}
