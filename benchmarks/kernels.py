"""The match kernels on precomputed descriptors, OpenCV's RootSIFT, against the asmk package.

python -m benchmarks.kernels [peer] [bandwidth] [single] [table] [claims]
"""

from functools import cache, partial

import numpy as np

import ntnindex as ntn
from benchmarks.data import SET_NAMES, RetrievalSet, list_photos
from benchmarks.harness import Table, limit_threads, run_sections, time_alternately, time_call
from benchmarks.peers import asmk
from benchmarks.peers.opencv import extract_rootsift
from ntnindex._native.matching import QueryBatch
from ntnindex._parallel import map_ordered
from ntnindex.indexes.postings import MemoryPostings

MAX_QUERY_COUNT = 100  # of each set, evenly spaced
WORD_COUNT = 16384


@cache
def extract_dataset(set_name: str) -> tuple[RetrievalSet, list[np.ndarray], list[np.ndarray]]:
    """Return the set, the descriptors of its images, and those of its queries."""
    dataset = RetrievalSet(set_name)
    dataset.queries = dataset.queries[:: max(len(dataset.queries) // MAX_QUERY_COUNT, 1)]
    queries = list(map_ordered(lambda q: extract_rootsift(q.path, q.box), dataset.queries))
    return dataset, list(map_ordered(extract_rootsift, dataset.images)), queries


@cache
def _extract_training_items() -> list[np.ndarray]:
    return list(map_ordered(extract_rootsift, list_photos()[100:600]))


@cache
def train_codebook(word_count: int) -> ntn.Codebook:
    return ntn.Codebook.train(_extract_training_items(), word_count, iterations=6)


def benchmark_peer() -> None:
    """Time the first 100 images and 20 queries; compute the mAP on the whole set."""
    codebook, kernel = train_codebook(WORD_COUNT), ntn.ASMK(rotate=False)
    columns = ["set", "add ms: asmk", "ntnindex", "search ms: asmk", "ntnindex"]
    title = f"ASMK*, K = {WORD_COUNT:,}, no rotation, 5 query assignments"
    table = Table(title, [*columns, "mAP: exact", "auto"])
    for set_name in SET_NAMES:
        dataset, items, queries = extract_dataset(set_name)
        timed_items, timed_queries = items[:100], queries[:20]
        peer_index, index = asmk.Index(codebook.centroids), ntn.MatchKernelIndex(codebook, kernel)
        _ = index.search(queries[:1], 1), index.faiss_index  # loads FAISS, as the peer has
        additions = {
            "asmk": partial(peer_index.add, timed_items),
            "ntnindex": partial(index.add, timed_items),
        }
        searches = {
            "asmk": lambda peer=peer_index, queries=timed_queries: list(map(peer.search, queries)),
            "ntnindex": partial(index.search, timed_queries, 100, assignments=5),
        }
        cells = []
        for functions, item_count in (additions, len(timed_items)), (searches, len(timed_queries)):
            timings = time_alternately(functions, round_count=1)
            peer_ms, own_ms = (1000 * timing.seconds / item_count for timing in timings.values())
            cells += [f"{peer_ms:.1f}", f"{own_ms:.2f}, {peer_ms / own_ms:.0f}×"]
        for search in ("exact", "auto"):  # the exact search gives the package's scores
            index = ntn.MatchKernelIndex(codebook, kernel, search)
            index.add(items)
            _, rankings = index.search(queries, len(items), assignments=5)
            cells.append(f"{dataset.compute_mean_ap(rankings):.2f}")
        table.print_row(set_name, *cells)


def benchmark_bandwidth(list_length: int = 2500) -> None:
    """Scan half of 16,384 synthetic lists of equal length. Each image is in an eighth of them."""
    rng, postings = np.random.default_rng(0), MemoryPostings(WORD_COUNT, 16)
    for first_word in range(0, WORD_COUNT, 256):
        rows = np.arange(list_length) * 8 + rng.integers(8, size=(256, list_length))
        codes = rng.integers(256, size=(rows.size, 16), dtype=np.uint8)
        words = np.repeat(np.arange(first_word, first_word + 256), list_length)
        postings.add(words, codes, rows.ravel())
    postings.norms.extend(np.ones(8 * list_length, np.float32))
    index = ntn.MatchKernelIndex(ntn.Codebook(np.zeros((1, 128))))
    query_words = np.arange(0, WORD_COUNT, 2, dtype=np.int32)
    query_codes = rng.integers(256, size=(len(query_words), 16), dtype=np.uint8)
    similarity = index._embedding.create_similarity(index.kernel)
    query = QueryBatch.from_single_query(similarity, query_words, query_codes)
    array = np.ones(len(query_words) * list_length * 3, np.int64)  # 24 bytes, as a posting
    scan = partial(postings.get_lists().accumulate_votes, query)
    timings = time_alternately({"NumPy's max of an array": array.max, "binary scan": scan}, 5)
    table = Table(f"Reading {array.nbytes / 1e6:.0f} MB, one thread", ["", "GB/s"])
    for name, timing in timings.items():
        table.print_row(name, f"{array.nbytes / timing.seconds / 1e9:.1f}")


def benchmark_single(*index_sizes: int) -> None:
    _, items, _ = extract_dataset("objects")
    index = ntn.MatchKernelIndex(train_codebook(WORD_COUNT))
    codes, table = index.encode(items), Table("Adding one encoded image", ["index size", "ms"])
    for index_size in index_sizes or (400, 4000, 40000):
        while index.ntotal < index_size:
            index.add(codes)
        timings = [time_call(partial(index.add, index.encode([item]))) for item in items[:50]]
        table.print_row(f"{index_size:,}", f"{1000 * np.median([t.seconds for t in timings]):.2f}")


@cache
def _train_index(kernel: object, word_count: int) -> ntn.MatchKernelIndex:
    index = ntn.MatchKernelIndex(train_codebook(word_count), kernel)
    if not index.is_trained:
        index.train(_extract_training_items())
    return index


def _measure_kernel(
    kernel: object, word_count: int, search_variants: tuple[dict[str, float], ...] = ({},)
) -> list[str]:
    """Return the sets' mAPs for each of `search_variants`, then KB per image and ms per query."""
    mean_aps, image_bytes, query_seconds = [], [], []
    for set_name in SET_NAMES:
        dataset, items, queries = extract_dataset(set_name)
        index = _train_index(kernel, word_count).empty_copy()
        index.add(items)
        codes = index.encode(queries)
        rankings = (index.search(codes, len(items), **options)[1] for options in search_variants)
        mean_aps.append(list(map(dataset.compute_mean_ap, rankings)))
        with limit_threads(1):
            query_seconds.append(time_call(partial(index.search, queries[:10], 10)).seconds / 10)
        posting_bytes = index.faiss_index.code_size + 8
        image_bytes.append(index.faiss_index.ntotal * posting_bytes / len(items))
    cells = [" / ".join(f"{value:.1f}" for value in column) for column in np.transpose(mean_aps)]
    return [*cells, f"{np.mean(image_bytes) / 1000:.0f}", f"{1000 * np.mean(query_seconds):.1f}"]


def benchmark_table() -> None:
    kernels = {
        "BoW": ntn.BoW(),
        "HE64": ntn.HammingEmbedding(),
        "VLAD_fp16": ntn.VLADKernel(storage="float16"),
        "SMK_fp16": ntn.SMK(None, storage="float16"),
        "ASMK_fp16": ntn.ASMK(None, storage="float16"),
        "ASMK_PQ16": ntn.ASMK(None, storage="PQ16"),
        "SMK128": ntn.SMK(128),
        **{f"ASMK{bits}": ntn.ASMK(bits) for bits in (64, 128, 512)},
    }
    columns = ["kernel", f"mAP: {' / '.join(SET_NAMES)}", "KB", "ms"]
    table = Table(f"K = {WORD_COUNT:,}, one assignment", columns)
    for name, kernel in kernels.items():
        table.print_row(name, *_measure_kernel(kernel, WORD_COUNT))


def benchmark_claims() -> None:
    columns = ["K", "kernel", "mAP, α = 3, τ = 0", "mAP, α = 1, τ = -1", "KB", "ms"]
    table = Table("Selectivity and aggregation", columns)
    search_variants = ({}, {"alpha": 1, "tau": -1})
    for word_count in (8192, 16384, 32768, 65536):
        for name, make_kernel in (("SMK", ntn.SMK), ("ASMK", ntn.ASMK)):
            kernel = make_kernel(None, storage="float16")
            table.print_row(
                f"{word_count:,}", name, *_measure_kernel(kernel, word_count, search_variants)
            )


if __name__ == "__main__":
    run_sections(
        benchmark_peer, benchmark_bandwidth, benchmark_single, benchmark_table, benchmark_claims
    )
