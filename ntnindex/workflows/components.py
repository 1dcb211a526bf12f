"""Connected components of a graph of names."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


def find_components(names: Sequence[str], edges: Sequence[tuple[str, str]]) -> list[list[str]]:
    """Return the largest first, each in the order of `names`."""
    positions = {name: position for position, name in enumerate(names)}
    ends = np.array([[positions[name] for name in edge] for edge in edges], int).reshape(-1, 2)
    graph = coo_array((np.ones(len(ends)), ends.T), shape=(len(names), len(names)))
    components: dict[int, list[str]] = {}
    for name, label in zip(names, connected_components(graph, directed=False)[1], strict=True):
        components.setdefault(label, []).append(name)
    return sorted(components.values(), key=len, reverse=True)
