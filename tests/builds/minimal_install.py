"""Checks an installation without extras. `installs` runs it in the directory of photos.ntn."""

import subprocess
import sys
from pathlib import Path

import ntnindex as ntn

assert Path(ntn.__file__).is_relative_to(sys.prefix)
assert all(getattr(ntn, name) for name in ntn.__all__)
hit = ntn.Collection.open("photos.ntn").search("query.jpg")[0]
assert (hit.name, hit.verified) == ("2.png", True)

# A command that needs an extra fails, and its error names the extra.
for name in ("clip.mp4", "photo.heic", "features.h5"):
    Path(name).touch()
for extra, arguments in {
    "deep": "build photos -o new --recipe best",
    "dask": "build photos -o new --scheduler tcp://127.0.0.1:1",
    "demo": "demo",
    "video": "build clip.mp4 -o new",
    "heic": "search photos.ntn photo.heic",
    "hloc": "build features.h5 -o new",
}.items():
    command = [sys.executable, "-m", "ntnindex", *arguments.split()]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1, result.stderr
    assert f'pip install "ntnindex[{extra}]"' in result.stderr, result.stderr
