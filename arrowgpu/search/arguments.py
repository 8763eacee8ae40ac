"""Checks on the arguments of a search."""

from math import isnan
from numbers import Integral, Real
from typing import Any

from arrowgpu.errors import InvalidTypeError, InvalidValueError
from arrowgpu.vectors.dense import Dense


def checked_k(k: Any) -> int:
    if not isinstance(k, Integral) or isinstance(k, bool):
        raise InvalidTypeError(f"k must be a whole number, not {k!r}")
    if k < 1:
        raise InvalidValueError(f"k must be at least 1, not {k}")
    return int(k)


def checked_radius(max_distance: Any) -> float:
    if not isinstance(max_distance, Real) or isinstance(max_distance, bool):
        raise InvalidTypeError(f"max_distance must be a number, not {max_distance!r}")
    if isnan(max_distance):
        raise InvalidValueError("max_distance must be a number, not NaN; leave it out for no limit")
    return float(max_distance)


def check_comparable(rows: Dense, queries: Dense) -> None:
    for vectors, role in ((rows, "the rows"), (queries, "the query")):
        if vectors.dtype.kind == "c":
            raise InvalidTypeError(
                f"distances need real values, and {role} hold {vectors.dtype}; "
                "store the real and imaginary parts as separate values"
            )
    if len(rows) and len(queries) and rows.width != queries.width:
        raise InvalidValueError(
            f"expected a query of {rows.width} values, as each row has, and found {queries.width}; "
            "embed the query with the model that made the rows"
        )
    if len(rows) and not rows.width:
        raise InvalidValueError("expected at least one value in each row and found none")
