"""The `compact` preset against its uncompressed vector: `python -m benchmarks.compact [SET]...`."""

import sys

import ntnindex as ntn
from benchmarks.data import SET_NAMES, RetrievalSet
from benchmarks.harness import Table
from ntnindex.media.images import decode_image
from ntnindex.model.presets import get_presets

SMALL_TRAINING_IMAGE_COUNT = 10  # for a collection that starts small


def benchmark_compact(set_names: list[str]) -> None:
    columns = ["Set", "Training images", "Recipe", "Bytes", "mAP", "Uncompressed bytes", "mAP"]
    table, extractor = Table("The compact preset", columns), ntn.DenseSIFT()
    for set_name in set_names:
        dataset = RetrievalSet(set_name)
        items = [extractor(path) for path in dataset.images]
        queries = [
            extractor(decode_image(query.path, extractor.pixels, query.box))
            for query in dataset.queries
        ]
        for training_items in (items, items[:: len(items) // SMALL_TRAINING_IMAGE_COUNT]):
            compact_recipe, cells = get_presets(len(training_items))["compact"], []
            flat_recipe = ",".join([*compact_recipe.split(",")[:2], "Flat"])
            for recipe in (compact_recipe, flat_recipe):
                index = ntn.index_factory(extractor.d, recipe)
                index.train(training_items)
                index.add(items)
                mean_ap = dataset.compute_mean_ap(index.search(queries, len(items))[1])
                cells += [f"{index.faiss_index.code_size:,}", f"{mean_ap:.1f}"]
            table.print_row(set_name, len(training_items), f"`{compact_recipe}`", *cells)


if __name__ == "__main__":
    benchmark_compact(sys.argv[1:] or list(SET_NAMES))
