"""Validates names and metadata, and flattens metadata into the rows of the attribute index."""

import hashlib
import json
import math
from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from ntnindex.errors import InputError
from ntnindex.storage.database import encode_text

MAX_NAME_BYTES = 1024
MAX_METADATA_BYTES = 64 * 1024
MAX_METADATA_DEPTH = 16
MAX_KEY_BYTES = 256  # of a dotted path, which each of its attribute rows repeats


class ValueType(IntEnum):
    """Stored. As in MongoDB, values compare only within a type."""

    NULL = 0
    BOOLEAN = 1
    NUMBER = 2
    STRING = 3
    COMPOSITE = 4  # a list or an object, as a hash


class IndexedValue(NamedTuple):
    type: ValueType
    value: int | float | bytes


def validate_name(name: object) -> str:
    if not isinstance(name, str) or not name:
        raise InputError(f"name must be a non-empty string, got {name!r:.60}")
    if len(name) > MAX_NAME_BYTES or len(encode_text(name)) > MAX_NAME_BYTES:
        raise InputError(f"name must be at most {MAX_NAME_BYTES:,} bytes, got {name[:40]!r}...")
    return str(name)


def validate_metadata(metadata: object) -> dict[str, Any]:
    """Return a copy of `metadata` that consists of plain JSON types."""
    if not isinstance(metadata, Mapping):
        raise InputError(f"metadata must be a dict, got {type(metadata).__name__}")
    copy: dict[str, Any] = validate_json(metadata, "metadata", MAX_METADATA_BYTES)
    for key, _ in iter_attributes(copy):
        if len(encode_text(key)) > MAX_KEY_BYTES:
            raise InputError(
                f"a metadata key must be at most {MAX_KEY_BYTES} bytes, got {key[:40]!r}..."
            )
    return copy


def validate_json(
    value: object, description: str, max_bytes: int, max_depth: int = MAX_METADATA_DEPTH
) -> Any:
    """Copy `value` as plain JSON types, stopping as soon as its compact form passes `max_bytes`."""
    remaining = max_bytes

    def copy_value(value: object, path: str, depth: int) -> Any:
        nonlocal remaining
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, Mapping | list | tuple | np.ndarray):
            remaining -= 1 + (np.size(value) if isinstance(value, np.ndarray) else len(value))
        elif isinstance(value, str):
            remaining -= 2 + len(encode_text(value[: max_bytes + 1]))
        elif isinstance(value, int) and not -(2**63) <= value < 2**63:
            raise InputError(f"{path} does not fit a 64-bit integer; give it as a string")
        elif isinstance(value, float) and not math.isfinite(value):
            raise InputError(f"{path} is {value}, which JSON cannot hold; use None")
        elif value is None or isinstance(value, int | float):
            remaining -= len(repr(value))
        else:
            raise InputError(
                f"{path} must be a string, number, boolean, None, list or dict; "
                f"got {type(value).__name__}"
            )
        if remaining < 0:
            raise InputError(f"{description} must be at most {max_bytes:,} bytes as JSON")
        if not isinstance(value, Mapping | list | tuple | np.ndarray):
            return value
        if depth >= max_depth:
            raise InputError(f"{description} must be nested at most {max_depth} levels deep")
        if isinstance(value, np.ndarray):
            return copy_value(value.tolist(), path, depth)
        if not isinstance(value, Mapping):
            return [copy_value(item, path, depth + 1) for item in value]
        if wrong_keys := [key for key in value if not isinstance(key, str)]:
            raise InputError(f"the keys of {path} must be strings, got {wrong_keys[0]!r:.60}")
        return {
            copy_value(key, path, depth): copy_value(item, f"{path}[{key[:40]!r}]", depth + 1)
            for key, item in value.items()
        }

    return copy_value(value, description, 0)


def encode_value(value: Any) -> IndexedValue:
    if value is None:
        return IndexedValue(ValueType.NULL, 0)
    if isinstance(value, bool):
        return IndexedValue(ValueType.BOOLEAN, int(value))
    if isinstance(value, int | float):
        return IndexedValue(ValueType.NUMBER, value)
    if isinstance(value, str):
        return IndexedValue(ValueType.STRING, encode_text(value))
    canonical = json.dumps(_canonicalize(value), sort_keys=True).encode()
    return IndexedValue(ValueType.COMPOSITE, hashlib.sha256(canonical).digest()[:16])


def _canonicalize(value: Any) -> Any:
    """Make 1.0 equal 1 within lists and objects too."""
    if isinstance(value, dict):
        return {key: _canonicalize(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_canonicalize, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def iter_attributes(metadata: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each dotted key with every value that it equals: a list, and each of its elements."""
    for key, value in metadata.items():
        for item in (value, *value) if isinstance(value, list) else (value,):
            yield prefix + key, item
            if isinstance(item, dict):
                yield from iter_attributes(item, f"{prefix}{key}.")


def make_attribute_rows(image_id: int, metadata: dict[str, Any]) -> set[tuple[Any, ...]]:
    """Return the (key, type, value, id) rows of the attribute index."""
    return {
        (encode_text(key), *encode_value(value), image_id)
        for key, value in iter_attributes(metadata)
    }
