"""Per-row data of an index: growable columns, and the users' ids."""

from functools import cached_property
from typing import Any

import numpy as np

from ntnindex._checks import Array, Longs
from ntnindex.errors import InputError

MAX_ROWS = 2**31 - 1


class Column:
    """An array with amortized constant-time appends."""

    def __init__(self, values: Array) -> None:
        self._buffer, self.values = values, values

    def extend(self, values: Array) -> None:
        length = len(self.values) + len(values)
        if length > len(self._buffer):
            self._buffer = np.empty((length + length // 2, *values.shape[1:]), self._buffer.dtype)
            self._buffer[: len(self.values)] = self.values
        self._buffer[len(self.values) : length] = values
        self.values = self._buffer[:length]


class IdColumn(Column):
    """Each row's id. `has_explicit_ids` tells whether the user chose any of them."""

    def __init__(self, values: Longs | None = None, has_explicit_ids: bool = False) -> None:
        super().__init__(np.empty(0, np.int64) if values is None else values)
        self.has_explicit_ids = has_explicit_ids
        self.next_id = int(self.values.max(initial=-1)) + 1

    def to_arrays(self) -> dict[str, Array]:
        return {"ids": self.values, "ids_given": np.array(self.has_explicit_ids)}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> "IdColumn":
        return cls(arrays["ids"], bool(arrays["ids_given"]))

    @cached_property
    def _id_set(self) -> set[int]:
        """Built only if ids arrive out of order, as it takes ten times the array's memory."""
        return set(self.values.tolist())

    def check_can_extend(self, new_ids: Longs) -> None:
        """Raise if an id would be repeated, or the column would exceed `MAX_ROWS`."""
        sorted_ids = np.sort(new_ids)
        duplicates = sorted_ids[1:][sorted_ids[1:] == sorted_ids[:-1]].tolist()
        lower_ids = sorted_ids[sorted_ids < self.next_id]
        if len(lower_ids) > len(self.values) // 16:
            duplicates += lower_ids[np.isin(lower_ids, self.values)].tolist()
        elif len(lower_ids):
            duplicates += self._id_set.intersection(lower_ids.tolist())
        if duplicates:
            raise InputError(f"id {min(duplicates)} is repeated; ids must be unique")
        if (row_count := len(self.values) + len(new_ids)) > MAX_ROWS:
            raise InputError(f"an index holds at most {MAX_ROWS:,} items, got {row_count:,}")

    def extend(self, values: Array) -> None:
        if "_id_set" in vars(self):
            self._id_set.update(values.tolist())
        self.next_id = max(self.next_id, int(values.max(initial=-1)) + 1)
        super().extend(values)


def validate_ids(ids: Any, parameter: str) -> Longs:
    """Convert an integer, a sequence or a set to a 1-D array of non-negative int64."""
    try:
        array = np.asarray(list(ids) if isinstance(ids, set | frozenset) else ids)
    except ValueError as error:
        raise InputError(f"{parameter} must be a list of 64-bit integers: {error}") from error
    if array.ndim > 1 or (array.size and array.dtype.kind not in "iu"):
        raise InputError(
            f"{parameter} must be a list of 64-bit integers, got {array.dtype} {array.shape}"
        )
    if array.size and not 0 <= array.min() <= array.max() < 2**63:
        raise InputError(
            f"{parameter} must be from 0 to 2**63 - 1, as -1 marks a missing result; "
            f"got {array.min()} to {array.max()}"
        )
    return array.astype(np.int64).reshape(-1)


def shift_ids(ids: Longs, offset: int) -> Longs:
    if int(ids.max(initial=0)) + offset >= 2**63:
        raise InputError("the new ids would exceed 2**63 - 1; choose them with add_with_ids")
    return ids + offset
