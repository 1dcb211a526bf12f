"""Exports global descriptors to NumPy and hloc."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ntnindex._checks import Floats
from ntnindex._extras import import_extra
from ntnindex._files.atomic import open_atomic
from ntnindex._files.outputs import OutputKind
from ntnindex._files.paths import PathLike, PathOrPaths, validate_path
from ntnindex.collection import Collection
from ntnindex.errors import InputError
from ntnindex.workflows.external_names import find_common_root, make_external_names
from ntnindex.workflows.workflow_source import WorkflowSource, list_indexed_images

_GENERATOR = "ntnindex"
# hloc's pairs_from_retrieval drops pairs whose dot product is under 0, and centered unit vectors
# x, y often have x·y < 0. Appending c > 1 and normalizing gives (x·y + c²) / (1 + c²) > 0, in the
# same order.
_HLOC_OFFSET = 1.001


def export_vectors(
    source: PathOrPaths | Collection, output: PathLike, overwrite: bool = False
) -> list[str]:
    """Write one global descriptor for each image.

    Parameters
    ----------
    source : path, iterable of paths, or Collection
        An index with global descriptors, or files, which are encoded by the `compact` preset.
    output : str or path-like
        A `.npy`, for an (n, d) float32 array of unit vectors with the names in a `.json` beside
        it; or an `.h5`, for hloc. There each vector has one more, constant component, so that
        every dot product is positive, and names are relative to one directory, as in `pairs`.
    overwrite : bool
        Replace an existing file that is not such an export.

    Returns
    -------
    list of str
        The names, in the order of the vectors.

    Raises
    ------
    InputError
        If `output` would replace an input or another file, or the index has no global
        descriptors or lacks its image files.
    """
    path = validate_path(output)
    is_npy = path.suffix.lower() == ".npy"
    if not is_npy and path.suffix.lower() not in (".h5", ".hdf5"):
        raise InputError(f"cannot export to {path}: give a name that ends in .npy or .h5")
    if not is_npy:
        import_extra("h5py", "hloc")
    workflow_source = WorkflowSource(source)
    is_export = _is_npy_export if is_npy else _is_hloc_export
    kind = OutputKind("an export of vectors", lambda _: is_export(path))
    for target in [path, path.with_suffix(".json")] if is_npy else [path]:
        workflow_source.validate_output(target, kind, overwrite)
    with workflow_source.open_or_build("compact") as collection:
        images, vectors = list_indexed_images(collection), collection.vectors()
        if not images:
            raise InputError(f"{collection.path} holds no images")
        names = [image.name for image in images]

        def iter_checked_vectors() -> Iterable[Floats]:
            for image in images:
                name, vector = next(vectors, (None, None))
                if vector is None or name != image.name:
                    raise InputError(f"{collection.path} changed during the export; run it again")
                yield vector

        if is_npy:
            _write_npy(path, names, iter_checked_vectors())
        else:
            names = make_external_names(images, find_common_root(images))
            _write_hloc(path, names, iter_checked_vectors())
    return names


def _write_npy(path: Path, names: list[str], vectors: Iterable[Floats]) -> None:
    with open_atomic(path) as file:
        for row_index, vector in enumerate(vectors):
            if not row_index:
                shape = (len(names), len(vector))
                header = {"descr": "<f4", "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(file, header)
            file.write(vector.astype("<f4").tobytes())
        file.flush()  # so that a full disk cannot leave new names beside old vectors
        os.fsync(file.fileno())
        with open_atomic(path.with_suffix(".json")) as names_file:
            names_file.write(json.dumps(names).encode())


def _is_npy_export(path: Path) -> bool:
    names, vectors = json.loads(path.with_suffix(".json").read_bytes()), np.load(path, "r")
    is_unit = vectors.ndim == 2 and np.allclose(np.linalg.norm(vectors[:16], axis=1), 1, atol=1e-4)
    return is_unit and type(names) is list and list(map(type, names)) == [str] * len(vectors)


def _write_hloc(path: Path, names: list[str], vectors: Iterable[Floats]) -> None:
    for name in names:
        if "\0" in name or {"", ".", "global_descriptor"} & set(name.split("/")):
            raise InputError(f"an HDF5 file cannot hold the name {name!r}; export to .npy")
    with open_atomic(path) as file, import_extra("h5py", "hloc").File(file, "w") as root:
        root.attrs["generator"] = _GENERATOR
        for name, vector in zip(names, vectors, strict=True):
            extended = np.append(vector, _HLOC_OFFSET) / np.hypot(1, _HLOC_OFFSET)
            key = f"{name}/global_descriptor".encode(errors="surrogateescape")
            root[key] = extended.astype(np.float32)


def _is_hloc_export(path: Path) -> bool:
    with import_extra("h5py", "hloc").File(path, "r", locking=False) as root:
        return bool(root.attrs.get("generator") == _GENERATOR)
