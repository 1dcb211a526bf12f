"""Save and load indexes, and serialize their models for collections."""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from ntnindex._checks import Array
from ntnindex._files.checksummed import (
    ChecksummedFile,
    add_prefix,
    select_prefix,
    write_checksummed_file,
)
from ntnindex._files.outputs import OutputKind, check_outside_collections, validate_output
from ntnindex._files.paths import validate_path
from ntnindex.errors import Error, InputError, StoreError
from ntnindex.indexes.any_index import AnyIndex
from ntnindex.indexes.base import Index
from ntnindex.indexes.match_kernel import MatchKernelIndex
from ntnindex.indexes.rows import IdColumn

_FAISS_HEADER = struct.Struct("<4siqqq")  # type code, d, ntotal, and two constants
_FAISS_BINARY_HEADER = struct.Struct("<4sii")  # type code, d, code size


def write_index(
    index: Index[Any], path: str | os.PathLike[str], *, overwrite: bool = False
) -> None:
    """Save an index atomically, as one checksummed file.

    FAISS can open the file of a trained index too, and finds ``index.faiss_index`` in it.

    Parameters
    ----------
    index : Index
        The index, trained or not.
    path : str or path-like
        The file to create or replace. A symbolic link is followed.
    overwrite : bool
        Replace an existing file that is not a saved index of ntnindex or FAISS.

    Raises
    ------
    InputError
        If `index` is not an ntnindex index, or `path` is inside a collection or is another file.
    StoreError
        If `path` cannot be written, or is not a regular file.
    """
    if not isinstance(index, Index):
        raise InputError(f"index must be an ntnindex index, got {type(index).__name__}")
    check_outside_collections(path := validate_path(path))
    if os.path.exists(path) and path.is_file():  # writing reports any other obstacle
        validate_output(path, OutputKind("a saved index", _is_saved_index), overwrite)
    with index._lock.acquire_exclusive():
        description, model_arrays = serialize_model(index)
        arrays, payload = add_prefix("model", model_arrays), None
        if index.is_trained:
            payload, row_arrays = index._serialize_rows(index._storage, index._ids)
            arrays |= row_arrays
        write_checksummed_file(path, {"model": description}, arrays, payload)


def _is_saved_index(path: Path) -> bool:
    """Recognize FAISS's header, which a damaged file of ours also has, or else our footer."""
    with path.open("rb") as file:
        header = file.read(_FAISS_HEADER.size)
    type_code, d, code_size = _FAISS_BINARY_HEADER.unpack_from(header)
    if type_code.startswith(b"IB"):
        return bool(0 < d == 8 * code_size)
    if type_code.startswith(b"I"):
        return _FAISS_HEADER.unpack(header)[3:] == (1 << 20, 1 << 20)
    return "model" in ChecksummedFile(path).meta


def read_index(path: str | os.PathLike[str]) -> AnyIndex:
    """Verify a file from `write_index`, and load it into memory.

    Parameters
    ----------
    path : str or path-like
        The file. FAISS parses the codes of a compact index, so it must come from a trusted source.

    Returns
    -------
    Index
        The index, with its model, items and search attributes.

    Raises
    ------
    StoreError
        If `path` cannot be read or has a newer format; `CorruptError` if it is damaged.
    """
    if Path(path).is_dir():
        raise StoreError(f"{path} is a directory; open a collection with Collection.open")
    file = ChecksummedFile(Path(path))
    file.verify()
    with translate_format_errors(file):
        index = restore_model(file.meta["model"], select_prefix("model", file.arrays))
        if index.is_trained:
            index._ids = IdColumn.from_arrays(file.arrays)
            index._lazy_storage = index._storage_format.open(file, mapped=False)
            index._restore_search_defaults(file.arrays)
    return cast(AnyIndex, index)


def serialize_model(index: Index[Any]) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return the JSON description and the arrays of the model, without any items."""
    settings, arrays = index._serialize_model()
    return {"kind": index._kind, "recipe": index.recipe, "settings": settings}, arrays


def restore_model(description: dict[str, Any], arrays: dict[str, Array]) -> Index[Any]:
    """Create an empty index from the result of `serialize_model`."""
    index_class: type[Index[Any]] = MatchKernelIndex
    if description["kind"] != MatchKernelIndex._kind:
        from ntnindex.indexes.compact import INDEX_CLASSES

        index_class = INDEX_CLASSES[description["kind"]]
    index = index_class._deserialize_model(description["settings"], arrays)
    index.recipe = description["recipe"]
    return index


@contextmanager
def translate_format_errors(file: ChecksummedFile) -> Iterator[None]:
    """Raise `CorruptError` for a file whose checksums match but whose content does not parse."""
    try:
        yield
    except (LookupError, TypeError, ValueError, RuntimeError, AttributeError) as error:
        if isinstance(error, Error) and not isinstance(error, InputError):
            raise
        raise file.make_corrupt_error(f"it has unexpected content ({error!r})") from error
