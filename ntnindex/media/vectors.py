"""Memory-mapped vector files: fvecs, bvecs, ivecs and npy."""

import os
from pathlib import Path

import numpy as np

from ntnindex._checks import Array
from ntnindex.errors import InputError

# Each row of these formats is a little-endian int32 dimension followed by the values.
_VECS_DTYPES = {".fvecs": "<f4", ".bvecs": "u1", ".ivecs": "<i4"}
_CHECKED_ROW_COUNT = 64  # checking every row's dimension would read the whole file


def read_vectors(path: str | os.PathLike[str]) -> Array:
    """Memory-map a file of vectors.

    Parameters
    ----------
    path
        A .fvecs, .bvecs, .ivecs or .npy file.

    Returns
    -------
    ndarray of shape (n, d)
        A read-only array with the file's dtype. Rows are read from disk on access.

    Raises
    ------
    InputError
        If the file is unreadable, truncated, or not a matrix in the format of its suffix.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in (*_VECS_DTYPES, ".npy"):
        raise InputError(f"{path} is not a vector file; expected .fvecs, .bvecs, .ivecs or .npy")
    try:
        if suffix == ".npy":
            return _map_npy(path)
        return _map_vecs(path, np.dtype(_VECS_DTYPES[suffix]))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error


def _map_vecs(path: Path, dtype: np.dtype[np.generic]) -> Array:
    file_size = path.stat().st_size
    with path.open("rb") as file:
        dim = int.from_bytes(file.read(4), "little", signed=True)
    if file_size < 4:
        raise InputError(f"{path} is empty or truncated; copy or download it again")
    format_hint = f"check that it really is {path.suffix[1:]}"
    if not 0 < dim < 1 << 28:
        raise InputError(f"{path} starts with a dimension of {dim:,}; {format_hint}")
    row_dtype = np.dtype([("dim", "<i4"), ("values", dtype, (dim,))])
    row_count, extra_bytes = divmod(file_size, row_dtype.itemsize)
    if extra_bytes:
        raise InputError(
            f"{path} is truncated: {extra_bytes:,} bytes remain after {row_count:,} rows "
            f"of dimension {dim:,}; copy or download it again, or {format_hint}"
        )
    rows = np.asarray(np.memmap(path, row_dtype, "r"))
    checked_indexes = np.linspace(0, row_count - 1, _CHECKED_ROW_COUNT, dtype=np.int64)
    if (rows["dim"][checked_indexes] != dim).any():
        raise InputError(f"the rows of {path} differ in dimension; {format_hint}")
    return rows["values"]


def _map_npy(path: Path) -> Array:
    try:
        array = np.asarray(np.lib.format.open_memmap(path, "r"))
    except OSError:
        raise
    except Exception as error:  # NumPy's header parser raises many exception types
        raise InputError(
            f"{path} is truncated, or is not a numeric array ({error}); "
            f"copy it again, or write it with numpy.save"
        ) from error
    if array.ndim != 2 or not array.shape[1] or array.dtype.kind not in "uif":
        raise InputError(f"{path} must hold (n, d) numbers, got {array.dtype} {array.shape}")
    return array
