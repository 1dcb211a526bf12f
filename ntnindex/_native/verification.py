"""Binding of the geometric verification kernel."""

import itertools

import numpy as np

from ntnindex._checks import Array, Bytes, Floats, Longs
from ntnindex._native import (
    LANES,
    as_pointer,
    check_equal,
    check_precondition,
    ffi,
    get_kernels,
    lib,
)

INDEPENDENT_INLIER: int = lib.NTN_INDEPENDENT_INLIER


def fit_homographies(
    columns: list[Floats], starts: Longs, half_size: tuple[float, float]
) -> tuple[Array, Bytes]:
    """Return a homography for each image, and a label for each match.

    columns: the nine arrays of `ntn_matches`, each concatenated over all images.
    starts: (image_count + 1,) offsets of each image's matches.
    half_size: half the width and height of the query.
    """
    total_count, match_counts = int(starts[-1]), np.diff(starts)
    check_equal(len(columns), "len(columns)", 9)
    check_equal(starts[0], "starts[0]", 0)
    check_precondition(match_counts.min(initial=0) >= 0, "starts must be sorted, got {}", starts)
    padded_columns = np.zeros((9, total_count + LANES), np.float32)
    padded_columns[:, :total_count] = columns
    homographies = np.empty((len(match_counts), 3, 3))
    labels = np.empty(total_count + LANES, np.uint8)
    scratch = as_pointer(np.empty(5 * (match_counts.max(initial=0) + LANES), np.float32), "float")
    column_pointers = [as_pointer(column, "float") for column in padded_columns]
    homography_pointer = as_pointer(homographies, "double")
    label_pointer = as_pointer(labels, "uint8_t")
    verify_matches = get_kernels().verification.verify_matches
    for image_index, (start, end) in enumerate(itertools.pairwise(starts.tolist())):
        fields = (*(pointer + start for pointer in column_pointers), end - start)
        verify_matches(
            ffi.new("ntn_matches *", fields),
            *half_size,
            homography_pointer + 9 * image_index,
            label_pointer + start,
            scratch,
        )
    return homographies, labels[:total_count]
