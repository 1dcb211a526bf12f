"""Metadata filters with MongoDB's semantics, evaluated on the attribute index."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import groupby
from typing import Any, TypeAlias

import numpy as np

from ntnindex._checks import Array
from ntnindex._parallel import iter_batches
from ntnindex.errors import InputError
from ntnindex.storage.database import encode_text
from ntnindex.storage.metadata import IndexedValue, encode_value, validate_json

MAX_FILTER_BYTES = 1 << 20
MAX_FILTER_DEPTH = 16  # of $and and $or
MAX_CONDITIONS = 256
_COMPARISONS = {"$gt": ">", "$gte": ">=", "$lt": "<", "$lte": "<="}
_OPERATORS = ("$eq", "$ne", "$in", "$nin", *_COMPARISONS, "$exists")
_VALUES_PER_STATEMENT = 500

# From an SQL condition on (key, type, value) and its parameters to a mask over image ids.
Selector: TypeAlias = Callable[[str, Sequence[object]], Array]


@dataclass(frozen=True)
class Exists:
    key: str

    def evaluate(self, select: Selector) -> Array:
        return select("key = ?", [encode_text(self.key)])


@dataclass(frozen=True)
class In:
    key: str
    values: frozenset[IndexedValue]

    def evaluate(self, select: Selector) -> Array:
        mask = select("0", [])
        for value_type, values in groupby(sorted(self.values), lambda value: value.type):
            for batch in iter_batches((value for _, value in values), _VALUES_PER_STATEMENT):
                condition = f"key = ? AND type = ? AND value IN ({','.join('?' * len(batch))})"
                mask |= select(condition, [encode_text(self.key), value_type, *batch])
        return mask


@dataclass(frozen=True)
class Comparison:
    key: str
    operator: str
    bound: IndexedValue

    def evaluate(self, select: Selector) -> Array:
        condition = f"key = ? AND type = ? AND value {_COMPARISONS[self.operator]} ?"
        return select(condition, [encode_text(self.key), *self.bound])


@dataclass(frozen=True)
class Not:
    operand: "Filter"

    def evaluate(self, select: Selector) -> Array:
        return ~self.operand.evaluate(select)


@dataclass(frozen=True)
class And:
    operands: tuple["Filter", ...]

    def evaluate(self, select: Selector) -> Array:
        masks = (operand.evaluate(select) for operand in self.operands)
        return reduce(np.logical_and, masks, ~select("0", []))


@dataclass(frozen=True)
class Or:
    operands: tuple["Filter", ...]

    def evaluate(self, select: Selector) -> Array:
        return reduce(np.logical_or, (operand.evaluate(select) for operand in self.operands))


Filter: TypeAlias = Exists | In | Comparison | Not | And | Or


def parse_filter(where: object) -> Filter:
    """Validate a `where` argument. Raise `InputError` for an unknown operator or past a limit."""
    if not isinstance(where, Mapping):
        raise InputError(f"where must be a dict, got {type(where).__name__}")
    # Each level of $and or $or is a list and a dict.
    clauses = validate_json(where, "where", MAX_FILTER_BYTES, 4 * MAX_FILTER_DEPTH)
    return _Parser().parse_clauses(clauses, 0)


class _Parser:
    _condition_count = 0

    def parse_clauses(self, clauses: dict[str, Any], depth: int) -> Filter:
        if depth > MAX_FILTER_DEPTH:
            raise InputError(f"where must nest $and and $or at most {MAX_FILTER_DEPTH} levels deep")
        operands: list[Filter] = []
        if not clauses:
            self._count_condition()
        for key, value in clauses.items():
            if key in ("$and", "$or"):
                if not value or type(value) is not list or any(type(v) is not dict for v in value):
                    raise InputError(f"{key} needs a non-empty list of filters, got {value!r:.60}")
                children = tuple(self.parse_clauses(child, depth + 1) for child in value)
                operands.append(And(children) if key == "$and" else Or(children))
            elif key.startswith("$"):
                raise InputError(f"unknown operator {key!r:.60}; expected a key, $and or $or")
            elif isinstance(value, dict) and any(name.startswith("$") for name in value):
                operands += [self._parse_condition(key, *condition) for condition in value.items()]
            else:
                operands.append(self._parse_condition(key, "$eq", value))
        return And(tuple(operands))

    def _count_condition(self) -> None:
        self._condition_count += 1
        if self._condition_count > MAX_CONDITIONS:
            raise InputError(f"where must have at most {MAX_CONDITIONS} conditions; use $in")

    def _parse_condition(self, key: str, operator: str, operand: Any) -> Filter:
        self._count_condition()
        if operator not in _OPERATORS:
            raise InputError(
                f"unknown operator {operator!r:.60} for the key {key!r:.60}; expected one of "
                f"{', '.join(_OPERATORS)}"
            )
        expected, is_valid = "", True
        if operator == "$exists":
            expected, is_valid = "true or false", operand in (True, False)
        elif operator in _COMPARISONS:
            expected, is_valid = "a number or a string", isinstance(operand, int | float | str)
        elif operator in ("$in", "$nin"):
            expected, is_valid = "a list", isinstance(operand, list)
        if not is_valid:
            raise InputError(f"{operator} of {key!r:.60} needs {expected}, got {operand!r:.60}")
        if operator == "$exists":
            return Exists(key) if operand else Not(Exists(key))
        if operator in _COMPARISONS:
            return Comparison(key, operator, encode_value(operand))
        values = operand if operator in ("$in", "$nin") else [operand]
        condition: Filter = In(key, frozenset(map(encode_value, values)))
        if None in values:  # null also matches a missing key
            condition = Or((condition, Not(Exists(key))))
        return Not(condition) if operator in ("$ne", "$nin") else condition
