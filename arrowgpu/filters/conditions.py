"""A triple as a test in the column's own type, which no library has to convert or round."""

import math
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from arrowgpu.filters.literals import Exact, is_bytes, is_text, nearest_float, reader_for
from arrowgpu.filters.triples import COMPARISONS, NEGATIONS, ORDERINGS, Triple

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


def condition_for(arrow_type: pa.DataType, triple: Triple) -> Condition:
    """For a column of scalars. Raises `TypeError` if a literal cannot be read in its type."""
    read, op = reader_for(arrow_type), triple.op
    values = list(map(read, triple.literals))
    if op not in ORDERINGS:
        op = "not in" if op in NEGATIONS else "in"
    if is_text(arrow_type) or is_bytes(arrow_type) or arrow_type == pa.uuid():
        return Condition(op, values)
    if pa.types.is_floating(arrow_type):
        return _among_floats(np.dtype(f"f{arrow_type.byte_width}").type, op, values)
    if not pa.types.is_decimal(arrow_type):
        bits = arrow_type.bit_width
        least = 0 if bits == 1 or pa.types.is_unsigned_integer(arrow_type) else -(2 ** (bits - 1))
        return _among_integers(least, least + 2**bits - 1, op, values)
    most = 10**arrow_type.precision - 1
    op, steps = _among_integers(-most, most, op, values)
    return Condition(op, [Decimal(f"{count}e{-arrow_type.scale}") for count in steps])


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
        return Condition(op, [*held, 0.0, -0.0] if 0 in held else held)
    (value,) = values
    # No float lies between the two, so only the nearest itself is in doubt.
    nearest = nearest_float(kind, value)
    return Condition(op[0] + "=" * COMPARISONS[op](nearest, value), [nearest])
