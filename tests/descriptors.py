"""Files of precomputed descriptors, in the layouts of hloc, COLMAP and NumPy."""

import sqlite3

import h5py
import numpy as np

import ntnindex as ntn
from tests.conftest import make_scene


def extract_keypoints(image):
    """Return float descriptors of shape (n, 128), and frames of shape (n, 4)."""
    features = ntn.DenseSIFT()(image)
    return features.descriptors / np.float32(255), features.frames


def write_hloc_features(path, images):
    """`images` maps names to PIL images, or to None for an image without keypoints."""
    with h5py.File(path, "w") as file:
        for name, image in images.items():
            if image is None:
                file[f"{name}/descriptors"] = np.zeros((128, 0))
                file[f"{name}/keypoints"] = np.zeros((0, 2))
                continue
            descriptors, frames = extract_keypoints(image)
            file[f"{name}/descriptors"] = np.float16(descriptors.T)
            file[f"{name}/keypoints"] = np.float16(frames[:, :2] - 0.5)
            file[f"{name}/scales"] = frames[:, 2] / 12
            file[f"{name}/oris"] = np.degrees(frames[:, 3])
            file[f"{name}/image_size"] = image.size
    return path


def write_npy_files(directory, seeds):
    directory.mkdir(exist_ok=True)
    for seed in seeds:
        np.save(directory / f"{seed}.npy", extract_keypoints(make_scene(seed))[0][::4])
    return directory


def create_colmap_database(path):
    """Return an open connection in WAL mode. Later rows stay in the WAL until it is closed."""
    connection = sqlite3.connect(path, isolation_level=None)
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("CREATE TABLE images (image_id INTEGER PRIMARY KEY, name, camera_id)")
    for table in ("keypoints", "descriptors"):
        connection.execute(f"CREATE TABLE {table} (image_id INTEGER PRIMARY KEY, rows, cols, data)")
    connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return connection


def insert_colmap_image(connection, seed):
    """Add the image `SEED.jpg`, and return its descriptors."""
    descriptors = ntn.DenseSIFT()(make_scene(seed)).descriptors[::4]
    connection.execute("INSERT INTO images VALUES (?, ?, 1)", (seed, f"{seed}.jpg"))
    row = (seed, *descriptors.shape, descriptors.tobytes())
    connection.execute("INSERT INTO descriptors VALUES (?, ?, ?, ?)", row)
    return descriptors
