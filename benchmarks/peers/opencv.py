"""OpenCV's keypoint SIFT, as RootSIFT."""

from pathlib import Path

import cv2
import numpy as np

cv2.setNumThreads(1)


def extract_rootsift(path: Path, box: list[float] | None = None) -> np.ndarray:
    """A JPEG over 1 MB is decoded at quarter resolution, then resized to 640 pixels."""
    is_large = Path(path).stat().st_size > 1_000_000
    image = cv2.imread(
        str(path), cv2.IMREAD_REDUCED_GRAYSCALE_4 if is_large else cv2.IMREAD_GRAYSCALE
    )
    if is_large:
        scale = 640 / max(image.shape)
        image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    if box is not None:
        left, top, right, bottom = map(round, box)
        image = image[top:bottom, left:right]
    descriptors = cv2.SIFT_create().detectAndCompute(image, None)[1]
    rows = np.empty((0, 128), np.float32) if descriptors is None else descriptors
    return np.sqrt(rows / np.maximum(rows.sum(axis=1, keepdims=True), 1))
