"""FAISS's methods, implemented once. A subclass supplies the model and the storage format."""

import copy
import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Set
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Literal, Protocol, Self, TypeAlias, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from ntnindex import _checks
from ntnindex._checks import Array, Floats, Longs
from ntnindex._files.checksummed import Payload
from ntnindex._parallel import ReadWriteLock
from ntnindex.errors import InputError, MismatchError, NotTrainedError
from ntnindex.features.items import Item
from ntnindex.indexes.rows import IdColumn, shift_ids, validate_ids
from ntnindex.indexes.storage import Storage, StorageFormat

Items: TypeAlias = Item | Iterable[Item]
Purpose: TypeAlias = Literal["search", "add", "both"]

_MISSING_DISTANCE = np.finfo(np.float32).max  # as in FAISS
_MAX_RESULTS = 2**31


class IDSelector(Protocol):
    """The part of `faiss.IDSelector` that `Index.remove_ids` uses."""

    def is_member(self, id: int, /) -> bool: ...


class EncodeOptions(TypedDict, total=False):
    """The keyword arguments of `Index.encode`."""

    assignments: int
    consecutive: bool


class SearchOptions(TypedDict, total=False):
    """The keyword arguments of `Index.search`."""

    assignments: int
    alpha: float | None
    tau: float | None
    idf: bool | None
    nprobe: int
    max_codes: int
    k_factor: float


@dataclass(frozen=True)
class Codes:
    """The result of `Index.encode`, for `search` and `add` of any index with the same model."""

    fingerprint: str
    items: Any  # a list or an array, with one element per item
    assignments: int = 1

    def __len__(self) -> int:
        return len(self.items)


