"""Bindings of the C core. This package validates every pointer, shape and index passed to it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count, takewhile
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ntnindex._checks import MAX_DIM, Array, validate_choice
from ntnindex._native._core import ffi as ffi
from ntnindex._native._core import lib as lib

LANES: int = lib.NTN_LANES
INT32_MAX = 2**31 - 1
NO_RESULT = 2**64 - 1  # in an array of distance << 32 | index

_KERNEL_TABLES = {
    ffi.string(table.name).decode(): table
    for table in takewhile(bool, map(lib.ntn_get_supported_kernels, count()))
}
_C_TYPES = {
    name: (np.dtype(dtype), ffi.typeof(f"{name}[]"))
    for name, dtype in {
        "float": np.float32,
        "double": np.float64,
        "uint8_t": np.uint8,
        "int32_t": np.int32,
        "int64_t": np.int64,
        "uint64_t": np.uint64,
    }.items()
}
_current_isa = os.environ.get("NTNINDEX_ISA") or next(iter(_KERNEL_TABLES))

# glibc unmaps large blocks when they are freed, and the page faults of the next allocation take a
# quarter of the time per image. Freeing a block of this size raises its dynamic mmap threshold.
np.empty(30 << 20, np.uint8)


def get_supported_isas() -> list[str]:
    """Return the instruction sets that this CPU supports, fastest first."""
    return list(_KERNEL_TABLES)


def get_isa() -> str:
    """Return the instruction set in use: the value of NTNINDEX_ISA, or else the fastest."""
    if _current_isa not in _KERNEL_TABLES:
        validate_choice(_current_isa, "on this CPU, NTNINDEX_ISA", _KERNEL_TABLES)
    return _current_isa


@contextmanager
def use_isa(name: str) -> Iterator[None]:
    """Select the instruction set `name` for all threads. For tests and benchmarks."""
    global _current_isa
    previous_isa, _current_isa = _current_isa, name
    try:
        yield
    finally:
        _current_isa = previous_isa


def get_kernels() -> Any:
    """Return the `ntn_kernels` table of the instruction set in use."""
    return _KERNEL_TABLES.get(_current_isa) or _KERNEL_TABLES[get_isa()]


def check_precondition(condition: object, message: str, *values: object) -> None:
    """Raise ValueError unless `condition`, which memory safety in C depends on, is true.

    `message` is a `str.format` template for `values`, so a passing check formats nothing.
    """
    if not condition:
        raise ValueError(f"invalid argument for the C core: {message.format(*values)}")


def check_range(value: float, name: str, minimum: float, maximum: float) -> None:
    """Raise ValueError unless minimum <= value <= maximum."""
    if not minimum <= value <= maximum:
        check_precondition(False, "{} must be in [{}, {}], got {}", name, minimum, maximum, value)


def check_equal(value: object, name: str, expected: object) -> None:
    """Raise ValueError unless value == expected."""
    if value != expected:
        check_precondition(False, "{} must be {}, got {}", name, expected, value)


def check_multiple(value: int, name: str, divisor: int) -> None:
    """Raise ValueError unless `value` is a multiple of `divisor`."""
    if value % divisor:
        check_precondition(False, "{} must be a multiple of {}, got {}", name, divisor, value)


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def as_pointer(array: Array | None, ctype: str, *shape: int) -> Any:
    """Return a pointer to `array`, which must have type `ctype` and, if given, `shape`.

    None gives NULL. The pointer keeps the array alive; a struct field that copies it does not.
    """
    if array is None:
        return ffi.NULL
    dtype, array_type = _C_TYPES[ctype]
    if array.dtype != dtype or not array.flags.aligned or (shape and array.shape != shape):
        actual = array.dtype, array.shape, array.flags.aligned
        check_precondition(False, "expected {} {}, got {} {}, aligned={}", ctype, shape, *actual)
    return ffi.from_buffer(array_type, array)  # rejects non-contiguous arrays


def as_index_pointer(array: Array | None, low: int, high: int, *shape: int) -> Any:
    """Return a pointer to int32 values, which must all lie in [low, high)."""
    if array is not None and array.size:
        minimum, maximum = array.min(), array.max()
        check_precondition(
            low <= minimum and maximum < high,
            "indices outside [{}, {}): got {} to {}",
            *(low, high, minimum, maximum),
        )
    return as_pointer(array, "int32_t", *shape)


def as_rows_struct(array: Array) -> Any:
    """Return an `ntn_rows *` for (n, d) uint8 or float32. The caller must keep `array` alive."""
    check_precondition(
        array.ndim == 2 and 0 < array.shape[1] <= MAX_DIM,
        "rows must have shape (n, d) with d in [1, {}], got {}",
        *(MAX_DIM, array.shape),
    )
    is_float = array.dtype != np.uint8
    data = as_pointer(array, "float" if is_float else "uint8_t")
    return ffi.new("ntn_rows *", (data, *array.shape, is_float))


def allocate_aligned(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return an uninitialized array on a 64-byte boundary, so no vector spans two cache lines."""
    byte_count = prod(shape) * np.dtype(dtype).itemsize
    buffer = np.empty(byte_count + 64, np.uint8)
    offset = -int(ffi.cast("uintptr_t", ffi.from_buffer(buffer))) % 64
    return buffer[offset : offset + byte_count].view(dtype).reshape(shape)


def copy_aligned(array: Array, dtype: DTypeLike) -> Array:
    """Return a copy of `array` as `dtype`, on a 64-byte boundary."""
    copy = allocate_aligned(array.shape, dtype)
    copy[...] = array
    return copy
