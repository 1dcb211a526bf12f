"""The search of Inoue and Shinoda (TPAMI 2016): distance bounds propagated along a path."""

from ntnindex._checks import Floats
from ntnindex._native.coding import CodingBatch, Gaussians
from ntnindex.codebooks.neighbors import build_neighbor_table
from ntnindex.codebooks.search import Search
from ntnindex.codebooks.words import NearestWords
from ntnindex.features.items import Features


def search_with_bounds(
    batch: CodingBatch,
    item: Features,
    model: Gaussians | Floats,
    search: Search,
    use_llc_rule: bool = False,
) -> None:
    """Encode `batch`, which holds the descriptors of `item`, over Gaussians or centroids."""
    delta = 1 if search.delta is None else search.delta
    neighbor_table = build_neighbor_table(item, search.neighbours)
    batch.search_with_bounds(model, neighbor_table, delta, search.direct, use_llc_rule)


def find_nearest_with_bounds(
    item: Features, centroids: Floats, top_k: int, search: Search, use_llc_rule: bool = False
) -> NearestWords:
    """Run Algorithm 1, testing bounds against the `top_k`-th distance so that δ = 1 is exact.

    `use_llc_rule` selects Algorithm 3: bounds are tested against the distance of the word with the
    largest weight in the previous code, and a skipped word is ranked by its upper bound.
    """
    batch = CodingBatch(item.descriptors, len(centroids), top_k)
    search_with_bounds(batch, item, centroids, search, use_llc_rule)
    return NearestWords(*batch.get_results(), batch.evaluated)
