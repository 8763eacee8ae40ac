"""A triple as a test in the column's own type, which no library has to convert or round."""

import datetime as dt
import math
from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
import pyarrow as pa

from arrowgpu.filters.literals import Exact, is_bytes, is_text, nearest_float, reader_for
from arrowgpu.filters.triples import COMPARISONS, MEMBERSHIPS, NEGATIONS, ORDERINGS, Triple

FEW_VALUES = 4
"""Up to this many, comparing with each is faster than a hash table."""


class Condition(NamedTuple):
    """An ordering with one value, or "in" or "not in" with any number. A null or NaN passes none.

    The column's type holds each value exactly. Booleans, dates and times are the integers they are stored as.
    """

    op: str
    values: list[Any]

    @property
    def is_direct(self) -> bool:
        """Whether `compare` is the fast way."""
        return 0 < len(self.values) <= FEW_VALUES

    def holds_for(self, value: Any) -> bool:
        if self.op in ORDERINGS:
            return bool(self.compare(value))
        return (value in self.values) == (self.op == "in")

    def compare(self, column: Any) -> Any:
        """With the operators of any library's array. Nulls are left to the caller."""
        if self.op in ORDERINGS:
            return COMPARISONS[self.op](column, self.values[0])
        first, *others = self.values
        passed = column == first if self.op == "in" else column != first
        for value in others:
            passed = passed | (column == value) if self.op == "in" else passed & (column != value)
        return passed


_NO_ROW, _EVERY_ROW = Condition("in", []), Condition("not in", [])
_EPOCH = dt.date(1970, 1, 1)
# Each class, and a type that reads its literals. A datetime is a date too, so the order matters.
_CLASSES = {
    str: pa.string(),
    bytes: pa.binary(),
    bool: pa.bool_(),
    int: pa.int64(),
    Decimal: pa.decimal128(1),
    UUID: pa.uuid(),
    dt.datetime: pa.timestamp("ns"),
    dt.date: pa.date32(),
    dt.time: pa.time64("ns"),
    dt.timedelta: pa.duration("ns"),
}


def condition_for(arrow_type: pa.DataType, triple: Triple) -> Condition:
    """For a column of scalars. Raises `TypeError` if a literal cannot be read in its type."""
    if triple.op in MEMBERSHIPS and pa.types.is_integer(arrow_type) and set(map(type, triple.value)) == {int}:
        # There may be as many ids as rows.
        least, most = _range_of(arrow_type)
        if least <= min(triple.value) and max(triple.value) <= most:
            return Condition(triple.op, triple.value)
    op, values = _read(arrow_type, triple)
    if is_text(arrow_type) or is_bytes(arrow_type) or arrow_type == pa.uuid():
        return Condition(op, values)
    if pa.types.is_floating(arrow_type):
        return _among_floats(np.dtype(f"f{arrow_type.byte_width}").type, op, values)
    if not pa.types.is_decimal(arrow_type):
        return _among_integers(*_range_of(arrow_type), op, values)
    most = 10**arrow_type.precision - 1
    op, steps = _among_integers(-most, most, op, values)
    return Condition(op, [Decimal(f"{count}e{-arrow_type.scale}") for count in steps])


def condition_for_objects(cell: Any, triple: Triple) -> tuple[Condition, Callable[[Any], Any] | None] | None:
    """For Python objects of `cell`'s class, which have no range. None for a class that Arrow lacks.

    With it comes the function, if any, that each cell must go through first.
    """
    kind = next((kind for kind in _CLASSES if isinstance(cell, kind)), None)
    if kind is None:
        return None
    is_zoned = kind is dt.datetime and cell.utcoffset() is not None
    arrow_type = pa.timestamp("ns", "UTC") if is_zoned else _CLASSES[kind]
    condition = _read(arrow_type, triple)
    if kind is dt.date:
        op, days = _among_integers((dt.date.min - _EPOCH).days, (dt.date.max - _EPOCH).days, *condition)
        return Condition(op, [_EPOCH + dt.timedelta(count) for count in days]), None
    return condition, None if kind in (str, bytes, bool, int, Decimal) else reader_for(arrow_type)


def _read(arrow_type: pa.DataType, triple: Triple) -> Condition:
    """With exact values, which the type may not hold."""
    values = list(map(reader_for(arrow_type), triple.literals))
    if triple.op in ORDERINGS:
        return Condition(triple.op, values)
    if is_bytes(arrow_type):
        # Text that reads as a UUID may also have been stored as it is.
        values = list({*values, *(value.encode() for value in triple.literals if isinstance(value, str))})
    return Condition("not in" if triple.op in NEGATIONS else "in", values)


def _range_of(arrow_type: pa.DataType) -> tuple[int, int]:
    bits = arrow_type.bit_width
    least = 0 if bits == 1 or pa.types.is_unsigned_integer(arrow_type) else -(2 ** (bits - 1))
    return least, least + 2**bits - 1


def _among_integers(least: int, most: int, op: str, values: list[Exact]) -> Condition:
    if op not in ORDERINGS:
        return Condition(op, [int(value) for value in values if least <= value <= most and value % 1 == 0])
    (value,) = values
    if not least <= value <= most:
        return _EVERY_ROW if COMPARISONS[op](least, value) else _NO_ROW
    return Condition(op, [math.ceil(value) if op in ("<", ">=") else math.floor(value)])


def _among_floats(kind: type[np.floating], op: str, values: list[Exact]) -> Condition:
    if op not in ORDERINGS:
        held = [float(value) for value in values if nearest_float(kind, value) == value]
        # Hash tables tell the two zeros apart.
        return Condition(op, [*held, 0.0, -0.0] if 0 in held and len(held) > FEW_VALUES else held)
    (value,) = values
    # No float lies between the two, so only the nearest itself is in doubt.
    nearest = nearest_float(kind, value)
    return Condition(op[0] + "=" * COMPARISONS[op](nearest, value), [nearest])
