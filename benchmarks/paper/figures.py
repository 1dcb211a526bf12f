"""The paper's Figures 5, 7, 9 and 11."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter
from scipy.spatial.distance import cdist

import ntnindex as ntn
from benchmarks.harness import Table
from benchmarks.paper.experiment import (
    Measurement,
    extract_test_items,
    measure_encoding,
    train_codebook,
    train_mixture,
)
from ntnindex._native.coding import CodingBatch, find_greedy_path
from ntnindex.codebooks.neighbors import build_neighbor_table
from ntnindex.pooling import FisherVector, SuperVector

DELTAS = (0.01, 0.03, 0.09, 0.2, 0.4)
# The curve's name, the point's label, its measurement, and that of the exact search.
TradeOffPoint = tuple[str, str, Measurement, Measurement]


def plot_curves(
    path: Path,
    x_label: str,
    y_labels: list[str],
    curves: dict[str, list[tuple]],
    log_x: bool = True,
) -> None:
    """Draw a panel for each of `y_labels`. A curve's points are (label, x, *y values)."""
    figure = Figure(figsize=(5.5 * len(y_labels), 3.8), layout="constrained")
    for panel_index, axes in enumerate(figure.subplots(1, len(y_labels), squeeze=False)[0]):
        for name, points in curves.items():
            labels, x_values, *y_columns = zip(*points, strict=True)
            y_values = y_columns[panel_index]
            style = "*" if len(points) == 1 else ".-" if any(labels) else "-"
            (line,) = axes.plot(x_values, y_values, style, label=name, markersize=8)
            for label, *point in zip(labels, x_values, y_values, strict=True):
                axes.annotate(
                    label,
                    point,
                    (3, -9),
                    textcoords="offset points",
                    size=7,
                    color=line.get_color(),
                )
        axes.set(xlabel=x_label, ylabel=y_labels[panel_index], xscale="log" if log_x else "linear")
        if log_x:
            axes.xaxis.set(
                major_locator=LogLocator(subs=(1, 2, 5)),
                major_formatter=FormatStrFormatter("%g"),
                minor_formatter=NullFormatter(),
            )
        axes.grid(alpha=0.3)
    axes.legend(fontsize=8)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=80)


def compute_true_deltas(item: ntn.Features, delta: float) -> np.ndarray:
    """Return δ* of Eq. 8 for each bound that Algorithm 1 tests, which the C core does not keep."""
    order, step_lengths = find_greedy_path(item.descriptors, build_neighbor_table(item, 4))
    distance_matrix = cdist(item.descriptors[order], train_codebook().centroids)
    # For each word: its last computed distance, and the path length since then.
    cached_distances, path_lengths = distance_matrix[0].copy(), np.zeros(distance_matrix.shape[1])
    nearest, true_deltas = cached_distances.argmin(), []
    for distances, step_length in zip(distance_matrix[1:], step_lengths[1:], strict=True):
        path_lengths += step_length
        has_moved = path_lengths > 0
        true_deltas.append((cached_distances - distances)[has_moved] / path_lengths[has_moved])
        cached_distances[nearest], path_lengths[nearest] = distances[nearest], 0
        lower_bounds = cached_distances - delta * path_lengths
        for word in np.flatnonzero(lower_bounds <= distances[nearest]):
            if lower_bounds[word] <= distances[nearest]:
                cached_distances[word], path_lengths[word] = distances[word], 0
                nearest = word if distances[word] < distances[nearest] else nearest
    return np.concatenate(true_deltas)


def benchmark_figure5(output_directory: Path) -> None:
    """Use one scale of each of 10 images."""
    counts = np.zeros(200)
    for index, item in enumerate(extract_test_items()[::6]):
        layout = item.layouts[index % 5]
        grid = ntn.Features.from_grid(item.descriptors[layout], layout >= 0)
        counts += np.histogram(compute_true_deltas(grid, 0.2).clip(-1, 1), 200, (-1, 1))[0]
    bin_edges, percentages = np.linspace(-1, 1, 201)[1:], 100 * counts.cumsum() / counts.sum()
    thresholds = (0, 0.1, 0.2, 0.3, 0.5)
    table = Table("Figure 5: NTN-VQ, δ = 0.2", ["δ* up to", *map(str, thresholds)])
    table.print_row(
        "cumulative", *(f"{p:.1f}%" for p in np.interp(thresholds, bin_edges, percentages))
    )
    curves = {"NTN-VQ, δ = 0.2": [("", x, y) for x, y in zip(bin_edges, percentages, strict=True)]}
    plot_curves(output_directory / "true-delta.png", "δ*", ["cumulative %"], curves, log_x=False)


