"""Checks on the arguments of a search, and its one warning."""

from math import isnan
from numbers import Integral, Real
from typing import Any

import numpy as np

from arrowgpu.errors import InvalidTypeError, InvalidValueError, warn
from arrowgpu.metrics import Metric
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.packed_bits import as_packed_bits
from arrowgpu.vectors.tokens import Tokens
from arrowgpu.vectors.value_types import nearest_float


def checked_k(k: Any, argument: str = "k") -> int:
    if type(k) is not int and (not isinstance(k, Integral) or isinstance(k, bool)):
        raise InvalidTypeError(f"{argument} must be a whole number, not {k!r}")
    if k < 1:
        raise InvalidValueError(f"{argument} must be at least 1, not {k}")
    return int(k)


def checked_radius(distance: Any, argument: str = "max_distance") -> float:
    if not isinstance(distance, Real) or isinstance(distance, bool):
        raise InvalidTypeError(f"{argument} must be a number, not {distance!r}")
    radius = nearest_float(distance)
    if isnan(radius):
        raise InvalidValueError(f"{argument} must be a number, not NaN; leave it out for no limit")
    return radius


def comparable_queries(rows: Any, queries: Any, metric: Metric) -> Any:
    """The queries as the back ends take them, if they can be compared with these rows."""
    for vectors, role in ((rows, "the rows"), (queries, "the query")):
        if vectors.dtype.kind == "c":
            raise InvalidTypeError(
                f"distances need real values, and {role} hold {vectors.dtype}; "
                "store the real and imaginary parts as separate values"
            )
    if isinstance(rows, Tokens):
        if rows.width != queries.width and rows.width and queries.width:
            raise InvalidValueError(
                f"expected query tokens of {rows.width} values, as in the rows, and found {queries.width}; "
                "give a matrix of tokens by values, from the model that made the rows"
            )
        return queries if rows.width == queries.width else Tokens.nulls(len(queries), rows.width, rows.dtype)
    if not isinstance(rows, Dense):
        if not metric.is_product:
            raise InvalidValueError(f"{metric} needs dense vectors; convert them with .gpuvec.to_dense()")
        if len(rows) and len(queries) and rows.dim != queries.dim:
            raise InvalidValueError(
                f"expected a query of width {rows.dim}, as each row has, and found {queries.dim}; "
                "encode the query with the vocabulary that made the rows"
            )
        return queries
    if len(rows) and len(queries) and rows.width != queries.width:
        raise InvalidValueError(
            f"expected a query of {rows.width} values, as each row has, and found {queries.width}; "
            "embed the query with the model that made the rows"
        )
    if len(rows) and not rows.width:
        raise InvalidValueError("expected at least one value in each row and found none")
    return as_packed_bits(rows, queries, metric) if metric.reads_bits and len(rows) else queries


def warn_of_unusable(unusable: np.ndarray, metric: Metric, name: str, fate: str = "never match") -> None:
    if len(unusable):
        zero = ", or are zero, which has no cosine" if metric is Metric.COSINE else ""
        warn(
            f"{name}: {len(unusable):,} row(s) hold NaN or inf{zero}, and {fate}; "
            f"the first is row {unusable[0]}. Drop them or set them to null to silence this"
        )
