"""Fuzzes the C kernels and the file readers. Run with `make fuzz`.

Any outcome but success or an `ntnindex.errors.Error` is a finding.
"""

import io
import pickle
import struct
import sys
import tempfile
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path

import atheris
import numpy as np

with atheris.instrument_imports(include=["ntnindex"]):
    import ntnindex as ntn
    from ntnindex import _native
    from ntnindex._files.checksummed import ChecksummedFile, write_checksummed_file
    from ntnindex.errors import Error
    from ntnindex.evaluation.truth import read_truth
    from ntnindex.media.images import decode_image
    from ntnindex.media.pickles import read_pickle
    from ntnindex.media.vectors import read_vectors
    from ntnindex.sources.metadata_files import read_metadata_file
    from ntnindex.sources.path_lists import read_path_list
    from ntnindex.verification.verify import Matches, verify_geometry

    for name in ntn.__all__:
        getattr(ntn, name)

SCRATCH_DIRECTORY = tempfile.TemporaryDirectory()
SCRATCH_PATH = Path(SCRATCH_DIRECTORY.name, "file")
RECIPES = [
    *("NTN9,ASMK64", "NTN9,SMK_fp16", "NTN9,HE64", "NTN9,BoW", "NTN9,ASMK_PQ4"),
    *("IVF2,LOPQ4", "IMI2x1,LOPQ4"),
]


def draw_array(provider, *shape, is_float=False):
    """Return the fuzzer's bytes, repeated to fill `shape`."""
    values = np.resize(np.frombuffer(provider.ConsumeBytes(192) or b"\0", np.uint8), shape)
    if not is_float:
        return values
    return (values - np.float32(99)) * 10.0 ** provider.ConsumeIntInRange(-30, 13)


def draw_sizes(provider, *max_sizes):
    return [provider.ConsumeIntInRange(1, max_size) for max_size in max_sizes]


def fuzz_codebook(provider):
    word_count, dim, height, width, top_k = draw_sizes(provider, 70, 70, 9, 9, 6)
    codebook = ntn.Codebook(draw_array(provider, word_count, dim, is_float=provider.ConsumeBool()))
    grid = draw_array(provider, height - 1, width, dim, is_float=provider.ConsumeBool())
    search = provider.PickValueInList(["exact", "exact", "bounds", "bounds", "walk", "probe"])
    assert (codebook.assign(grid, search, best=top_k) < word_count).all()
    representation = provider.PickValueInList([ntn.VLAD, ntn.LLC, ntn.SuperVector])(codebook)
    assert np.isfinite(representation(grid)).all()


def fuzz_mixture(provider):
    component_count, dim, row_count = draw_sizes(provider, 40, 40, 50)
    variances = draw_array(provider, component_count, dim, is_float=True) ** 2
    means = draw_array(provider, component_count, dim, is_float=True)
    mixture = ntn.Mixture(np.ones(component_count) / component_count, means, variances)
    search = provider.PickValueInList(["exact", "bounds"])
    grid = draw_array(provider, 2, row_count, dim, is_float=True)
    assert np.isfinite(ntn.fisher_vector(grid, mixture, search=search)).all()


def fuzz_sift(provider):
    height, width, step, size = draw_sizes(provider, 90, 90, 6, 14)
    extractors = [
        ntn.DenseSIFT(provider.ConsumeBool(), 2 * step, 1024 * size, 0),
        ntn.DenseSIFT.phow(step, (size, 4), 2 + 2 * (step % 2)),
    ]
    features = provider.PickValueInList(extractors)(draw_array(provider, height, width))
    assert features.descriptors.max(initial=0) < 128


def fuzz_verification(provider):
    match_count, width, height = draw_sizes(provider, 200, 9000, 9000)
    geometries = draw_array(provider, 2, 4 * match_count).view(np.int32) & 0x7FFFFFFF
    similarities = draw_array(provider, match_count) / np.float32(255)
    matches = Matches(np.zeros(match_count, int), *geometries, similarities)
    (match,) = verify_geometry(matches, (width, height), np.array([[height, width]]))
    assert match.inliers <= match_count


