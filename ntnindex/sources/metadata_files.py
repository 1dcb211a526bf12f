"""Reads per-image metadata from CSV and JSON Lines files."""

import csv
import io
import json
import logging
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from ntnindex.errors import InputError
from ntnindex.sources.csv_columns import parse_column

log = logging.getLogger("ntnindex")
_JSON_SUFFIXES = {".jsonl", ".ndjson", ".json"}
_DELIMITERS = ",;\t"
_MAX_TITLE_LINES = 20  # above the header


class MetadataRow(NamedTuple):
    name: str
    values: dict[str, Any]
    cleared_keys: frozenset[str] = frozenset()  # the columns whose cell is empty


def read_metadata_file(path: Path, is_text_key: Callable[[str], bool]) -> list[MetadataRow]:
    """Return one row for each name. CSV columns for which `is_text_key` holds stay text."""
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(
            f'{path} is not UTF-8 text; save it as "CSV UTF-8" or as JSON Lines ({error})'
        ) from error
    is_json = path.suffix.lower() in _JSON_SUFFIXES or text.lstrip().startswith("{")
    numbered_rows = _parse_json_lines(text) if is_json else _parse_csv(text, is_text_key)
    rows: dict[str, MetadataRow] = {}
    try:
        for line_number, row in numbered_rows:
            if not row.name:
                raise InputError(f"line {line_number} has no name")
            if rows.setdefault(row.name, row) != row:
                raise InputError(f"line {line_number} repeats {row.name!r} with other values")
    except InputError as error:
        raise InputError(f"in {path}, {error}") from error
    return list(rows.values())


def _parse_json_lines(text: str) -> Iterator[tuple[int, MetadataRow]]:
    for line_number, line in enumerate(io.StringIO(text, newline=None), 1):
        if not line.strip():
            continue
        try:
            values = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise InputError(f"line {line_number} is not a JSON object: {error}") from error
        if not isinstance(values, dict) or not isinstance(values.get("name"), str):
            raise InputError(f'line {line_number} must be a JSON object with a string "name"')
        yield line_number, MetadataRow(values.pop("name"), values)


def _parse_csv(text: str, is_text_key: Callable[[str], bool]) -> Iterator[tuple[int, MetadataRow]]:
    delimiter, header, lines = _split_csv(text)
    name_index = [key.casefold() for key in header].index("name")
    for key in filter(None, header):
        if header.count(key) > 1:
            raise InputError(f"the header has the column {key!r} twice")
    for line_number, cells in lines:
        keys = header + [""] * (len(cells) - len(header))
        cells += [""] * (len(header) - len(cells))
        if stray := [cell for key, cell in zip(keys, cells, strict=True) if cell and not key]:
            raise InputError(
                f"line {line_number} has the cell {stray[0]!r:.60} under no header; quote values "
                f"that contain {delimiter!r}"
            )
    columns = {}
    for index, key in enumerate(header):
        if key and index != name_index:
            column = [cells[index] for _, cells in lines]
            columns[key] = parse_column(key, column, delimiter, is_text_key(key))
    if text_keys := [key for key, column in columns.items() if str in map(type, column)]:
        log.info("These metadata columns are text: %s.", ", ".join(text_keys))
    for row_index, (line_number, cells) in enumerate(lines):
        row = {key: column[row_index] for key, column in columns.items()}
        values = {key: value for key, value in row.items() if value is not None}
        yield (
            line_number,
            MetadataRow(cells[name_index], values, frozenset(row.keys() - values.keys())),
        )


def _split_csv(text: str) -> tuple[str, list[str], list[tuple[int, list[str]]]]:
    """Return the delimiter under which the header has a `name`, the header, and the other lines."""
    text = re.sub(r"\Asep=.(?=[\r\n])", "", text)  # Excel's delimiter hint
    header: list[str] = []
    for delimiter in _DELIMITERS:
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True
        )
        lines = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
        lines = (line for line in lines if any(line[1]))
        try:
            for _, header in islice(lines, _MAX_TITLE_LINES + 1):
                if "name" in map(str.casefold, header):
                    return delimiter, header, list(lines)
        except csv.Error as error:
            if "name" in map(str.casefold, header):
                raise InputError(f"line {reader.line_num} is not valid CSV: {error}") from error
    raise InputError('the header has no "name" column')
