"""Read-only access to precomputed descriptors: hloc's HDF5, COLMAP's database and NumPy files."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ntnindex._checks import Array
from ntnindex._extras import import_extra
from ntnindex._files.paths import PathLike, get_sqlite_wal_path, make_sqlite_uri, validate_path
from ntnindex.errors import InputError, MissingExtraError
from ntnindex.features.items import Features, as_features

_HLOC_SUFFIXES, _COLMAP_SUFFIXES = {".h5", ".hdf5"}, {".db"}
DIRECTORY_SUFFIXES = {".npy", ".npz"}  # a .db in a directory is as likely to be Thumbs.db
SUFFIXES = _HLOC_SUFFIXES | _COLMAP_SUFFIXES | DIRECTORY_SUFFIXES
_PATCH_WIDTH = 12  # of a SIFT patch, in units of its keypoint's scale


class _Reader(Protocol):
    def list_entries(self) -> list[str]: ...
    def read_entry(self, entry: str) -> Features: ...


def read_descriptors(path: PathLike) -> Iterator[tuple[str, Features]]:
    """Read precomputed local descriptors, one image at a time.

    Parameters
    ----------
    path : str or path-like
        hloc features (`.h5`), a COLMAP database (`.db`), or a `.npy` or `.npz` file.

    Returns
    -------
    iterator of (str, Features)
        Each image's name and features. A file that holds one image gives its own name.

    Raises
    ------
    InputError
        If the file is unreadable or holds no descriptors.
    MissingExtraError
        For an `.h5` file, if the `hloc` extra is not installed.
    """
    path = validate_path(path)
    entries = list_entries(path)
    return zip((entry or path.name for entry in entries), read_entries(path, entries), strict=True)


def list_entries(path: Path) -> list[str]:
    """Return the names of the images in the file, or [""] if it holds one unnamed image."""
    with _open_reader(path) as reader:
        if entries := reader.list_entries():
            return entries
    raise InputError(f"{path} holds no descriptors")


def read_entries(path: Path, entries: Sequence[str]) -> Iterator[Features]:
    with _open_reader(path) as reader:
        for entry in entries:
            try:
                features = reader.read_entry(entry)
            except Exception as error:
                raise InputError(f"{entry}: {error}" if entry else str(error)) from error
            yield features


@contextmanager
def _open_reader(path: Path) -> Iterator[_Reader]:
    try:
        if not path.is_file():
            raise OSError("it is not a file")
        if path.suffix.lower() in _HLOC_SUFFIXES:
            with import_extra("h5py", "hloc").File(path, "r", locking=False) as file:
                yield _HlocReader(file)
        elif path.suffix.lower() in _COLMAP_SUFFIXES:
            # Unless immutable, even a read-only connection creates -wal and -shm files.
            is_immutable = int(get_sqlite_wal_path(path) is None)
            uri = make_sqlite_uri(Path(os.path.realpath(path)), mode="ro", immutable=is_immutable)
            with closing(sqlite3.connect(uri, uri=True)) as database:
                yield _ColmapReader(database)
        elif path.suffix.lower() == ".npz":
            with np.load(path) as archive:
                yield _NumpyReader(archive)
        else:
            yield _NumpyReader({"descriptors": np.load(path, mmap_mode="r")})
    except MissingExtraError:
        raise
    except Exception as error:  # each library has its own errors for a file of another type
        raise InputError(f"cannot read descriptors from {path}: {error}") from error


def _make_features(descriptors: Array, frames: Array | None, image_size: Any = None) -> Features:
    """If `image_size` is unknown, the extent of the keypoints is used."""
    features = as_features(descriptors)
    if frames is None or not len(features):
        return features
    features = Features(features.descriptors, frames)
    assert features.frames is not None
    extent = features.frames[:, :2].max(axis=0) if image_size is None else image_size
    width, height = np.ceil(extent).clip(1, 2**30)
    features.size = (int(width), int(height))
    return features


def _is_transposed(descriptors: Array, keypoint_count: int) -> bool:
    """SuperPoint and hloc store (d, n). If d = n, the axis with unit norms tells which it is."""
    if descriptors.shape != (keypoint_count, keypoint_count):
        return len(descriptors) != keypoint_count
    norms = (np.linalg.norm(descriptors.astype(np.float32), axis=axis) for axis in (0, 1))
    has_unit_columns, has_unit_rows = (np.allclose(norm, 1, atol=0.01) for norm in norms)
    return has_unit_columns and not has_unit_rows


class _NumpyReader:
    """`descriptors` with optional `keypoints` and `image_size`, or an array for each image."""

    def __init__(self, arrays: Any) -> None:
        self._arrays = arrays

    def list_entries(self) -> list[str]:
        return [""] if "descriptors" in self._arrays else list(self._arrays)

    def read_entry(self, entry: str) -> Features:
        if entry:
            return as_features(self._arrays[entry])
        descriptors = np.array(self._arrays["descriptors"])
        keypoints = self._arrays.get("keypoints")
        if keypoints is not None:
            if descriptors.ndim == 2 and _is_transposed(descriptors, len(keypoints)):
                descriptors = descriptors.T
            keypoints = keypoints if keypoints.shape[1] == 4 else keypoints[:, :2]
        return _make_features(descriptors, keypoints, self._arrays.get("image_size"))


class _HlocReader:
    def __init__(self, file: Any) -> None:
        self._file = file

    def list_entries(self) -> list[str]:
        keys: list[str] = []
        self._file.visit(keys.append)
        return [key.removesuffix("/descriptors") for key in keys if key.endswith("/descriptors")]

    def read_entry(self, entry: str) -> Features:
        arrays = {key: np.asarray(value) for key, value in self._file[entry].items()}
        frames = arrays.get("keypoints")
        if frames is not None:
            frames = frames.astype(np.float32) + 0.5  # hloc's origin is the first pixel's center
            if "scales" in arrays and "oris" in arrays:
                widths = _PATCH_WIDTH * np.float32(arrays["scales"])
                frames = np.column_stack([frames, widths, np.radians(arrays["oris"])])
        return _make_features(arrays["descriptors"].T, frames, arrays.get("image_size"))


class _ColmapReader:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.row_factory = sqlite3.Row

    def list_entries(self) -> list[str]:
        rows = self._database.execute("SELECT name FROM images ORDER BY image_id")
        return [row["name"] for row in rows]

    def _read_row(self, table: str, join_column: str, entry: str) -> dict[str, Any]:
        query = f"SELECT {table}.* FROM images JOIN {table} USING ({join_column}) WHERE name = ?"
        return dict(self._database.execute(query, (entry,)).fetchone() or {})

    def read_entry(self, entry: str) -> Features:
        image_query = "SELECT 1 FROM images WHERE name = ?"
        row = self._read_row("descriptors", "image_id", entry)
        if not row and not self._database.execute(image_query, (entry,)).fetchone():
            raise LookupError("it has no such image")
        if not row.get("data") or not row["rows"]:
            return Features(np.empty((0, 128), np.uint8))
        # SIFT is type 0, or -1 where a newer COLMAP found no type. `cols` counts bytes.
        dtype = np.float32 if row.get("type", 0) > 0 else np.uint8
        descriptors = np.frombuffer(row["data"], dtype).reshape(row["rows"], -1)
        keypoints = self._read_row("keypoints", "image_id", entry)
        if not keypoints.get("data"):
            return as_features(descriptors)
        frames = np.frombuffer(keypoints["data"], np.float32).reshape(keypoints["rows"], -1).copy()
        if frames.shape[1] == 6:  # x, y and an affine shape
            a, b, c, d = frames[:, 2:].T
            scales = np.sqrt(np.abs(a * d - b * c))
            frames = np.column_stack([frames[:, :2], scales, np.arctan2(c, a)])
        if frames.shape[1] == 4:  # learned keypoints have a constant placeholder scale
            frames[:, 2] *= _PATCH_WIDTH * (np.ptp(frames[:, 2]) > 0)
        camera = self._read_row("cameras", "camera_id", entry)
        image_size = (camera["width"], camera["height"]) if camera else None
        return _make_features(descriptors, frames, image_size)