class Index(ABC, Generic[Storage]):
    """The interface of every index. Create one with `index_factory` or `read_index`.

    An item is one image's descriptors: `Features`, an (H, W, d) grid or an (n, d) array. `items`
    is one item or an iterable of them. A bare 3-D array is ambiguous, so pass ``[array]`` for one
    grid or ``list(array)`` for a batch. For an index of plain vectors, `items` is an (n, d) array.

    Searches may run from many threads, also during an add. A rejected call changes nothing.

    Attributes
    ----------
    d : int
        The dimension of the descriptors or vectors.
    recipe : str
        The factory string, or "custom".
    larger_is_better : bool
        True if scores are similarities, False if they are distances.
    """

    _kind: ClassVar[str]  # identifies the class in stored files
    larger_is_better = False

    def __init__(self, d: int) -> None:
        self.d, self.recipe = d, "custom"
        self._ids, self._lock = IdColumn(), ReadWriteLock()
        self._lazy_storage: Storage | None = None
        self._fingerprint: str | None = None

    def __repr__(self) -> str:
        state = f"{self.ntotal:,} items" if self.is_trained else "untrained"
        return f"<{type(self).__name__} {self.recipe!r}: {state}>"

    @property
    @abstractmethod
    def is_trained(self) -> bool:
        """Whether the index can encode, add and search items."""

    @property
    def ntotal(self) -> int:
        """The number of items."""
        return len(self._ids.values)

    @property
    def ids(self) -> Longs:
        """The (ntotal,) ids in insertion order, read-only."""
        ids = self._ids.values.view()
        ids.flags.writeable = False
        return ids

    @property
    def faiss_index(self) -> Any:
        """The FAISS index that stores the codes, for reading only. Its ids hold row numbers."""
        with self._lock.acquire_exclusive():
            storage = self._storage
            return self._storage_format.get_faiss_index(storage)

    @property
    def fingerprint(self) -> str:
        """A digest of the trained model. Indexes with equal digests can exchange codes."""
        self._check_trained()
        if self._fingerprint is None:
            settings, arrays = self._serialize_model()
            digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
            for name in sorted(arrays):
                digest.update(np.ascontiguousarray(arrays[name]).data)
            self._fingerprint = digest.hexdigest()
        return self._fingerprint

    def train(self, items: Items) -> None:
        """Train the model, replacing any earlier one.

        Parameters
        ----------
        items : item, iterable of items, or (n, d) array
            The training data, of which the index keeps a bounded sample.

        Raises
        ------
        InputError
            If the index is not empty, or `items` is invalid or too small for the recipe.
        """
        with self._lock.acquire_exclusive():
            if self.ntotal:
                raise InputError(
                    f"cannot train an index that has {self.ntotal:,} items; call reset() first"
                )
            self._train(items)
            self._lazy_storage = self._fingerprint = None

    def encode(self, items: Items | Codes, **options: Unpack[EncodeOptions]) -> Codes:
        """Encode items once, for both `search` and `add`.

        Parameters
        ----------
        items : item, iterable of items, or (n, d) array
            The items to encode.
        assignments : int, default 1
            For match kernels: the visual words per descriptor when the codes are a query.
        consecutive : bool, default False
            For match kernels: the items are successive video frames, so each walk starts from
            the words of the previous frame.

        Returns
        -------
        Codes
            The codes, valid for every index with this `fingerprint`.

        Raises
        ------
        NotTrainedError
            If the index is not trained.
        InputError
            If `items` or an option is invalid.
        """
        return self._get_codes(items, "both", None, options)

    def add(self, items: Items | Codes) -> None:
        """Add items under consecutive ids, which start after the highest id in the index.

        Parameters
        ----------
        items : item, iterable of items, (n, d) array, or Codes
            The items to add.

        Raises
        ------
        NotTrainedError
            If the index is not trained.
        InputError
            If `items` is invalid; `MismatchError` if it was encoded with another model.
        """
        self._add_codes(self._get_codes(items, "add", None, {}), None)

    def add_with_ids(self, items: Items | Codes, ids: ArrayLike) -> None:
        """Add items under the given ids.

        Parameters
        ----------
        items : item, iterable of items, (n, d) array, or Codes
            The items to add.
        ids : (n,) array of int
            One id per item, from 0 to 2**63 - 1.

        Raises
        ------
        NotTrainedError
            If the index is not trained.
        InputError
            If `items` or `ids` is invalid, their lengths differ, or an id is repeated or present.
        """
        new_ids = validate_ids(ids, "ids")
        codes = self._get_codes(items, "add", len(new_ids), {})
        if len(new_ids) != len(codes):
            raise InputError(
                f"expected one id per item, got {len(codes)} items and {len(new_ids)} ids"
            )
        self._add_codes(codes, new_ids)

    def search(
        self,
        items: Items | Codes,
        k: int,
        *,
        subset: ArrayLike | Set[int] | None = None,
        **options: Unpack[SearchOptions],
    ) -> tuple[Floats, Longs]:
        """Find the `k` best items for each query.

        Parameters
        ----------
        items : item, iterable of items, (n, d) array, or Codes
            The n queries.
        k : int
            The number of results per query.
        subset : array or set of int, optional
            Return only these ids.
        alpha, tau, idf : optional
            For match kernels: override the kernel's settings.
        assignments : int, default 1
            For match kernels: the visual words per query descriptor.
        nprobe, max_codes, k_factor : optional
            For compact indexes: override the attributes of these names.

        Returns
        -------
        scores : (n, k) float32 array
            Best first: similarities if `larger_is_better`, else squared distances.
        ids : (n, k) int64 array
            Padded with -1 where a query has fewer than `k` results.

        Raises
        ------
        NotTrainedError
            If the index is not trained.
        InputError
            If an argument is invalid, or n × `k` exceeds 2**31.
        """
        k = _checks.validate_int(k, "k", 1)
        allowed_ids = None if subset is None else validate_ids(subset, "subset")
        scan_options: dict[str, Any] = dict(options)
        self._validate_search_options(scan_options)
        encode_options: EncodeOptions = {}
        if "assignments" in scan_options:
            encode_options["assignments"] = scan_options.pop("assignments")
        codes = self._get_codes(items, "search", None, encode_options)
        if len(codes) * k > _MAX_RESULTS:
            raise InputError(
                f"{len(codes):,} queries with k={k:,} exceed {_MAX_RESULTS:,} results; "
                f"lower k or split the batch"
            )
        missing_score = -_MISSING_DISTANCE if self.larger_is_better else _MISSING_DISTANCE
        scores = np.full((len(codes), k), missing_score)
        ids = np.full((len(codes), k), -1, np.int64)
        with self._lock.acquire_shared():
            self._check_same_model(codes.fingerprint, "items")
            k = min(k, self.ntotal)
            if k and len(codes):
                allowed_mask = None if allowed_ids is None else np.isin(self.ids, allowed_ids)
                row_scores, rows = self._search(codes.items, k, allowed_mask, **scan_options)
                np.copyto(scores[:, :k], row_scores, where=rows >= 0)
                np.copyto(ids[:, :k], self.ids[rows], where=rows >= 0)
        return scores, ids

    def remove_ids(self, ids: ArrayLike | Set[int] | IDSelector) -> int:
        """Remove items. As in FAISS, the time is linear in the size of the index.

        Parameters
        ----------
        ids : array or set of int, or faiss.IDSelector
            The ids to remove. Those that are not in the index are ignored.

        Returns
        -------
        int
            The number of items removed.

        Raises
        ------
        InputError
            If `ids` is not a list of non-negative integers.
        """
        if is_member := getattr(ids, "is_member", None):
            ids = list(filter(is_member, self.ids.tolist()))
        removed_ids = validate_ids(ids, "ids")
        with self._lock.acquire_exclusive():
            keep_mask = ~np.isin(self.ids, removed_ids)
            if not keep_mask.all():
                storage = self._storage_format.create()
                self._storage_format.append_rows(storage, self._storage, keep_mask)
                self._lazy_storage = storage
                self._ids = IdColumn(self.ids[keep_mask], self._ids.has_explicit_ids)
        return int(np.count_nonzero(~keep_mask))

    def merge_from(self, other: "Index[Any]", add_id: int | None = None) -> None:
        """Copy the items of another index with the same model, which stays unchanged.

        Parameters
        ----------
        other : Index
            The source, such as an `empty_copy` that was filled elsewhere.
        add_id : int, optional
            The offset that is added to the ids of `other`. By default, explicit ids are kept, and
            ids that `add` generated continue after this index's highest.

        Raises
        ------
        MismatchError
            If the models differ.
        InputError
            If `other` is not another index, or an id would be repeated.
        """
        if not isinstance(other, Index) or other is self:
            received = "the index itself" if other is self else type(other).__name__
            raise InputError(f"other must be another ntnindex index, got {received}")
        self._check_same_model(other.fingerprint, "other")
        first, second = sorted([self, other], key=id)  # a global lock order prevents deadlock
        with first._lock.acquire_exclusive(), second._lock.acquire_exclusive():
            if add_id is None:
                add_id = 0 if other._ids.has_explicit_ids else self._ids.next_id
            new_ids = shift_ids(other.ids, _checks.validate_int(add_id, "add_id", 0))
            self._ids.check_can_extend(new_ids)
            if len(new_ids):
                keep_mask = np.ones(other.ntotal, bool)
                self._storage_format.append_rows(self._storage, other._storage, keep_mask)
                self._ids.extend(new_ids)
                self._ids.has_explicit_ids |= other._ids.has_explicit_ids

    def reset(self) -> None:
        """Remove every item, and keep the model."""
        with self._lock.acquire_exclusive():
            self._lazy_storage, self._ids = None, IdColumn()

    def empty_copy(self) -> Self:
        """Create an index with this model and no items.

        Returns
        -------
        Index
            An index of the same class, which shares the model's arrays.
        """
        index = copy.copy(self)
        index._ids, index._lock, index._lazy_storage = IdColumn(), ReadWriteLock(), None
        return index

    @property
    def _storage(self) -> Storage:
        if self._lazy_storage is None:
            self._check_trained()
            self._lazy_storage = self._storage_format.create()
        return self._lazy_storage

    def _check_trained(self) -> None:
        if not self.is_trained:
            raise NotTrainedError("the index is not trained; call train() first")

    def _check_same_model(self, fingerprint: str, parameter: str) -> None:
        if fingerprint != self.fingerprint:
            raise MismatchError(
                f"{parameter} comes from a different model (fingerprint {fingerprint[:8]}, "
                f"expected {self.fingerprint[:8]}); train once, and share it with empty_copy()"
            )

    def _get_codes(
        self, items: Any, purpose: Purpose, item_count: int | None, options: EncodeOptions
    ) -> Codes:
        """Encode `items`, or validate them if they are already `Codes`."""
        if not isinstance(items, Codes):
            fingerprint = self.fingerprint
            codes = self._encode(items, purpose, item_count, **options)
            return Codes(fingerprint, codes, options.get("assignments", 1))
        self._check_same_model(items.fingerprint, "items")
        if (assignments := options.get("assignments", items.assignments)) != items.assignments:
            raise InputError(
                f"items was encoded with assignments={items.assignments}, got "
                f"assignments={assignments!r}; pass that option to encode()"
            )
        return items

    def _add_codes(self, codes: Codes, explicit_ids: Longs | None) -> None:
        with self._lock.acquire_exclusive():
            self._check_same_model(codes.fingerprint, "items")
            new_ids = explicit_ids
            if new_ids is None:
                new_ids = shift_ids(np.arange(len(codes)), self._ids.next_id)
            self._ids.check_can_extend(new_ids)
            self._append(self._storage, codes.items)
            self._ids.extend(new_ids)
            self._ids.has_explicit_ids |= explicit_ids is not None

    def _serialize_rows(self, storage: Storage, ids: IdColumn) -> tuple[Payload, dict[str, Array]]:
        """Return the payload writer and the arrays of a file that holds these rows."""
        payload, arrays = self._storage_format.serialize(storage)
        return payload, ids.to_arrays() | arrays | self._serialize_search_defaults()

    # The subclass interface.

    @property
    @abstractmethod
    def _storage_format(self) -> StorageFormat[Storage]:
        """Available once the index is trained."""

    @abstractmethod
    def _train(self, items: Any) -> None:
        """Replace the model, or raise and leave it unchanged."""

    @abstractmethod
    def _encode(self, items: Any, purpose: Purpose, item_count: int | None, **options: Any) -> Any:
        """Validate `items` and `options`, and return `Codes.items`; see `as_item_batch`."""

    @abstractmethod
    def _append(self, storage: Storage, codes: Any) -> None: ...

    @abstractmethod
    def _validate_search_options(self, options: dict[str, Any]) -> None: ...

    @abstractmethod
    def _search(
        self, codes: Any, k: int, allowed_mask: Array | None, **options: Any
    ) -> tuple[Floats, Longs]:
        """Return (n, k) scores and rows, best first, padded with row -1. 0 < k <= ntotal."""

    @abstractmethod
    def _serialize_model(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Return the JSON settings and the arrays for `_deserialize_model`."""

    @classmethod
    @abstractmethod
    def _deserialize_model(cls, settings: dict[str, Any], arrays: dict[str, Array]) -> Self: ...

    def _create_segment_storage(self, codes: Any) -> Storage:
        """Return storage of `codes` that is never appended to."""
        storage = self._storage_format.create()
        self._append(storage, codes)
        return storage

    def _serialize_search_defaults(self) -> dict[str, Array]:
        """Return the attributes that are saved with the rows, as they are not part of the model."""
        return {}

    def _restore_search_defaults(self, arrays: dict[str, Array]) -> None:
        return None


def check_option_names(options: Mapping[str, Any], allowed_names: Collection[str]) -> None:
    for name in options:
        if name not in allowed_names:
            expected = ", ".join(allowed_names) or "none"
            raise InputError(f"this index has no option {name!r} here; expected {expected}")
