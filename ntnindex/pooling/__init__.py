"""Pooling: aggregates the codes of an image or a clip into one global descriptor."""

from ntnindex.pooling.base import Representation
from ntnindex.pooling.representations import (
    LLC,
    VLAD,
    FisherVector,
    GMMSupervector,
    Histogram,
    SuperVector,
    fisher_vector,
    vlad,
)

__all__ = [
    "LLC",
    "VLAD",
    "FisherVector",
    "GMMSupervector",
    "Histogram",
    "Representation",
    "SuperVector",
    "fisher_vector",
    "vlad",
]
