"""The public names are typed for a user's type checker, and are still imported lazily."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import ntnindex as ntn

ROOT = Path(__file__).parents[1]

VALID_SCRIPT = """
from pathlib import Path
from typing import assert_type

import numpy as np

import ntnindex as ntn

catalog = ntn.Collection.create("catalog.ntn")
catalog.upsert("a", b"jpeg", metadata={"year": 2021})
changes = catalog.upsert_many([("b", Path("b.jpg")), ("c", np.zeros((9, 9)), {"sku": "17"})])
assert_type(changes.added, list[str])
hits = catalog.search("query.jpg", k=5, where={"year": {"$gte": 2020}}, group_by="sku")
assert_type(hits[0].score, float)
assert_type(hits[0].path, Path | None)
for batch_hits in catalog.search_many(["a.jpg", b"jpeg"]):
    assert_type(batch_hits.error, ntn.errors.Error | None)
with ntn.threads(2):
    assert_type(ntn.duplicates(catalog), list[list[str]])
ntn.register_extractor("Pixels", lambda image: np.asarray(image))

items = [ntn.DenseSIFT()("a.jpg")]
index = ntn.index_factory(128, "NTN,ASMK128")
index.train(items)
scores, ids = index.search(items, 3, alpha=3)
assert_type(index.ntotal, int)
ntn.vlad(items[0], ntn.Codebook.train(items, 16), power=0.5)
"""

# Each statement, with the code of the error that mypy must report for it.
INVALID_STATEMENTS = {
    "ntn.Collection.open(17)": "arg-type",
    "ntn.Collection.open('a').search('query.jpg', k='ten')": "arg-type",
    "ntn.Collection.open('a').search('query.jpg', filter={})": "call-arg",
    "ntn.Collection.open('a').search('query.jpg')[0].distance": "attr-defined",
    "ntn.index_factory('NTN,ASMK128', 128)": "arg-type",
    "ntn.index_factory(128, 'IVF16,LOPQ8').search([], 1, nprobes=8)": "call-arg",
    "ntn.Colection": "attr-defined",
}


@pytest.fixture(scope="module")
def mypy_messages(tmp_path_factory):
    """The (line number, message) pairs of each script, from one strict mypy run."""
    directory = tmp_path_factory.mktemp("typing")
    header = "import ntnindex as ntn\n"
    scripts = {
        "valid.py": VALID_SCRIPT,
        "invalid.py": header + "\n".join(INVALID_STATEMENTS),
        "names.py": header + "\n".join(f"reveal_type(ntn.{name})" for name in dir(ntn)),
    }
    for file_name, code in scripts.items():
        (directory / file_name).write_text(code)
    # As for an installed package, errors inside ntnindex itself are not reported.
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", *scripts]
    environment = os.environ | {"MYPYPATH": str(ROOT), "PYTHONPATH": ""}
    result = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    assert "(checked 3 source files)" in result.stdout, result.stdout + result.stderr
    messages = {file_name: [] for file_name in scripts}
    for file_name, line_number, message in re.findall(r"(?m)^(\w+\.py):(\d+): (.*)", result.stdout):
        messages[file_name].append((int(line_number), message))
    return messages


def test_mypy_accepts_valid_calls(mypy_messages):
    assert mypy_messages["valid.py"] == []


def test_mypy_rejects_invalid_calls(mypy_messages):
    errors = {
        (line_number, match[1])
        for line_number, message in mypy_messages["invalid.py"]
        if (match := re.fullmatch(r"error: .*\[([a-z-]+)\]", message))
    }
    assert errors == set(enumerate(INVALID_STATEMENTS.values(), 2))


def test_public_names_are_not_any(mypy_messages):
    for name, (_, message) in zip(dir(ntn), mypy_messages["names.py"], strict=True):
        assert message.startswith("note: Revealed type is"), name
        assert not message.endswith(('"Any"', '-> Any"')), name


def test_import_loads_no_submodule_or_heavy_dependency():
    code = "import sys, ntnindex; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert [name for name in modules if name.startswith("ntnindex.")] == []
    assert {"numpy", "faiss", "PIL", "scipy", "sqlite3"}.isdisjoint(modules)
