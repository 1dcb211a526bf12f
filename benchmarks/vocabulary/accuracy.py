"""Compares the built-in words with words trained on each photo set.

python -m benchmarks.vocabulary.accuracy [accuracy] [agreement]
"""

import numpy as np

import ntnindex as ntn
from benchmarks.data import DATA_DIRECTORY
from benchmarks.harness import Table, create_temporary_directory, run_sections
from benchmarks.vocabulary.channels import CHANNELS, TRAINED_RECIPE, VOCABULARY_DIRECTORY

SET_NAMES = (
    "objects",
    "covers",
    "landmarks",
    "products",
    "night",
    "seasons",
    "logos",
    "clutter",
    "paintings",
)
_AGREEMENT = 0.88  # that the channels' recipes request
_AGREEMENT_IMAGE_COUNT = 10  # of each set


def _evaluate_recipe(set_name: str, recipe: str | None) -> tuple[float, float]:
    """The mAP with default search settings, and the kilobytes an image without the model."""
    collection = ntn.Collection.build(
        DATA_DIRECTORY / set_name / "db", create_temporary_directory(), recipe
    )
    info = collection.info()
    kilobytes = (info["bytes"] - info["model_bytes"]) / info["images"] / 1000
    return ntn.evaluate(collection, DATA_DIRECTORY / set_name / "truth.json")["mAP"], kilobytes


def accuracy() -> None:
    columns = ["set", "mAP: built-in", "trained", "difference", "KB an image: built-in", "trained"]
    table = Table("Built-in words against words trained on each set", columns)

    def print_row(label: str, result: np.ndarray) -> None:
        mean_aps, kilobytes = result.T
        table.print_row(
            label,
            *(f"{value:.1f}" for value in mean_aps),
            f"{mean_aps[0] - mean_aps[1]:+.1f}",
            *(f"{value:.0f}" for value in kilobytes),
        )

    results = []
    for name in SET_NAMES:
        results.append(
            np.array([_evaluate_recipe(name, recipe) for recipe in (None, TRAINED_RECIPE)])
        )
        print_row(name, results[-1])
    print_row("mean", np.mean(results, axis=0))


def _measure_agreement(codebook: ntn.Codebook, features: ntn.Features) -> float:
    probed = codebook.assign(features.descriptors, "probe", agreement=_AGREEMENT)
    return float(np.mean(probed == codebook.assign(features.descriptors, "exact")))


def agreement() -> None:
    """The probe is calibrated on training images, so this checks it on real photos."""
    columns = ["set", *(channel.file_name for channel in CHANNELS)]
    table = Table(f"Agreement of the probe with the exact scan; {_AGREEMENT} is requested", columns)
    codebooks = [ntn.read_index(VOCABULARY_DIRECTORY / c.file_name).codebook for c in CHANNELS]
    for name in SET_NAMES:
        paths = sorted((DATA_DIRECTORY / name / "db").iterdir())
        paths = paths[:: len(paths) // _AGREEMENT_IMAGE_COUNT][:_AGREEMENT_IMAGE_COUNT]
        means = [
            np.mean([_measure_agreement(codebook, channel.extractor(path)) for path in paths])
            for channel, codebook in zip(CHANNELS, codebooks, strict=True)
        ]
        table.print_row(name, *(f"{mean:.3f}" for mean in means))


if __name__ == "__main__":
    run_sections(accuracy, agreement)
