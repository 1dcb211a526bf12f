"""Writes the frozen files of the current format version: `python -m tests.frozen.generate`.

Run it only until a release writes that version. After that, its directory must never change.
"""

import json
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import ntnindex as ntn
from ntnindex._files.checksummed import FORMAT_VERSION
from ntnindex.storage.database import vacuum_database
from ntnindex.storage.writer import open_writer
from tests.conftest import make_scene, write_scenes

COLLECTION_RECIPE = (
    "SIFT,NTN_upto192_probe_agree88,ASMK64_top120_distinct"
    " + 0.2*Upright,NTN64_probe_agree88,ASMK64_top40_distinct"
)
INDEX_RECIPES = {
    "asmk.index": "NTN16,ASMK64",
    "he.index": "NTN16,HE64",
    "lopq.index": "IVF2,LOPQ2",
    "stock.index": "IVF2,SQ8",
    "vlad.index": "NTN4,VLAD",
}
METADATA = {
    "1.png": {"sku": "007", "price": 9.5, "tags": ["red", "é"], "stock": {"count": 3}},
    "upload": {"sku": "008", "price": 20, "sold": True, "note": None},
}


def write_collection(directory, photos):
    collection = ntn.Collection.build(photos, directory / "collection", COLLECTION_RECIPE)
    collection.upsert("upload", make_scene(4))
    for name, metadata in METADATA.items():
        collection.set_metadata(name, metadata)
    collection.remove("0.png")
    with open_writer(collection._store) as writer:  # store nothing about this machine
        writer.state.roots[0].path = "/photos"
        for record in collection._reader.list_records()[1]:
            if record.file:
                file = record.file._replace(ctime_ns=1, inode=record.id + 1, device=1)
                writer.update_record(replace(record, file=file))
        writer.commit(history_length=0)
    # Unlike `compact`, this keeps the deleted row and both segments.
    vacuum_database(collection.path)
    for path in collection.path.glob("*.lock"):
        path.unlink()
    make_scene(1).crop((8, 8, 152, 112)).save(query_path := directory / "query.png")
    return {
        "scores": {hit.name: hit.score for hit in collection.search(query_path, verify=0)},
        "polygon": collection.search(query_path)[0].polygon,
        "digests": collection.digests(),
        "metadata": METADATA,
    }


def write_indexes(directory):
    rng = np.random.default_rng(0)
    items, results = rng.random((5, 24, 8), np.float32), {}
    query = items[1].astype(float).round(2)
    training_rows = rng.random((600, 8), np.float32)
    for name, recipe in INDEX_RECIPES.items():
        takes_items, index = recipe.startswith("NTN"), ntn.index_factory(8, recipe)
        index.train([training_rows] if takes_items else training_rows)
        index.add(list(items) if takes_items else items.reshape(-1, 8))
        ntn.write_index(index, directory / name)
        scores, ids = index.search([query] if takes_items else query[:1], 3)
        results[name] = {
            "recipe": index.recipe,
            "ids": ids[0].tolist(),
            "scores": scores[0].tolist(),
        }
    return {"indexes": results, "query": query.tolist()}


if __name__ == "__main__":
    output_directory = Path(__file__).with_name(f"v{FORMAT_VERSION}")
    shutil.rmtree(output_directory, ignore_errors=True)
    with tempfile.TemporaryDirectory() as temporary_directory:
        source = write_scenes(Path(temporary_directory), range(4))
        answers = {"collection": write_collection(output_directory, source)}
    answers |= write_indexes(output_directory)
    (output_directory / "answers.json").write_text(json.dumps(answers))
