"""The file formats of image pairs: text for hloc and COLMAP, CSV and JSON."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from ntnindex._files.atomic import open_atomic
from ntnindex.errors import InputError
from ntnindex.media import images, video
from ntnindex.sources import descriptor_files

Pair = tuple[str, str]
_CSV_HEADER = ("query", "match")


def check_pair_format(path: Path, names: Iterable[str]) -> None:
    suffix = path.suffix.lower()
    if suffix not in (".txt", ".csv", ".json"):
        raise InputError(f"cannot write pairs to {path}: give a .txt, .csv or .json name")
    for name in names if suffix == ".txt" else ():
        # Readers split at white space, skip lines that start with #, and expect UTF-8.
        if re.search(r"\s|^#|[\0\ud800-\udfff]", name):
            raise InputError(
                f"a pairs file cannot hold the name {name!r}; rename that image, or write "
                f"{path.stem}.json or {path.stem}.csv"
            )


def write_pairs(path: Path, pairs: list[Pair]) -> None:
    if path.suffix.lower() == ".json":
        text = json.dumps(pairs) + "\n"
    elif path.suffix.lower() == ".txt":
        text = "".join(f"{first} {second}\n" for first, second in pairs)
    else:
        output = io.StringIO()
        rows = [_CSV_HEADER, *(map(_escape_cell, pair) for pair in pairs)]
        csv.writer(output, quoting=csv.QUOTE_ALL).writerows(rows)
        text = "\ufeff" + output.getvalue()  # the BOM tells a spreadsheet that this is UTF-8
    with open_atomic(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def _escape_cell(name: str) -> str:
    """Prefix an apostrophe where a spreadsheet would see a formula, a number or a date."""
    return f"'{name}" if re.match(r"\s*[=+\-@']|[\d\s.,:/%eE+-]+$", name) else name


def is_pair_file(path: Path, known_names: Collection[str]) -> bool:
    """Whether every row is two image names. Two columns alone could be any table."""
    suffixes = images.SUFFIXES | video.SUFFIXES | descriptor_files.DIRECTORY_SUFFIXES

    def is_image_name(name: str) -> bool:
        return (
            name in known_names or Path(re.split("#t=|#page=", name)[0]).suffix.lower() in suffixes
        )

    with path.open(encoding="utf-8-sig", newline="") as file:
        if path.suffix.lower() == ".csv":
            return file.readline().rstrip() == '"{}","{}"'.format(*_CSV_HEADER)
        rows = json.load(file) if path.suffix.lower() == ".json" else map(str.split, file)
        return not isinstance(rows, dict) and all(
            isinstance(row, list) and len(row) == 2 and all(map(is_image_name, row)) for row in rows
        )
