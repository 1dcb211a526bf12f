"""Search results."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ntnindex._checks import Array
from ntnindex.errors import Error
from ntnindex.sources.image_source import ImageSource


@dataclass(frozen=True)
class Hit:
    """One image that a search returned.

    Attributes
    ----------
    name : str
        The image's name in the collection.
    score : float
        Similarity plus geometric support: above 1 if verified, and otherwise below 1. With
        `verify=0`, the similarity alone.
    verified : bool or None
        Whether the query's geometry was found in the image; None if it was not checked.
    inliers : int or None
        The number of independent matches that agree on one homography; None if not checked.
    polygon : list of [x, y] or None
        If verified, the corners of the query or its box, in the upright image's pixels.
    path : Path or None
        The file that was indexed; None for an image that was upserted from memory.
    size : (int, int)
        The image's width and height.
    time : (float, float) or None
        For a video frame, the start and end in seconds of the interval that it represents.
    matches : ndarray of shape (inliers, 4) or None
        If verified, each inlier's x, y in the query and x, y in the image.
    metadata : dict
        The image's metadata, or `{}`.
    page : int or None
        For a page of a multi-page document, its number, counted from 1.
    polygons : list of polygons
        Every instance of the object in the image, best first; empty unless verified.
    """

    name: str
    score: float
    verified: bool | None
    inliers: int | None
    polygon: list[list[float]] | None
    path: Path | None = field(repr=False, compare=False)
    size: tuple[int, int] = field(repr=False)
    time: tuple[float, float] | None = None
    matches: Array | None = field(default=None, repr=False, compare=False)
    metadata: dict[str, Any] = field(default_factory=dict, hash=False)
    page: int | None = None
    polygons: list[list[list[float]]] = field(default_factory=list, repr=False, hash=False)
    # For reports: how to load the image, and which collection's files the output must not replace.
    _source: ImageSource | None = field(default=None, repr=False, compare=False)
    _collection_path: Path | None = field(default=None, repr=False, compare=False)

    def to_json(self) -> dict[str, Any]:
        """Return the hit as `search --json` prints it.

        Returns
        -------
        dict
            `name`, `score`, `verified`, `inliers`, `polygon`, `polygons`, `metadata` and `page`;
            for a video frame, also `file` and `time`.
        """
        keys = ("name", "score", "verified", "inliers", "polygon", "polygons", "metadata", "page")
        frame = {"file": self.name.rpartition("#")[0], "time": self.time} if self.time else {}
        return {key: getattr(self, key) for key in keys} | frame


class Hits(list[Hit]):
    """The list of one query's hits in a batch, best first.

    Attributes
    ----------
    error : Error or None
        Why the query could not be searched, in which case the list is empty.
    """

    error: Error | None = None
    _collection_path: Path | None = None  # as in `Hit`, for a list that is empty
