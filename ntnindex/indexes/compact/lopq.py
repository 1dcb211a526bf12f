"""`LOPQIndex`: locally optimized product quantization, in an inverted file or a multi-index."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ntnindex import _checks
from ntnindex._checks import Array, Floats, Ints, Longs
from ntnindex._faiss.coarse_quantizer import CoarseQuantizer
from ntnindex._faiss.ivf_layout import ID_BYTES
from ntnindex._files.checksummed import add_prefix, select_prefix
from ntnindex._native.lopq import CODEWORD_COUNT, MAX_SUBVECTORS, LOPQModel, ProductQuantizers
from ntnindex._native.matching import group_by_key
from ntnindex._parallel import map_ordered, split_range
from ntnindex.errors import InputError
from ntnindex.indexes.compact.base import CompactIndex, SearchParams
from ntnindex.indexes.compact.faiss_recipe import CELLS_PATTERN, parse_cells
from ntnindex.indexes.compact.lopq_training import train_lopq
from ntnindex.indexes.compact.memory import require_memory
from ntnindex.indexes.compact.pre_transform import PreTransform
from ntnindex.indexes.compact.transforms import check_subvector_count
from ntnindex.indexes.postings import ConcatenatedPostings, MemoryPostings, Postings
from ntnindex.indexes.recipe_parser import RecipeParser
from ntnindex.indexes.rows import validate_ids
from ntnindex.indexes.storage import PostingsFormat

_BATCH_VALUES = 1 << 24  # of the vectors that are encoded together
_BATCH_ENTRIES = 1 << 21  # probes or results of the queries that are searched together
_MAX_TRAINING_ROWS_PER_CENTROID = 8192
_STAGE_NAMES = ("first", "refinement")  # prefixes of stored arrays


@dataclass(frozen=True)
class LOPQSettings:
    """A vector has `part_count` parts, each with `centroid_count` coarse centroids.

    code_size, refinement_size: the bytes of the two stages, over all parts.
    has_local_quantizers: each centroid has its own product quantizer, besides its own rotation.
    """

    part_count: int
    centroid_count: int
    code_size: int
    refinement_size: int
    has_local_quantizers: bool

    @classmethod
    def parse(cls, d: int, parser: RecipeParser) -> "LOPQSettings":
        _checks.validate_int(d, "LOPQ's dimension, which PCA can reduce,", 1, _checks.MAX_DIM)
        cells = parser.expect(CELLS_PATTERN, "the cells of LOPQ, such as IVF256 or IMI2x8")
        rotation_only, *size_texts = parser.expect(
            r"LO(R?)PQ(\d{1,6})(?:\+(\d{1,6}))?", "LOPQ8, LORPQ8 or LOPQ8+8"
        ).groups()
        parser.expect_end()
        part_count, centroid_count = parse_cells(d, *cells.groups())
        sizes = [int(text) for text in size_texts if text]
        for size in sizes:
            check_subvector_count(d, size, is_multi_index=part_count == 2)
        _checks.validate_int(sum(sizes), "the code's size in bytes", 1, MAX_SUBVECTORS)
        model_bytes = 12 * centroid_count * d * (d // part_count + CODEWORD_COUNT)
        require_memory(model_bytes, "the local models")
        return cls(part_count, centroid_count, sizes[0], sum(sizes[1:]), not rotation_only)

    def to_settings(self) -> dict[str, Any]:
        return {
            "parts": self.part_count,
            "centres": self.centroid_count,
            "pieces": self.code_size,
            "refinement": self.refinement_size,
            "local_books": self.has_local_quantizers,
        }

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> "LOPQSettings":
        return cls(
            part_count=settings["parts"],
            centroid_count=settings["centres"],
            code_size=settings["pieces"],
            refinement_size=settings["refinement"],
            has_local_quantizers=settings["local_books"],
        )


class LOPQIndex(CompactIndex[Postings]):
    """Locally optimized product quantization. Create one with `index_factory`.

    A score is the squared distance from the query to the vector that `reconstruct` returns.
    """

    _kind = "LOPQ"

    def __init__(self, pre_transform: PreTransform, settings: LOPQSettings) -> None:
        super().__init__(pre_transform, is_multi_index=settings.part_count == 2)
        self._settings = settings
        self._quantizers: tuple[LOPQModel, CoarseQuantizer] | None = None

    @property
    def is_trained(self) -> bool:
        """Whether the index has its centroids, rotations and product quantizers."""
        return self._quantizers is not None

    def reconstruct(self, ids: ArrayLike) -> Floats:
        """Decode stored items, in the space after any pooling and transforms.

        Parameters
        ----------
        ids : int or (n,) array of int
            The ids to decode.

        Returns
        -------
        (d_out,) or (n, d_out) float32 array
            The vectors that their codes represent.

        Raises
        ------
        NotTrainedError
            If the index is not trained.
        InputError
            If an id is not in the index.
        """
        requested_ids = validate_ids(ids, "ids")
        with self._lock.acquire_shared():
            postings, model = self._storage, self._model
            row_mask = np.isin(self.ids, requested_ids)
            selected_ids = self.ids[row_mask]
            if len(missing_ids := np.setdiff1d(requested_ids, selected_ids)):
                raise InputError(f"the index has no item with id {missing_ids[0]}")
            chunks = list(ConcatenatedPostings([(postings, row_mask)]).iter_chunks())
        cells, codes, rows = map(np.concatenate, zip(*chunks, strict=True))
        posting_ids = selected_ids[rows]
        order = np.argsort(posting_ids)
        order = order[np.searchsorted(posting_ids[order], requested_ids)]
        vectors = _decode_vectors(model, cells[order], codes[order])
        return vectors[0] if np.isscalar(ids) else vectors

    @property
    def _model(self) -> LOPQModel:
        assert self._quantizers is not None
        return self._quantizers[0]

    @property
    def _coarse_quantizer(self) -> CoarseQuantizer:
        assert self._quantizers is not None
        return self._quantizers[1]

    @property
    def _storage_format(self) -> PostingsFormat:
        # Rows have no norms: the column has zero width, and only counts them.
        return PostingsFormat(self._coarse_quantizer.cell_count, self._model.code_size, (0,))

    @property
    def _stored_code_size(self) -> int:
        return self._settings.code_size + self._settings.refinement_size + ID_BYTES

    def _train(self, items: Any) -> None:
        settings, centroid_count = self._settings, self._settings.centroid_count
        max_count = min(
            _MAX_TRAINING_ROWS_PER_CENTROID * centroid_count, (1 << 31) // self._pre_transform.d_out
        )
        max_count = max(max_count, 1 << 18, centroid_count)
        min_count = max(centroid_count, CODEWORD_COUNT)
        pre_transform, vectors = self._train_pre_transform(items, min_count, max_count, "LOPQ")
        model = train_lopq(
            vectors,
            settings.part_count,
            centroid_count,
            settings.code_size // settings.part_count,
            settings.refinement_size // settings.part_count,
            settings.has_local_quantizers,
        )
        self._quantizers = model, CoarseQuantizer(model.centroids)
        self._pre_transform = pre_transform

    def _append(self, storage: Postings, codes: Array) -> None:
        assert isinstance(storage, MemoryPostings)
        model, coarse_quantizer = self._model, self._coarse_quantizer

        def encode_batch(span: slice) -> tuple[Ints, Array, Longs]:
            vectors = _checks.validate_array(codes[span], "encoded items")
            cells = coarse_quantizer.search(vectors, 1)[1][:, 0].astype(np.int32)
            # FAISS appends fastest in order of cell, but a multi-index has too many to gain by it.
            order: Array = np.arange(len(cells))
            if model.part_count == 1:
                order, _ = group_by_key(cells, coarse_quantizer.cell_count)
            return cells[order], model.encode(vectors, cells)[order], order.astype(np.int64)

        spans = split_range(len(codes), _BATCH_VALUES // self._pre_transform.d_out, 4096)
        for cells, pq_codes, rows in list(map_ordered(encode_batch, spans)):
            storage.add(cells, pq_codes, rows + storage.row_count)
            storage.norms.extend(np.empty((len(rows), 0), np.float32))

    def _search_vectors(
        self,
        storage: Postings,
        queries: Floats,
        k: int,
        allowed_mask: Array | None,
        params: SearchParams,
    ) -> tuple[Floats, Longs]:
        model, cell_count = self._model, self._coarse_quantizer.cell_count
        params = params._replace(nprobe=min(params.nprobe, cell_count))
        candidate_count = k
        if self._settings.refinement_size:
            candidate_count = min(int(k * params.k_factor), storage.row_count)

        def search_batch(span: slice) -> Array:
            query_indices, cells = self._plan_probes(queries[span], storage, params)
            lists = storage.get_lists(np.unique(cells) if len(cells) < cell_count else None)
            candidates = model.scan(
                lists, queries[span], query_indices, cells, candidate_count, allowed_mask
            )
            return np.sort(candidates)[:, :k]

        entries_per_query = max(candidate_count, self._estimate_probe_count(storage, params))
        spans = split_range(len(queries), max(_BATCH_ENTRIES // entries_per_query, 1), 64)
        # Each result is a uint64: the bits of its float32 distance << 32 | its row.
        results = np.concatenate(list(map_ordered(search_batch, spans))).view(np.int32)
        return results[:, 1::2].view(np.float32), results[:, ::2].astype(np.int64)

    def _estimate_probe_count(self, postings: Postings, params: SearchParams) -> int:
        """Estimate the cells that hold `max_codes`. Those near a query are fuller than average."""
        if not params.max_codes:
            return params.nprobe
        average_count = params.max_codes * self._coarse_quantizer.cell_count // postings.row_count
        return min(average_count // self._model.part_count + 2, params.nprobe)

    def _plan_probes(
        self, queries: Floats, postings: Postings, params: SearchParams
    ) -> tuple[Ints, Ints]:
        """Return the query index and the cell of each list scan, in the fastest order."""
        probes, probe_count = [], self._estimate_probe_count(postings, params)
        pending = [(np.arange(len(queries), dtype=np.int32), probe_count)]
        while pending:
            batch, probe_count = pending.pop()
            nearest_cells = self._coarse_quantizer.search(queries[batch], probe_count)[1]
            list_sizes = postings.sizes[nearest_cells]
            is_probed = list_sizes > 0
            if params.max_codes:  # the cell that reaches the limit is scanned in full
                code_counts = list_sizes.cumsum(axis=1)
                is_probed &= code_counts - list_sizes < params.max_codes
                needs_retry = code_counts[:, -1] < min(params.max_codes, postings.row_count)
                if probe_count < params.nprobe and needs_retry.any():
                    is_probed[needs_retry], retried = False, batch[needs_retry]
                    probe_count = min(3 * probe_count, params.nprobe)
                    batch_size = max(_BATCH_ENTRIES // probe_count, 1)
                    spans = split_range(len(retried), batch_size, len(batch))
                    pending += [(retried[span], probe_count) for span in spans]
            batch_rows, ranks = np.nonzero(is_probed)
            probes.append((batch[batch_rows], nearest_cells[is_probed].astype(np.int32), ranks))
        query_indices, cells, ranks = map(np.concatenate, zip(*probes, strict=True))
        if self._model.part_count == 2:  # a query's cells share lookup tables: group by query
            return query_indices, cells
        # Group by cell, so that its model and codes stay in the cache. Each query's nearest cell
        # comes first, as its results give the bound with which the scan skips most later codes.
        cell_count = self._coarse_quantizer.cell_count
        order, _ = group_by_key(np.where(ranks > 0, cells + cell_count, cells), 2 * cell_count)
        return query_indices[order], cells[order]

    def _serialize_model(self) -> tuple[dict[str, Any], dict[str, Array]]:
        pre_transform_settings, arrays = self._pre_transform.serialize()
        if self.is_trained:
            model = self._model
            arrays["centroids"], arrays["rotations"] = model.centroids, model.rotations
            arrays["rotation_of"] = model.rotation_indices
            for name, stage in zip(_STAGE_NAMES, model.stages, strict=False):
                stage_arrays = {
                    "codewords": stage.scaled_codewords,
                    "book_of": stage.quantizer_indices,
                    "unit": np.array(stage.unit),
                }
                arrays |= add_prefix(name, stage_arrays)
        return {"front": pre_transform_settings, "lopq": self._settings.to_settings()}, arrays

    @classmethod
    def _deserialize_model(cls, settings: dict[str, Any], arrays: dict[str, Array]) -> Self:
        lopq = LOPQSettings.from_settings(settings["lopq"])
        index = cls(PreTransform.deserialize(settings["front"], arrays), lopq)

        def load_stage(name: str, code_size: int) -> ProductQuantizers:
            stage, subvector_count = select_prefix(name, arrays), code_size // lopq.part_count
            return ProductQuantizers(
                stage["codewords"], float(stage["unit"]), subvector_count, stage["book_of"]
            )

        if "centroids" in arrays:
            model = LOPQModel(
                arrays["centroids"],
                arrays["rotations"],
                arrays["rotation_of"],
                load_stage("first", lopq.code_size),
                load_stage("refinement", lopq.refinement_size) if lopq.refinement_size else None,
            )
            index._quantizers = model, CoarseQuantizer(model.centroids)
        return index


def _decode_vectors(model: LOPQModel, cells: Ints, codes: Array) -> Floats:
    """For each part, compute centroid + rotation @ (the sum of each stage's codewords)."""
    part_count, centroid_count, dim = model.centroids.shape
    vectors = np.empty((len(cells), part_count, dim), np.float32)
    codes_by_stage = np.split(codes, [part_count * model.stages[0].subvector_count], axis=1)
    for part, centroid_indices in enumerate(model.get_centroid_indices(cells)):
        order, starts = group_by_key(centroid_indices, centroid_count)
        for centroid in np.flatnonzero(np.diff(starts)).tolist():
            rows = order[starts[centroid] : starts[centroid + 1]]
            model_index = part * centroid_count + centroid
            rotated = np.zeros((len(rows), dim), np.float32)
            for stage, stage_codes in zip(model.stages, codes_by_stage, strict=False):
                width = stage.subvector_count
                part_codes = stage_codes[rows, part * width : (part + 1) * width]
                codewords = stage.get_codewords(stage.quantizer_indices[model_index])
                rotated += codewords[np.arange(dim), part_codes.repeat(dim // width, axis=1)]
            rotation = model.rotations[model.rotation_indices[model_index]]
            vectors[rows, part] = model.centroids[part, centroid] + rotated @ rotation.T
    return vectors.reshape(len(cells), part_count * dim)
