"""The walk: a greedy graph search over the words, for one 4×4 tile of descriptors at a time."""

from functools import cached_property

import numpy as np

from ntnindex._checks import Array, Ints
from ntnindex._native import search
from ntnindex._parallel import map_ordered
from ntnindex.codebooks.cells import WordCells
from ntnindex.codebooks.words import NearestWords, QuantizedWords
from ntnindex.features.items import Features

MAX_DEGREE = 128
RANKED_WORD_COUNT = 8  # per training descriptor; larger values reduce the agreement
NEIGHBOR_COUNT = 16  # per word
_DISTANCE_RATIO = 1.3  # of the probe that ranks words during training
_FIELD_BITS = 21  # width of a word index or a count in a packed sort key


class WordGraph:
    """A graph of words: `edges` (K, degree) holds each word's neighbors, by descending priority."""

    def __init__(self, words: QuantizedWords, edges: Array) -> None:
        self.words, self.edges = words, edges

    @classmethod
    def train(cls, cells: WordCells, rows: Array) -> "WordGraph":
        """Learn the edges from the (n, d) training descriptors `rows`."""
        words = cells.words
        ranked = cells.probe(rows, min(RANKED_WORD_COUNT, len(words)), _DISTANCE_RATIO)
        neighbors = cells.probe(words.centroids, min(NEIGHBOR_COUNT, len(words)), _DISTANCE_RATIO)
        return cls(words, learn_edges(ranked.words, neighbors.words))

    @cached_property
    def native(self) -> search.Graph:
        """The graph in the memory layout of the C kernels."""
        return search.Graph(self.words.uint8_centroids, self.edges.astype(np.int32))

    def walk(
        self, item: Features, top_k: int, degree: int, beam_width: int, hints: Ints | None = None
    ) -> NearestWords:
        """Follow `degree` edges from each descriptor's `beam_width` best words until convergence.

        `hints` (n,) holds an initial candidate word for each descriptor's tile, or -1.
        """
        graph, batch = self.native, self.words.create_batch(item.descriptors, top_k)
        padded_hints = None if hints is None else np.append(hints, np.int32(-1))

        def walk_grid(layout: Ints) -> int:
            grid_hints = None if padded_hints is None else padded_hints[layout]
            return batch.walk(graph, layout, grid_hints, min(degree, graph.degree), beam_width)

        # Grids cover disjoint rows of the batch, so threads can share it.
        use_threads = item.descriptors.size * degree > 2**25
        distance_count = sum((map_ordered if use_threads else map)(walk_grid, item.layouts))
        result = NearestWords(*batch.get_results(), distance_count)
        return self.words.rescan_incomplete_rows(item.descriptors, result)


def learn_edges(ranked_words: Array, word_neighbors: Array) -> Array:
    """Return (K, degree) edges from each descriptor's runner-up words to its nearest word.

    A walk that ends in a local minimum ends at a runner-up, so these edges lead out of it. Each
    word's edges are sorted by descending frequency. `ranked_words` (n, m) holds the nearest words
    of the training descriptors. `word_neighbors` (K, m) holds those of the words themselves, which
    gives every word at least one edge.
    """
    word_count = len(word_neighbors)
    ranked, neighbors = ranked_words.astype(np.int64), word_neighbors.astype(np.int64)
    words = np.arange(word_count)[:, None]
    pairs = [(ranked[:, 1:], ranked[:, :1]), (ranked[:, :1], ranked[:, 1:2])]
    pairs += [(words, neighbors), (neighbors, words)]
    edges = np.concatenate([(source << _FIELD_BITS | target).ravel() for source, target in pairs])
    edges, frequencies = np.unique(edges, return_counts=True)

    # Sort keys pack (source, inverted frequency, target).
    mask = 2**_FIELD_BITS - 1
    sources, targets = edges >> _FIELD_BITS, edges & mask
    inverted_frequencies = mask - np.minimum(frequencies, mask)
    keys = np.sort((sources << _FIELD_BITS | inverted_frequencies) << _FIELD_BITS | targets)
    starts = np.searchsorted(keys >> 2 * _FIELD_BITS, np.arange(word_count + 1))
    # A word with fewer edges than the degree repeats its last edge.
    degree = min(MAX_DEGREE, word_count)
    key_indices = np.minimum(starts[:-1, None] + np.arange(degree), starts[1:, None] - 1)
    return np.asarray((keys & mask).astype(np.min_scalar_type(word_count - 1))[key_indices])
