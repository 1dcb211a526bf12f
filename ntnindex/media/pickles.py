"""A restricted unpickler for ground-truth and codebook files. It executes no pickled code."""

import io
import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np

from ntnindex.errors import InputError


def _create_dtype(code: object, *_: object) -> "_DtypeProxy":
    return _DtypeProxy(np.dtype(code) if isinstance(code, str) else np.dtype(object))


class _DtypeProxy:
    """NumPy trusts the pickled state of a dtype, so this proxy reads only the byte order."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        if dtype.kind not in "biufSU":
            raise pickle.UnpicklingError(f"it contains an array of dtype {dtype}")
        self.dtype = dtype

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _ArrayProxy:
    def __init__(self, *_: object) -> None:
        self.values = np.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, is_fortran, data = state[-4:]
        self.values = _create_array(data, dtype, shape, "F" if is_fortran else "C")


def _create_array(data: Any, dtype: _DtypeProxy, shape: Any = (), order: Any = "C") -> Any:
    # Python 2 pickled bytes as str.
    buffer = data.encode("latin-1") if isinstance(data, str) else bytes(memoryview(data))
    return np.frombuffer(buffer, dtype.dtype).reshape(shape, order=order)


_ALLOWED_GLOBALS: dict[tuple[str, str], Any] = {
    ("collections", "OrderedDict"): OrderedDict,
    ("_codecs", "encode"): lambda text, _: str.encode(text, "latin-1"),  # bytes, before protocol 3
    ("builtins", "bytes"): lambda: b"",
    ("builtins", "set"): set,
    ("numpy", "dtype"): _create_dtype,
    ("numpy", "ndarray"): _ArrayProxy,
    ("numpy.core.multiarray", "_reconstruct"): _ArrayProxy,
    ("numpy.core.multiarray", "scalar"): lambda dtype, data: _create_array(data, dtype).item(),
    ("numpy.core.numeric", "_frombuffer"): _create_array,
}


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        key = (module.replace("numpy._core", "numpy.core").replace("__builtin__", "builtins"), name)
        if key not in _ALLOWED_GLOBALS:
            raise pickle.UnpicklingError(f"it references {module}.{name}")
        return _ALLOWED_GLOBALS[key]


def _resolve_proxies(value: Any, memo: dict[int, Any]) -> Any:
    if id(value) not in memo:
        if isinstance(value, dict):
            memo[id(value)] = {key: _resolve_proxies(item, memo) for key, item in value.items()}
        elif isinstance(value, list | tuple):
            memo[id(value)] = [_resolve_proxies(item, memo) for item in value]
        else:
            return value.values if isinstance(value, _ArrayProxy) else value
    return memo[id(value)]


def read_pickle(path: Path) -> Any:
    """Load numbers, strings, arrays and built-in containers. Other types raise `InputError`."""
    try:
        return _resolve_proxies(
            _RestrictedUnpickler(io.BytesIO(path.read_bytes()), encoding="latin-1").load(), {}
        )
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except Exception as error:  # a damaged pickle raises many exception types
        raise InputError(
            f"{path} is not a pickle of only arrays and containers, and was not run: {error}"
        ) from error