def benchmark_figure9(output_directory: Path) -> None:
    """Use 10 images. Distance counts are per descriptor."""
    items, codebook, curves = extract_test_items()[::6], train_codebook(), defaultdict(list)
    exact_words = [codebook.assign(item, "exact") for item in items]
    columns = ["δ", "Distance", "To words", "Between descriptors", "Errors"]
    table = Table("Figure 9: NTN-VQ", columns)
    for delta in (0.2, 0.3, 0.4, 0.5, 0.6, 0.7):
        for name in ("accumulated", "direct"):
            totals = np.zeros(3)
            for item, expected_words in zip(items, exact_words, strict=True):
                batch = CodingBatch(item.descriptors, len(codebook), 1)
                batch.search_with_bounds(
                    codebook.centroids,
                    build_neighbor_table(item, 4),
                    delta,
                    direct=name == "direct",
                )
                error_count = np.count_nonzero(batch.get_results()[1][:, 0] != expected_words)
                totals += [batch.evaluated, batch.direct_distance_count, 100 * error_count]
            distance_count, direct_count, error_percentage = totals / sum(map(len, items))
            word_count, label = distance_count - direct_count, f"{delta:g}"
            table.print_row(
                delta, name, f"{word_count:.0f}", f"{direct_count:.0f}", f"{error_percentage:.2f}%"
            )
            curves[name].append((label, distance_count, error_percentage))
            if direct_count:
                curves["direct, if precomputed"].append((label, word_count, error_percentage))
    path = output_directory / "direct-distance.png"
    plot_curves(path, "distances per descriptor", ["assignment errors, %"], curves)


def _report_trade_off(path: Path, title: str, points: Iterable[TradeOffPoint]) -> None:
    table, curves = Table(title, ["Method", "Setting", "µs", "mAP", "Cosine"]), defaultdict(list)
    for name, label, result, exact in points:
        mean_ap, cosine = result.mean_ap, result.compute_cosine(exact)
        curves[name].append((label, result.microseconds, mean_ap, cosine))
        table.print_row(
            name, label, f"{result.microseconds:.3f}", f"{mean_ap:.1f}", f"{cosine:.3f}"
        )
    plot_curves(path, "µs per descriptor", ["mAP", "cosine to the exact vector"], curves)


def _iter_coders(word_count: int) -> Iterator[tuple[str, Callable, dict[str, dict]]]:
    """Yield each coder's name, representation factory, and options for the paper's search."""
    yield "VQ", partial(SuperVector, train_codebook(word_count)), {"NTN-VQ": {}}
    variants = {"NTN-GMM": {}, "NTN-LM-GMM": {"log_max": True}}
    yield "GMM", partial(FisherVector, train_mixture(word_count)), variants


def benchmark_deltas(output_directory: Path) -> None:
    def iter_points() -> Iterator[TradeOffPoint]:
        for coder, make_representation, variants in _iter_coders(512):
            exact = measure_encoding(make_representation("exact"))
            yield coder, "", exact, exact
            yield f"{coder}, auto", "", measure_encoding(make_representation()), exact
            for name, options in variants.items():
                for delta in DELTAS:
                    representation = make_representation("bounds", delta=delta, **options)
                    yield name, f"{delta:g}", measure_encoding(representation), exact

    title = "Figure 7: speed and accuracy over δ"
    _report_trade_off(output_directory / "deltas.png", title, iter_points())


def benchmark_sizes(output_directory: Path) -> None:
    def iter_points() -> Iterator[TradeOffPoint]:
        for word_count in (16, 64, 256, 1024):
            for coder, make_representation, variants in _iter_coders(word_count):
                label, exact = str(word_count), measure_encoding(make_representation("exact"))
                yield coder, label, exact, exact
                yield f"{coder}, auto", label, measure_encoding(make_representation()), exact
                for name, options in variants.items():
                    representation = make_representation("bounds", **options)
                    yield name, label, measure_encoding(representation), exact

    title = "Figure 11: speed and accuracy over K"
    _report_trade_off(output_directory / "sizes.png", title, iter_points())