@cache
def train_index(recipe):
    index = ntn.index_factory(8, recipe)
    index.train(np.random.default_rng(0).normal(size=(12000, 8)))
    return index


def fuzz_index(provider):
    index = train_index(recipe := provider.PickValueInList(RECIPES)).empty_copy()
    items = draw_array(provider, *draw_sizes(provider, 5, 20), 8, is_float=True)
    items = list(items) if recipe.startswith("NTN") else items[0]
    index.add(items)
    index.remove_ids(draw_array(provider, 1) % 4)
    assert index.search(items, *draw_sizes(provider, 9))[1].max() < len(items)
    return index, items


def mutate_bytes(provider, content):
    content = bytearray(content)
    for _ in range(provider.ConsumeIntInRange(0, 6) if content else 0):
        offset = provider.ConsumeIntInRange(0, len(content) - 1)
        content[offset] = provider.ConsumeIntInRange(0, 255)
    return bytes(content)


def fuzz_index_file(provider):
    """A match kernel's mutated file gets new checksums, so that its parser is reached."""
    index, items = fuzz_index(provider)
    ntn.write_index(index, SCRATCH_PATH, overwrite=True)
    if isinstance(index, ntn.MatchKernelIndex) and provider.ConsumeBool():
        file = ChecksummedFile(SCRATCH_PATH)
        arrays, key = dict(file.arrays), provider.PickValueInList(["norms", "ids"])
        content = mutate_bytes(provider, arrays[key].tobytes())
        arrays[key] = np.frombuffer(content, arrays[key].dtype)
        payload = mutate_bytes(provider, file.payload.tobytes())
        write_checksummed_file(SCRATCH_PATH, file.meta, arrays, lambda sink: sink(payload))
    else:
        SCRATCH_PATH.write_bytes(mutate_bytes(provider, SCRATCH_PATH.read_bytes()))
    ntn.read_index(SCRATCH_PATH).search(items, 3)


def save_to_bytes(save, *arrays):
    save(output := io.BytesIO(), *arrays)
    return output.getvalue()


def read_metadata(path):
    return read_metadata_file(path, lambda key: False)


# The suffix, the reader, and a valid file.
READERS = [
    (".pkl", read_pickle, pickle.dumps({"gnd": [np.arange(3), np.float32(2)]}, 2)),
    (".fvecs", read_vectors, struct.pack("<i2f", 2, 1, 2) * 3),
    (".npy", read_vectors, save_to_bytes(np.save, np.ones((3, 2)))),
    (".npz", lambda path: list(ntn.read_descriptors(path)), save_to_bytes(np.savez, np.eye(2))),
    (".txt", read_path_list, b'a.jpg\r\n"b c.jpg"\n'),
    (".json", lambda path: read_truth(path, {}), b'[{"query": "a", "positives": ["b"]}]'),
    (".csv", read_metadata, b'name,sku,price\r\na.jpg,007,"1,200.5"\r\nb.jpg,,3e2\r\n'),
    (".jsonl", read_metadata, b'{"name": "a.jpg", "tags": ["red", 1.5]}\n'),
    (".pgm", decode_image, b"P5 3 2 65535 abcdefghijkl"),
]


def fuzz_reader(provider):
    suffix, read_file, valid_content = provider.PickValueInList(READERS)
    is_mutation, path = provider.ConsumeBool(), SCRATCH_PATH.with_suffix(suffix)
    content = mutate_bytes(provider, valid_content) if is_mutation else provider.ConsumeBytes(400)
    path.write_bytes(content)
    read_file(path)


TARGETS = [
    *(fuzz_codebook, fuzz_mixture, fuzz_sift, fuzz_verification),
    *(fuzz_index, fuzz_index_file, fuzz_reader),
]


def run_input(content):
    provider = atheris.FuzzedDataProvider(content)
    target = provider.PickValueInList(TARGETS)
    isa = provider.PickValueInList(_native.get_supported_isas())
    with _native.use_isa(isa), suppress(Error), ntn.threads(1):
        target(provider)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for recipe in RECIPES:  # beforehand, since sanitized training would exceed an input's timeout
        train_index(recipe)
    atheris.Setup(sys.argv, run_input)
    atheris.Fuzz()
