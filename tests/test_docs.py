"""Runs the manual's examples, and checks its links, its API reference and the docstrings."""

import inspect
import json
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

import griffe
import h5py
import numpy as np
import pycolmap
import pytest
import typer

import ntnindex as ntn
from benchmarks.commands import start_loopback_cluster
from ntnindex.cli import app
from ntnindex.model.custom_extractors import CUSTOM_FUNCTIONS
from ntnindex.model.presets import get_presets
from tests.conftest import make_rotated_crop, make_scene, run_cli, write_scenes
from tests.videos import write_clip

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
SCHEDULER_ADDRESS = "tcp://127.0.0.1:8786"  # in the manual; replaced by that of a test cluster
NOT_CONSTRUCTED_BY_USERS = {"Collection", "Hits"}


@pytest.fixture(scope="module")
def example_files(tmp_path_factory):
    """The input files that the examples assume."""
    directory = tmp_path_factory.mktemp("examples")
    photos = write_scenes(directory / "photos", range(5))
    write_scenes(directory / "first", range(10, 13))
    write_scenes(directory / "second", range(13, 16))
    make_rotated_crop(2).save(directory / "query.jpg")
    make_scene(9).save(directory / "new.jpg")
    write_clip(directory / "clip.mp4", [1, 2])
    truth = [{"query": "query.jpg", "positives": ["2.png"]}]
    (directory / "truth.json").write_text(json.dumps(truth))
    pycolmap.extract_features(directory / "database.db", photos)
    with h5py.File(directory / "features.h5", "w") as file:
        for name, features in ntn.read_descriptors(directory / "database.db"):
            file[f"{name}/descriptors"] = features.descriptors.T / 512
    vectors = np.random.default_rng(0).normal(size=(1200, 128)).astype("<f4")
    for name, rows in (("base", vectors[20:]), ("query", vectors[:20])):
        np.insert(rows.view("<i4"), 0, 128, axis=1).tofile(directory / f"sift_{name}.fvecs")
    return directory


@pytest.fixture
def working_directory(example_files, tmp_path, monkeypatch):
    shutil.copytree(example_files, tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    CUSTOM_FUNCTIONS.pop("Patches", None)


def read_page(relative_path):
    return (ROOT / relative_path).read_text()


def list_examples(page):
    return re.findall(r"(?s)```(sh|python|csv)\n(.*?)```", page.read_text())


def run_examples(page):
    """Run a page's Python blocks and ntnindex commands in order, and return the globals."""
    text, namespace = page.read_text(), {}
    with ExitStack() as stack:
        if SCHEDULER_ADDRESS in text:
            cluster = stack.enter_context(start_loopback_cluster())
            cluster.add_worker()
        for language, code in list_examples(page):
            if SCHEDULER_ADDRESS in code:
                code = code.replace(SCHEDULER_ADDRESS, cluster.address)
            if language == "csv":  # the preceding text names the file
                Path(re.findall(r"`(\w+\.csv)`", text[: text.index(code)])[-1]).write_text(code)
            elif language == "python" and "SLURMCluster" not in code:
                exec(compile(code, page.name, "exec"), namespace)
            elif language == "sh":
                for line in re.findall(r"(?m)^ntnindex (.*)", code.replace("\\\n", "")):
                    run_cli(*shlex.split(line, comments=True))
    return namespace


@pytest.mark.parametrize("page", list(filter(list_examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(working_directory, page):
    run_examples(page)


def test_product_search_is_short_and_finds_product(working_directory, capsys):
    page = ROOT / "docs/how-to/product-search.md"
    (_, products), (_, program), *_ = list_examples(page)
    Path("products.csv").write_text(products)
    exec(program, {})
    assert capsys.readouterr().out.splitlines() == ["3 added; failed: {}", "['017']"]
    assert len(program.splitlines()) < 30


def test_loop_closure_example_finds_revisit(working_directory):
    frames = write_scenes(working_directory / "frames", range(12))
    make_rotated_crop(0).save(frames / "12.png")
    output = subprocess.check_output(
        [sys.executable, ROOT / "docs/examples/loop_closure.py", frames, "photos"], text=True
    )
    assert "12.png is most similar to 0.png" in output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.+)", path.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_architecture_diagram_names_existing_modules():
    (diagram,) = re.findall(r"(?s)```mermaid\n(.*?)```", read_page("docs/architecture.md"))
    paths = re.findall(r"\w+/(?:\w+\.py)?", diagram)
    assert paths and [path for path in paths if not (ROOT / "ntnindex" / path).exists()] == []


def test_api_reference_lists_every_public_name():
    generated = "".join(page.read_text() for page in ROOT.glob("docs/api/*.md"))
    assert sorted(re.findall(r"(?m)^::: ntnindex\.(\w+)$", generated)) == dir(ntn)
    overview = read_page("docs/api.md")
    assert sorted(re.findall(r"`ntn\.(\w+)`", overview)) == dir(ntn)
    error_names = {name for name, _ in inspect.getmembers(ntn.errors, inspect.isclass)}
    assert set(re.findall(r"(?m)^\| `(\w+Error)`", overview)) == error_names - {"Error"}


def test_commands_page_lists_every_option():
    rows = dict(re.findall(r"(?m)^\| `([a-z]+) (.*)", read_page("docs/commands.md")))
    commands = typer.main.get_command(app).commands
    assert rows.keys() == commands.keys()
    for name, command in commands.items():
        documented = {"--threads", "--scheduler", *re.findall(r"[ `](--?[a-z-]+)", rows[name])}
        options = [option.opts for option in command.params if option.opts[0].startswith("-")]
        assert [flags for flags in options if documented.isdisjoint(flags)] == [], name


def test_recipes_page_matches_presets():
    text, presets = read_page("docs/recipes.md"), get_presets(1000)
    assert presets["default"] in text and presets["large"] in text
    assert presets["best"].removeprefix(f"{presets['default']} ") in text
    assert presets["compact"].replace("top15", "top6") in read_page("docs/compact.md")


def list_public_callables():
    """Return each public function and class, and the classes' methods and properties, by name."""
    callables = {}
    for name in dir(ntn):
        if not callable(value := getattr(ntn, name)):
            continue
        callables[name] = value
        for member_name, member in inspect.getmembers(value) if inspect.isclass(value) else ():
            if member_name.startswith("_") and member_name != "__call__":
                continue
            if isinstance(member, property | cached_property):
                member = member.fget if isinstance(member, property) else member.func
            is_own = (getattr(member, "__module__", None) or "").startswith("ntnindex.")
            if is_own and inspect.isroutine(member):
                callables[f"{name}.{member_name}"] = member
    return callables


def test_public_callables_document_every_parameter():
    problems = {}
    for name, value in list_public_callables().items():
        if not (text := inspect.getdoc(value)):
            problems[name] = "no docstring"
            continue
        documented = set()
        for section in griffe.Docstring(text).parse("numpy", warnings=False):
            if section.kind.value in ("parameters", "other parameters", "attributes"):
                documented.update(re.findall(r"\w+", " ".join(item.name for item in section.value)))
        parameters = {} if name in NOT_CONSTRUCTED_BY_USERS else inspect.signature(value).parameters
        missing = {key for key in parameters if key != "self" and not key.startswith("_")}
        if documented - parameters.keys():  # **options is documented as its individual keywords
            missing -= {key for key, item in parameters.items() if item.kind is item.VAR_KEYWORD}
        if missing := missing - documented:
            problems[name] = sorted(missing)
    assert problems == {}
