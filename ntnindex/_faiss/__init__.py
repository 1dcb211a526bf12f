"""The only importer of FAISS, with guards for its unchecked calls. It loads on first use."""

import os
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from ntnindex._checks import Bytes
from ntnindex._parallel import get_thread_count

_is_forked_child = False


@cache
def _import_faiss() -> Any:
    import faiss

    return faiss


def get_faiss() -> Any:
    """Return the `faiss` module, after setting OpenMP's thread count for the calling thread."""
    faiss = _import_faiss()
    faiss.omp_set_num_threads(1 if _is_forked_child else get_thread_count())
    return faiss


def write_index(index: Any, sink: Callable[[bytes], int]) -> None:
    """Serialize `index` to `sink`. FAISS's own file writer ignores a failed final flush."""
    faiss = _import_faiss()
    errors: list[BaseException] = []

    def write_chunk(data: bytes) -> int:
        try:
            return len(data) if errors else sink(data)
        except BaseException as error:  # an exception cannot propagate through C++ frames
            errors.append(error)
            return len(data)

    callback_writer = faiss.PyCallbackIOWriter(write_chunk)
    buffered_writer = faiss.BufferedIOWriter(callback_writer, 1 << 20)
    is_binary = isinstance(index, faiss.IndexBinary)
    (faiss.write_index_binary if is_binary else faiss.write_index)(index, buffered_writer)
    del buffered_writer  # flushes
    if errors:
        raise errors[0]


def deserialize_index(payload: Bytes) -> Any:
    """Load a float index into memory. The caller must have verified the checksum of `payload`."""
    return get_faiss().deserialize_index(np.asarray(payload))


def _mark_forked_child() -> None:
    """OpenMP's threads do not survive a fork: a child that requests them deadlocks."""
    global _is_forked_child
    _is_forked_child = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_mark_forked_child)
