"""What compact indexes share: the pre-transform and the search parameters."""

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np

from ntnindex import _checks
from ntnindex._checks import Array, Floats, Longs
from ntnindex.errors import InputError
from ntnindex.indexes.base import Index, Purpose, check_option_names
from ntnindex.indexes.compact.pre_transform import PreTransform
from ntnindex.indexes.storage import Storage

_MAX_NPROBE = 1 << 22


class SearchParams(NamedTuple):
    """The validated search parameters of one call; see `CompactIndex`."""

    nprobe: int
    max_codes: int
    k_factor: float


class CompactIndex(Index[Storage]):
    """An index of one code per item. Scores are squared distances: smaller is better.

    These attributes are saved with the index, and are also options of `search`. An index ignores
    those that do not apply to its recipe.

    Attributes
    ----------
    nprobe : int
        The number of cells to visit; for HNSW, FAISS's `efSearch`.
    max_codes : int
        Start no further cell after scanning this many codes; 0 for no limit.
    k_factor : float
        A refinement stage reranks k × `k_factor` candidates.
    """

    def __init__(self, pre_transform: PreTransform, is_multi_index: bool) -> None:
        super().__init__(pre_transform.d)
        self._pre_transform = pre_transform
        self.nprobe, self.max_codes, self.k_factor = 256 if is_multi_index else 16, 0, 4.0

    @property
    @abstractmethod
    def _stored_code_size(self) -> int:
        """The bytes that the storage takes per row, also before training."""

    @abstractmethod
    def _search_vectors(
        self,
        storage: Storage,
        queries: Floats,
        k: int,
        allowed_mask: Array | None,
        params: SearchParams,
    ) -> tuple[Floats, Longs]: ...

    def _convert_to_cosines(self, distances: Floats) -> Array:
        """Between unit vectors, a squared distance D is a cosine of 1 - D/2."""
        return 1 - distances / 2

    def _train_pre_transform(
        self, items: Any, min_count: int, max_count: int, quantizer_name: str
    ) -> tuple[PreTransform, Array]:
        """Return the trained pre-transform, and the vectors on which to train the quantizer."""
        pre_transform, vectors = self._pre_transform.train(items, max_count)
        if len(vectors) < min_count:
            unit = "images with descriptors" if pre_transform.pooling else "vectors"
            raise InputError(
                f"{quantizer_name} needs at least {min_count:,} training {unit}, got "
                f"{len(vectors):,}; give more, or use fewer cells or a code such as SQ8"
            )
        return pre_transform, vectors

    def _encode(
        self, items: Any, purpose: Purpose, item_count: int | None, **options: Any
    ) -> Array:
        check_option_names(options, ())
        return self._pre_transform.apply(items, item_count)

    def _get_search_params(self, **options: Any) -> SearchParams:
        nprobe, max_codes, k_factor = (
            options.get(name, getattr(self, name)) for name in SearchParams._fields
        )
        return SearchParams(
            min(_checks.validate_int(nprobe, "nprobe", 1), _MAX_NPROBE),
            min(_checks.validate_int(max_codes, "max_codes", 0), 2**62),
            _checks.validate_float(k_factor, "k_factor", 1, 1e6),
        )

    def _validate_search_options(self, options: dict[str, Any]) -> None:
        check_option_names(options, SearchParams._fields)
        self._get_search_params(**options)

    def _search(
        self, codes: Array, k: int, allowed_mask: Array | None, **options: Any
    ) -> tuple[Floats, Longs]:
        return self._search_storage(self._storage, codes, k, allowed_mask, **options)

    def _search_storage(
        self, storage: Storage, codes: Array, k: int, allowed_mask: Array | None, **options: Any
    ) -> tuple[Floats, Longs]:
        queries = _checks.validate_matrix(codes, "encoded queries", self._pre_transform.d_out)
        params = self._get_search_params(**options)
        return self._search_vectors(storage, queries, k, allowed_mask, params)

    def _serialize_search_defaults(self) -> dict[str, Array]:
        nprobe, max_codes, k_factor = map(np.array, self._get_search_params())
        return {"nprobe": nprobe, "max_codes": max_codes, "k_factor": k_factor}

    def _restore_search_defaults(self, arrays: dict[str, Array]) -> None:
        self.nprobe, self.max_codes = int(arrays["nprobe"]), int(arrays["max_codes"])
        self.k_factor = float(arrays["k_factor"])
