"""Infers the type of a CSV column. A column has one type, so "17" stays text beside "007"."""

import json
import re
from typing import Any

from ntnindex.errors import InputError

# What spreadsheets and data frames write for a missing number.
_MISSING_PATTERN = re.compile(r"(?i)|n/?a|nan|null|none|-|#n/a|#[a-z/0]+[!?]")
_MAX_DIGITS = 15  # a longer integer is an ID, which a float would alter
# Each convention's decimal mark and thousands separators. A decimal comma needs another delimiter.
_POINT_CONVENTION, _COMMA_CONVENTION = (".", ","), (",", ". \u00a0\u202f")


def parse_column(key: str, cells: list[str], delimiter: str, is_text: bool) -> list[Any]:
    """Return booleans, numbers or else text, with None for a missing value."""
    values = [cell for cell in dict.fromkeys(cells) if not _MISSING_PATTERN.fullmatch(cell)]
    parsed: dict[str, Any] = {}
    if {value.casefold() for value in values} <= {"true", "false"}:
        parsed = {value: value.casefold() == "true" for value in values}
    elif not is_text:
        parsed = _parse_numbers(key, values, delimiter)
    return list(map(parsed.get, cells)) if parsed and not is_text else [c or None for c in cells]


def _parse_numbers(key: str, values: list[str], delimiter: str) -> dict[str, Any]:
    conventions = [_POINT_CONVENTION] + [_COMMA_CONVENTION] * (delimiter != ",")
    readings = [{value: _parse_number(value, *c) for value in values} for c in conventions]
    readings = [reading for reading in readings if None not in reading.values()]
    for value in values if len(readings) > 1 else ():
        if readings[0][value] != readings[1][value]:
            raise InputError(
                f"{value!r} in the column {key!r} could be {readings[0][value]} or "
                f"{readings[1][value]}; save the file with commas as delimiters"
            )
    return readings[0] if readings else {}


def _parse_number(text: str, decimal_mark: str, separators: str) -> int | float | None:
    """A leading zero or sign, or an exponent without a sign, marks an ID."""
    integer = rf"0|[1-9][0-9]*|[1-9][0-9]{{0,2}}(?:[{separators}][0-9]{{3}})+"
    match = re.fullmatch(
        rf"(-?)({integer})(?:[{decimal_mark}]([0-9]+)([eE][+-][0-9]{{2}})?)?", text
    )
    if not match or len(digits := re.sub("[^0-9]", "", match[2])) > _MAX_DIGITS:
        return None
    number: int | float = json.loads(
        match[1] + digits + (f".{match[3]}{match[4] or ''}" if match[3] else "")
    )
    return number
