"""`Search`: the method and options of a nearest-word search."""

from dataclasses import dataclass, fields, replace
from functools import cache
from typing import Any, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from ntnindex import _checks
from ntnindex._checks import Array
from ntnindex.codebooks.neighbors import STENCILS
from ntnindex.features.items import Features, Item

METHODS = ("auto", "exact", "walk", "probe", "bounds")


class SearchOptions(TypedDict, total=False):
    """The fields of `Search` that can be passed as keyword arguments."""

    agreement: float | None
    effort: int | None
    delta: float | None
    neighbours: int | str | ArrayLike
    direct: bool


@dataclass(frozen=True)
class Search:
    """The method and options of a nearest-word search.

    An option that is None takes the default of the codebook, mixture or coder that runs the search.

    Parameters
    ----------
    method : {"auto", "exact", "walk", "probe", "bounds"}, default "auto"
        "exact" scores every word. "walk" is a graph search that starts from the words of adjacent
        grid points; an item without a grid uses the probe instead. "probe" scores the words in the
        cells nearest to each descriptor. "auto" selects the cheapest of these three that reaches
        `agreement`. "bounds" is the algorithm of Inoue and Shinoda (TPAMI 2016).
    agreement : float in [0, 1], optional
        The required fraction of words, or of a soft code's mass, that equals the exact result.
    effort : int in [1, 4096], optional
        For the walk: the number of edges to follow per descriptor. It overrides `agreement`.
    delta : float in [0, 1], optional
        For "bounds": the paper's δ. With 1 the bounds are valid; smaller values skip more words.
    neighbours : int, "sequence", or array_like of shape (n, degree), default 4
        For "bounds": the possible successors of a descriptor on the path. 1, 2, 4, 8 or 12 selects
        adjacent grid points; 6 or 26 includes the adjacent frames of a `Clip`; "sequence" is the
        next row; an array lists row indices, padded with -1. An item without a grid is a sequence.
    direct : bool, default False
        For "bounds": use direct distances between descriptors instead of path lengths.

    Raises
    ------
    InputError
        If `method` is unknown, or an option is out of range.
    """

    method: str = "auto"
    agreement: float | None = None
    effort: int | None = None
    delta: float | None = None
    neighbours: int | str | ArrayLike = 4
    direct: bool = False

    def __post_init__(self) -> None:
        _checks.validate_choice(self.method, "search", METHODS)
        for name, fraction in (("agreement", self.agreement), ("delta", self.delta)):
            if fraction is not None:
                _checks.validate_float(fraction, name, 0, 1)
        if self.effort is not None:
            _checks.validate_int(self.effort, "effort", 1, 4096)
        if np.isscalar(self.neighbours):
            _checks.validate_choice(self.neighbours, "neighbours", [*STENCILS, "sequence"])

    @classmethod
    def from_options(cls, search: "str | Search", **options: Any) -> "Search":
        """Combine a method name or a `Search` with keyword options.

        Parameters
        ----------
        search : str or Search
            A method name, or the search to start from.
        **options
            Fields to set, other than `method`.

        Returns
        -------
        Search
            The combined search.

        Raises
        ------
        InputError
            If the method or an option is unknown, or a value is out of range.
        """
        for name in options:
            option_names = [field.name for field in fields(cls)[1:]]
            _checks.validate_choice(name, "a search option", option_names)
        if isinstance(search, Search):
            return replace(search, **options) if options else search
        if not options and search in METHODS:
            return _get_cached_search(search)
        return cls(search, **options)

    def with_defaults(self, **defaults: float) -> "Search":
        """Fill in the options that are None.

        Parameters
        ----------
        **defaults : float
            Default values of `agreement`, `effort` or `delta`.

        Returns
        -------
        Search
            The search with those defaults applied.
        """
        missing: dict[str, Any] = {
            name: value for name, value in defaults.items() if getattr(self, name) is None
        }
        if self is _get_cached_search(self.method):  # skips validation, which dominates small calls
            return _get_cached_search(self.method, **missing)
        return self.from_options(self, **missing)

    @property
    def crosses_frames(self) -> bool:
        """Whether the path of the "bounds" search can move between the frames of a clip."""
        return (
            self.method == "bounds" and np.isscalar(self.neighbours) and self.neighbours in (6, 26)
        )


_get_cached_search = cache(Search)


def reshape_like_item(item: Item, results: Array) -> Array:
    """Reshape (n, ...) per-descriptor `results` to (H, W, ...) if `item` is a grid array."""
    if isinstance(item, Features):
        return results
    return results.reshape(*np.shape(item)[:-1], *results.shape[1:])
