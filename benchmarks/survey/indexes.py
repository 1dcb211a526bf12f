"""The FAISS-style indexes."""

from functools import partial

import faiss
import numpy as np

import ntnindex as ntn
from benchmarks.peers import asmk, blas
from benchmarks.survey.comparison import ComparisonTable
from benchmarks.survey.inputs import concatenate_as_float32, extract_items, train_codebook
from ntnindex.evaluation.recall import recall_at


def benchmark_indexes() -> None:
    table = ComparisonTable("FAISS-style indexes")
    for descriptor_type in ("keypoint floats", "384 floats"):
        _compare_match_kernel(table, descriptor_type)
    _compare_pooled_index(table)
    _compare_vector_index(table, "IVF64,LOPQ8", "OPQ8,IVF64,PQ8np")
    _compare_vector_index(table, "IVF64,SQ8", "IVF64,SQ8")
    _compare_ivf_adapter(table)


def _compare_match_kernel(table: ComparisonTable, descriptor_type: str) -> None:
    """A query is a random third of an image's descriptors, with Gaussian noise."""
    codebook = train_codebook(descriptor_type, 4096)
    items = extract_items(descriptor_type).training[:30]
    rng, float_items = np.random.default_rng(0), [concatenate_as_float32([item]) for item in items]
    subsets = [rng.permutation(rows)[::3] for rows in float_items[:10]]
    full_queries = [np.float32(x + rng.normal(0, 0.3 * x.std(), x.shape)) for x in subsets]
    index = ntn.MatchKernelIndex(codebook, ntn.ASMK(codebook.d))
    peer_index = asmk.Index(codebook.centroids)
    table.compare(
        f"ASMK `add`, {descriptor_type}",
        partial(index.add, items),
        {"asmk": partial(peer_index.add, float_items)},
        round_count=1,
        item_count=len(items),
    )
    short_queries = [query[:16] for query in full_queries]
    for label, queries in {descriptor_type: full_queries, "16 descriptors": short_queries}.items():
        table.compare(
            f"ASMK `search`, {label}",
            lambda queries=queries: [index.search([q], 1, assignments=5)[1][0, 0] for q in queries],
            {"asmk": lambda queries=queries: [peer_index.search(q)[0][0] for q in queries]},
            lambda top_ids: f"{np.mean(top_ids == np.arange(len(top_ids))):.0%}",
            item_count=len(queries),
        )


def _compare_pooled_index(table: ComparisonTable) -> None:
    recipe, (training_items, items) = "NTN256,VLAD,Flat", extract_items("dense SIFT")
    index, peer_index = ntn.index_factory(128, recipe), faiss.IndexFlatL2(256 * 128)
    index.train(training_items)
    float_items = [concatenate_as_float32([item]) for item in items]
    centroids = train_codebook("dense SIFT", 256).centroids

    def pool_with_blas() -> np.ndarray:
        return np.float32([blas.compute_vlad(rows, centroids) for rows in float_items])

    compare = partial(table.compare, item_count=len(items))
    peers = {"BLAS, FAISS": lambda: peer_index.add(pool_with_blas())}
    compare(f"`{recipe}` `add`", partial(index.add, items), peers)
    peers = {"BLAS, FAISS": lambda: peer_index.search(pool_with_blas(), 1)}
    compare(f"`{recipe}` `search`", partial(index.search, items, 1), peers)


def _compare_vector_index(table: ComparisonTable, recipe: str, faiss_recipe: str) -> None:
    """Accuracy is Recall@10."""
    base, queries = map(concatenate_as_float32, extract_items("keypoint floats"))
    queries, peer_name = queries[:1000], f"FAISS `{faiss_recipe}`"
    index, peer_index = ntn.index_factory(128, recipe), faiss.index_factory(128, faiss_recipe)
    for method, rows in (("train", base[:20_000]), ("add", base)):
        table.compare(
            f"`{recipe}` `{method}`, {len(rows):,} vectors",
            partial(getattr(index, method), rows),
            {peer_name: partial(getattr(peer_index, method), rows)},
            round_count=1,
        )
    faiss.extract_index_ivf(peer_index).nprobe = index.nprobe
    nearest_ids = faiss.knn(queries, base, 1)[1]
    for batch_size, format_recall in [
        (1000, lambda result: f"{recall_at(result[1], nearest_ids, 10):.1%}"),
        (1, None),
    ]:
        table.compare(
            f"`{recipe}` `search`, a batch of {batch_size:,}",
            partial(index.search, queries[:batch_size], 10),
            {peer_name: partial(peer_index.search, queries[:batch_size], 10)},
            format_recall,
        )


def _compare_ivf_adapter(table: ComparisonTable) -> None:
    training_items, (item, *_) = extract_items("dense SIFT")
    codebook, rows = train_codebook("dense SIFT", 4096), concatenate_as_float32([item])
    adapter = ntn.IVFAdapter.from_codebook(codebook, "SQ8", training_items[0])
    peer_index = faiss.clone_index(adapter.faiss_index)
    peers = {"FAISS alone": partial(peer_index.add, rows)}
    table.compare("`IVFAdapter.add`, 4,096 cells", partial(adapter.add, item), peers)
    peers = {"FAISS alone": partial(peer_index.search, rows, 1)}
    table.compare("`IVFAdapter.search`", partial(adapter.search, item, 1), peers)
