"""Finds groups of images that are copies of one another. Nothing here changes a file."""

import logging
from collections import Counter
from collections.abc import Callable
from functools import cache, partial

import numpy as np
from PIL import Image
from scipy import ndimage

from ntnindex._checks import Array
from ntnindex._files.paths import PathOrPaths
from ntnindex._parallel import map_ordered, track_progress
from ntnindex.collection import Collection
from ntnindex.errors import Error, InputError
from ntnindex.media import raw
from ntnindex.media.images import DecodedImage, decode_image
from ntnindex.search.hits import Hit, Hits
from ntnindex.sources.fingerprints import compute_digest, is_unchanged
from ntnindex.sources.image_source import ImageSource
from ntnindex.sources.loading import IMAGE_ERRORS
from ntnindex.workflows.components import find_components
from ntnindex.workflows.workflow_source import SourcedImage, WorkflowSource, list_indexed_images

log = logging.getLogger("ntnindex")
_CANDIDATE_COUNT = 12  # a larger group is still connected, through its members' own candidates
_MAX_SKEW = 0.06  # of the polygon's sides, relative to a rectangle's
_MIN_SPREAD = 0.3  # of the inliers, relative to points that fill the smaller image
_COMPARISON_SIDE = 48  # pixels at which two aligned images are compared
_MIN_CORRELATION = 0.5
_EMPTY_DIGEST = compute_digest(b"")  # of every image without descriptors


def duplicates(source: PathOrPaths | Collection) -> list[list[str]]:
    """Find resized, recompressed, cropped or rotated copies.

    Parameters
    ----------
    source : path, iterable of paths, or Collection
        An index, or anything that `Collection.build` takes.

    Returns
    -------
    list of list of str
        The names in each group, the largest group first. A file that is missing, or has changed
        since it was indexed, is logged and left out.

    Raises
    ------
    InputError
        If `source` has no readable image, or is an index that has lost all of its files.
    """
    with WorkflowSource(source).open_or_build() as collection:
        images = {image.name: image for image in list_indexed_images(collection)}
        has_pixels = not collection._reader.load_model()[1].takes_descriptors
        is_current = _make_freshness_check(collection, images) if has_pixels else lambda _: True
        digests, first_names = collection.digests(), dict[str, str]()
        digest_counts = Counter(digest for digest in digests.values() if digest != _EMPTY_DIGEST)
        edges = [
            (first_names.setdefault(digest, name), name)
            for name, digest in digests.items()
            if digest_counts[digest] > 1 and name in images and is_current(name)
        ]

        errors: list[Error | None] = []

        def find_copies(result: tuple[str, Hits]) -> list[tuple[str, str]]:
            name, hits = result
            errors.append(hits.error)
            candidates = (hit for hit in hits if hit.name in images and _has_copy_geometry(hit))
            return [
                (name, hit.name)
                for hit in candidates
                if is_current(name)
                and is_current(hit.name)
                and (
                    not has_pixels
                    or _is_correlated(images[name].source, images[hit.name].source, hit)
                )
            ]

        results = collection.similar_many(images, _CANDIDATE_COUNT, _CANDIDATE_COUNT)
        copies = map_ordered(find_copies, zip(images, results, strict=True))
        for image_edges in track_progress(copies, "Comparing", len(images)):
            edges += image_edges
    if errors and all(errors):
        raise InputError(f"no image could be compared: {errors[0]}") from errors[0]
    return [group for group in find_components(list(images), edges) if len(group) > 1]


def _make_freshness_check(
    collection: Collection, images: dict[str, SourcedImage]
) -> Callable[[str], bool]:
    """Return whether an image's file is still as indexed, as a function of its name.

    If a group listed a file that is gone or has changed, a user could delete the only copy.
    """
    is_file_unchanged = cache(is_unchanged)

    def has_current_file(image: SourcedImage) -> bool:
        path, fingerprint = image.source.path, image.fingerprint
        return path is None or fingerprint is None or is_file_unchanged(path, fingerprint)

    @cache
    def is_current(name: str) -> bool:
        if not (result := has_current_file(images[name])):
            log.warning("Skipped: %s is missing or has changed; run sync", images[name].source.name)
        return result

    if images and not any(map(has_current_file, images.values())):
        raise InputError(
            f"the files of {collection.path} are missing or have changed, so copies cannot be "
            f"confirmed; mount them, or run sync"
        )
    return is_current


def _has_copy_geometry(hit: Hit) -> bool:
    """Another view of a scene has perspective, and a shared logo matches in one region only."""
    if hit.polygon is None or hit.matches is None:
        return False
    a, b, c, d = (complex(*corner) for corner in hit.polygon)
    x_axis, y_axis = (b - a + c - d) / 2, (d - a + c - b) / 2
    shear = abs((y_axis * x_axis.conjugate()).real) / max(abs(x_axis * y_axis), 1e-9)
    if abs(a - b + c - d) > _MAX_SKEW * (abs(x_axis) + abs(y_axis)) or shear > _MAX_SKEW:
        return False
    # Points that fill a rectangle of area A have a covariance of determinant (A / 12)².
    covered_area = 12 * np.sqrt(max(np.linalg.det(np.cov(hit.matches[:, 2:].T)), 0))
    return bool(covered_area >= _MIN_SPREAD * min(abs(x_axis * y_axis), hit.size[0] * hit.size[1]))


def _is_correlated(query_source: ImageSource, hit_source: ImageSource, hit: Hit) -> bool:
    """Whether their detail correlates once aligned: a shared frame or background is not enough."""
    if any(s.path and s.path.suffix.lower() in raw.SUFFIXES for s in (query_source, hit_source)):
        return False  # a RAW file holds more than the preview that was compared
    decode = partial(decode_image, pixels=(4 * _COMPARISON_SIDE) ** 2)
    try:
        query, other = query_source.load(decode), hit_source.load(decode)
    except IMAGE_ERRORS:
        return False  # users delete files on this result, so an unchecked pair is no copy
    assert isinstance(query, DecodedImage) and isinstance(other, DecodedImage)
    corners = (np.array(hit.polygon)[[0, 3, 2, 1]] * other.image.size / hit.size).ravel().tolist()
    aligned, overlap = (
        image.transform(
            (4 * _COMPARISON_SIDE,) * 2, Image.Transform.QUAD, corners, Image.Resampling.BILINEAR
        ).reduce(4)
        for image in (other.image, Image.new("L", other.image.size, 255))
    )
    mask = ndimage.binary_erosion(np.asarray(overlap) == 255, iterations=2)

    def extract_detail(image: Image.Image) -> Array:
        """High-pass, under a square root so that a few strong edges do not dominate."""
        gray = np.asarray(image, float)
        high_pass = (gray - ndimage.uniform_filter(gray, 5))[mask]
        return np.asarray(np.sign(high_pass) * np.sqrt(np.abs(high_pass)))

    x = extract_detail(query.image.resize((_COMPARISON_SIDE,) * 2, Image.Resampling.BOX))
    y = extract_detail(aligned)
    return bool(x @ y > _MIN_CORRELATION * np.sqrt((x @ x) * (y @ y)))
