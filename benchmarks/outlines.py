"""The IoU of a verified hit's polygon with the ground truth. Tests use this too."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import ntnindex as ntn


def compute_polygon_iou(first: np.ndarray, second: np.ndarray) -> float:
    """Return the intersection over union of two polygons, by rasterizing them."""
    masks, origin = [], np.minimum(np.min(first, axis=0), np.min(second, axis=0))
    for polygon in (first, second):
        canvas = Image.new("1", (2048, 2048))
        ImageDraw.Draw(canvas).polygon((np.array(polygon) - origin).ravel().tolist(), fill=1)
        masks.append(np.asarray(canvas))
    return float((masks[0] & masks[1]).sum() / (masks[0] | masks[1]).sum())


def compute_view_ious(collection: ntn.Collection, scene: Path, views: range) -> list[float]:
    """Return the IoU of view 1's polygon in each of `views`, or 0 where it is not verified."""
    width, height = Image.open(scene / "1.jpg").size
    corners = np.array([[0, 0, 1], [width, 0, 1], [width, height, 1], [0, height, 1]])
    hits = {hit.path: hit for hit in collection.search(scene / "1.jpg", k=30) if hit.verified}
    ious = []
    for view in views:
        projected = corners @ np.loadtxt(scene / f"H1to{view}.txt").T
        expected_polygon = projected[:, :2] / projected[:, 2:]
        hit = hits.get(scene / f"{view}.jpg")
        ious.append(compute_polygon_iou(expected_polygon, hit.polygon) if hit else 0.0)
    return ious
