"""Text files with one path on each line."""

import codecs
import os
from pathlib import Path

from ntnindex.errors import InputError

SUFFIXES = {".txt", ".lst", ".list"}


def read_path_list(list_path: Path) -> list[Path]:
    """Resolve each line against the list's directory, or else the working directory."""
    content = list_path.read_bytes().removeprefix(codecs.BOM_UTF8)
    if b"\0" in content:
        raise InputError(f"{list_path} is not UTF-8 text; save the list as UTF-8")
    paths = []
    for line_number, line in enumerate(map(os.fsdecode, content.splitlines()), 1):
        unquoted = line.strip().strip('"')  # Windows quotes a copied path
        if not unquoted:
            continue
        spellings = dict.fromkeys([line, unquoted, os.path.expanduser(unquoted.replace("\\", "/"))])
        existing = [
            path
            for spelling in spellings
            for path in (list_path.parent / spelling, Path(spelling))
            if os.path.exists(path)
        ]
        if len(existing) > 1 and not existing[0].samefile(existing[1]):
            raise InputError(
                f"line {line_number} of {list_path} could mean {existing[0]} or {existing[1]}; "
                f"use absolute paths"
            )
        if existing or not unquoted.startswith("#"):
            paths.append(existing[0] if existing else list_path.parent / unquoted)
    return paths
