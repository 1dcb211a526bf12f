"""`tune`: the cheapest search parameters that reach a target agreement."""

from bisect import bisect_left
from collections.abc import Iterable

import numpy as np

from ntnindex import _checks
from ntnindex._checks import Array
from ntnindex.codebooks.search import Search
from ntnindex.coding.coders import Coder, Codes
from ntnindex.errors import InputError
from ntnindex.features.items import Item, as_features, as_items

# For each method: the option to tune, and its candidate values in ascending order.
_TUNABLE_OPTIONS: dict[str, tuple[str, list[float]]] = {
    "bounds": ("delta", [step / 100 for step in range(101)]),
    "walk": ("effort", sorted({round(2 ** (step / 4)) for step in range(49)})),
}


def tune(
    coder: Coder, items: Item | Iterable[Item], agreement: float, search: str | Search = "bounds"
) -> Search:
    """Find the smallest `delta` or `effort` that reaches an agreement with the exact search.

    Parameters
    ----------
    coder : Coder
        The coder to tune; for a representation, its `coder` attribute.
    items : item or iterable of items
        A few representative items that the model was not trained on.
    agreement : float in [0, 1]
        The required fraction of words, or of a soft code's mass, that equals the exact result.
    search : {"bounds", "walk"} or Search, default "bounds"
        The search to tune: `delta` for "bounds", or `effort` for "walk".

    Returns
    -------
    Search
        `search` with the tuned option set.

    Raises
    ------
    InputError
        If no value reaches `agreement`, `items` has no descriptors, the method cannot be tuned,
        or the walk is tuned on items without grids.
    """
    base_search = Search.from_options(search)
    _checks.validate_choice(base_search.method, "the search to tune", _TUNABLE_OPTIONS)
    agreement = _checks.validate_float(agreement, "agreement", 0, 1)
    validation_items = [as_features(item) for item in as_items(items)]
    nonempty_items = [item for item in validation_items if len(item)]
    if not nonempty_items:
        raise InputError("there are no descriptors to tune on")
    if base_search.method == "walk" and not all(item.layouts for item in nonempty_items):
        raise InputError("the walk can only be tuned on items with grids")
    exact_codes = list(map(coder.with_search("exact"), validation_items))
    option, values = _TUNABLE_OPTIONS[base_search.method]

    def create_search(value: float) -> Search:
        return Search.from_options(base_search, **{option: value})

    def measure_agreement(value: float) -> float:
        codes = map(coder.with_search(create_search(value)), validation_items)
        pairs = zip(codes, exact_codes, strict=True)
        agreements = [compute_agreement(*pair, coder.is_soft) for pair in pairs]
        return float(np.concatenate(agreements).mean())

    index = bisect_left(values, agreement, key=measure_agreement)
    if index == len(values):
        raise InputError(
            f"no {option} reaches an agreement of {agreement:g}: {values[-1]:g} gives "
            f"{measure_agreement(values[-1]):.4f}; lower the agreement, or use the exact search"
        )
    return create_search(values[index])


def compute_agreement(codes: Codes, exact: Codes, is_soft: bool) -> Array:
    """Return, per descriptor, the fraction of the `exact` words or soft mass that `codes` has."""
    is_same_word = exact.words[:, :, None] == codes.words[:, None, :]
    if not is_soft:
        return np.asarray(is_same_word.any(axis=2).mean(axis=1))
    aligned_weights = np.einsum("ijk,ik->ij", is_same_word, codes.weights)
    shared_mass = np.minimum(aligned_weights, exact.weights).sum(axis=1)
    return np.asarray(shared_mass / exact.weights.sum(axis=1))
