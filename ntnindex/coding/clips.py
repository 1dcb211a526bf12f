"""`Clip`: the frames of a video, streamed in bounded memory."""

from collections.abc import Iterable, Iterator
from itertools import groupby, islice

import numpy as np

from ntnindex import _checks
from ntnindex._checks import Ints
from ntnindex.errors import InputError
from ntnindex.features.items import Features, Item, as_features

_LOOKAHEAD = 2  # in grid points: half of the walk's 4×4 tile


class Clip:
    """The frames of a video, which a coder or a representation treats as one item.

    Parameters
    ----------
    frames : iterable of items
        The descriptors of each frame, as `Features` or (H, W, d) grids. They are read lazily.
    window : int, default 8
        The number of frames in memory at once during a "bounds" search with 6 or 26 neighbors.

    Raises
    ------
    InputError
        If `frames` is not an iterable of items, or `window` is less than 1.
    """

    def __init__(self, frames: Iterable[Item], window: int = 8) -> None:
        if not isinstance(frames, Iterable) or isinstance(frames, str | bytes):
            raise InputError(f"frames must be an iterable of descriptor items, got {frames!r}")
        self.frames = frames
        self.window = _checks.validate_int(window, "window", 1)

    def iter_windows(self, dim: int, across_frames: bool) -> Iterator[list[Features]]:
        """Iterate over the frames, in the groups that are encoded together.

        Parameters
        ----------
        dim : int
            The expected descriptor dimension.
        across_frames : bool
            Whether to group up to `window` consecutive frames that have the same grid shapes.

        Yields
        ------
        list of Features
            The frames of one window; a single frame unless `across_frames` is true.

        Raises
        ------
        InputError
            If a frame is not a valid item of dimension `dim`.
        """
        frames = (as_features(frame, dim) for frame in self.frames)
        for _, group in groupby(frames, _get_geometry_key):
            while window := list(islice(group, self.window if across_frames else 1)):
                yield window


def _get_geometry_key(frame: Features) -> object:
    return frame.size, frame.frames is None, [layout.shape for layout in frame.layouts]


def stack_frames(frames: list[Features]) -> Features:
    """Combine video frames with the same grid shapes into one item with (T, H, W) layouts."""
    if len(frames) == 1:
        return frames[0]
    starts = np.cumsum([0, *map(len, frames[:-1])], dtype=np.int32)[:, None, None]
    volumes = map(np.stack, zip(*(frame.layouts for frame in frames), strict=True))
    keypoints = [frame.frames for frame in frames if frame.frames is not None]
    return Features(
        np.concatenate([frame.descriptors for frame in frames]),
        np.concatenate(keypoints) if keypoints else None,
        frames[0].size,
        [np.where(volume < 0, -1, volume + starts) for volume in volumes],
    )


def propagate_hints(previous_words: Ints, previous: Features, current: Features) -> Ints | None:
    """Return the (n,) hints for the walk of `current`: words of the previous frame, or -1.

    A tile's own previous words would only restart the walk in the same local minimum. The walk
    also starts from the tiles above and to the left, but has no result yet below and to the
    right. So alternate points, in a checkerboard, take their hint from `_LOOKAHEAD` points in that
    direction. The result is None if the frames have no grids, or different ones.
    """
    if not current.layouts or _get_geometry_key(previous) != _get_geometry_key(current):
        return None
    # Masked points have the row index -1, so both arrays get an extra last element.
    hints = np.full(len(current) + 1, -1, np.int32)
    padded_words = np.append(previous_words, np.int32(-1))
    for previous_layout, layout in zip(previous.layouts, current.layouts, strict=True):
        source_rows = previous_layout.copy()
        shifted_rows = previous_layout[_LOOKAHEAD:, _LOOKAHEAD:]
        for checkerboard in (np.s_[::2, 1::2], np.s_[1::2, ::2]):
            source_rows[:-_LOOKAHEAD, :-_LOOKAHEAD][checkerboard] = shifted_rows[checkerboard]
        hints[layout] = padded_words[source_rows]
    return hints[:-1]
