"""Loads a query, and encodes it for each channel."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from ntnindex.errors import InputError
from ntnindex.features.content import Content
from ntnindex.features.items import Features, as_features
from ntnindex.matching.entries import Entries
from ntnindex.media.images import ImageLike, validate_box
from ntnindex.model.model import Model
from ntnindex.search.shards import ChannelCodes
from ntnindex.sources.image_source import ImageSource, make_image_source
from ntnindex.storage.records import Record
from ntnindex.verification.verify import ImageSize

QueryLike: TypeAlias = ImageLike | Features | ImageSource


@dataclass(frozen=True)
class Query:
    """Encoded as an image of `size`, whose top left corner is at `origin` in the full image."""

    codes: ChannelCodes  # of the channels that found descriptors
    entries: dict[int, Entries]  # of the channels that can be verified
    size: ImageSize
    origin: tuple[float, float] = (0, 0)
    excluded_ids: tuple[int, ...] = ()  # the query's own id, if it is an indexed image


def read_query(model: Model, query: QueryLike, box: Sequence[float] | None) -> Query:
    if model.takes_descriptors and isinstance(query, np.ndarray):
        query = as_features(query)
    content = make_image_source(query).load(lambda image: model.decode(image, box))
    if not isinstance(content, Features):
        left, top, right, bottom = content.box
        size = _round_size(right - left, bottom - top)
        return _encode_query(model, replace(content, box=(0, 0, *size), size=size), (left, top))
    if box is None:
        return _encode_query(model, content, (0, 0))
    if content.frames is None or content.size is None:
        raise InputError("a box needs a query with keypoints and a size")
    left, top, right, bottom = validate_box(box, *content.size)
    frames = content.frames - np.array([left, top, 0, 0], np.float32)
    extent = (right - left, bottom - top)
    is_inside = ((frames[:, :2] >= 0) & (frames[:, :2] < extent)).all(axis=1)
    cropped = Features(content.descriptors[is_inside], frames[is_inside], _round_size(*extent))
    return _encode_query(model, cropped, (left, top))


def _encode_query(model: Model, content: Content, origin: tuple[float, float]) -> Query:
    codes, entries = {}, {}
    for channel_index, channel in enumerate(model.channels):
        if len(features := channel.extract(content)):
            codes[channel_index] = channel.encode_query(features)
            if channel.can_verify and features.frames is not None and features.size:
                entries[channel_index] = codes[channel_index]
    return Query(codes, entries, content.size or (0, 0), origin)


def make_stored_query(record: Record, entries: dict[int, Entries]) -> Query:
    """Use the postings of an indexed image as a query."""
    return Query(entries, entries if record.size[0] else {}, record.size)


def _round_size(width: float, height: float) -> ImageSize:
    return round(width) or 1, round(height) or 1
