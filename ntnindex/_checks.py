"""Validation of arguments, and their conversion to the types that the C core accepts.

Each function raises `InputError` with a message that refers to the argument as `name`.
"""

import operator
from collections.abc import Collection
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ntnindex.errors import InputError

Array = NDArray[Any]
Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]
Ints = NDArray[np.int32]
Longs = NDArray[np.int64]

MAX_DIM = 2048
MAX_VALUE = 1e15  # squared distances must fit float32


def validate_array(values: ArrayLike, name: str) -> Array:
    """Return `values` as a finite C-contiguous array: uint8 if it is uint8, otherwise float32.

    The result may share memory with `values`, so callers must not write to it.
    """
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers: {error}") from error
    if array.dtype.kind not in "buif":
        raise InputError(f"{name} must be an array of real numbers, got {array.dtype} values")
    if array.dtype == np.uint8:
        return np.require(array, requirements="C")
    # Fast path in a single pass: the sum of squares bounds every square, and propagates NaN.
    needs_no_conversion = array.dtype == np.float32 and array.flags.carray
    if needs_no_conversion and np.vdot(array, array) <= MAX_VALUE**2:
        return array
    if array.size:
        minimum, maximum = float(array.min()), float(array.max())
        if np.isnan(maximum):
            raise InputError(f"found NaN in {name}; drop or replace those values")
        if max(-minimum, maximum) == np.inf:
            raise InputError(f"found infinity in {name}; drop or replace those values")
        if max(-minimum, maximum) > MAX_VALUE:
            raise InputError(f"found values beyond ±{MAX_VALUE:g} in {name}; scale them down")
    return np.require(array, np.float32, ["C", "A"])


def validate_matrix(values: ArrayLike, name: str, dim: int | None = None) -> Floats:
    """Return `values` as a finite (n, d) float32 array, with d equal to `dim` if given."""
    array = validate_array(values, name)
    if array.ndim != 2 or not array.shape[1]:
        raise InputError(f"{name} must have shape (n, d), got {array.shape}")
    if dim is not None and array.shape[1] != dim:
        raise InputError(f"{name} must have dimension {dim}, got {array.shape[1]}")
    return array.astype(np.float32, copy=False)


def validate_int(value: Any, name: str, low: int, high: int | None = None) -> int:
    """Return `value` as an int in the inclusive range from `low` to `high`."""
    try:
        integer = operator.index(value)
    except TypeError:
        raise InputError(f"{name} must be an integer, got {value!r}") from None
    if integer < low or (high is not None and integer > high):
        expected = f"at least {low:,}" if high is None else f"from {low:,} to {high:,}"
        raise InputError(f"{name} must be {expected}, got {integer:,}")
    return integer


def validate_float(value: Any, name: str, low: float, high: float) -> float:
    """Return `value` as a float in the inclusive range from `low` to `high`."""
    if not isinstance(value, float | Real) or not low <= float(value) <= high:
        raise InputError(f"{name} must be a number in [{low:g}, {high:g}], got {value!r}")
    return float(value)


def validate_choice(value: Any, name: str, allowed: Collection[Any]) -> None:
    """Check that `value` equals one of `allowed`."""
    if not any(type(value) is not np.ndarray and value == option for option in allowed):
        raise InputError(f"{name} must be one of {', '.join(map(repr, allowed))}; got {value!r}")
