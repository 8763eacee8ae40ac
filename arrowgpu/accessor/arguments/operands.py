"""A verb's arguments, which may be columns of any library, in the forms that operations take."""

from typing import Any

import numpy as np
import pyarrow as pa

from arrowgpu.errors import InvalidTypeError, InvalidValueError, about
from arrowgpu.extensions.operands import as_numbers, column_of
from arrowgpu.extensions.readers.dense import as_dense
from arrowgpu.extensions.readers.sparse import as_sparse
from arrowgpu.extensions.readers.sparse_objects import is_sparse_row
from arrowgpu.frames.adapter import Adapter
from arrowgpu.frames.cudf.proxies import unwrap
from arrowgpu.frames.features import column_in
from arrowgpu.frames.libraries import try_adapt
from arrowgpu.ops.operands import Cell
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors, densified
from arrowgpu.vectors.sparse import Sparse
from arrowgpu.vectors.sparse_scipy import is_sparse_matrix


def series_beside(frame: Adapter, value: Any) -> Adapter | None:
    """The adapter of `value` if it is a series. Its rows meet the frame's by position."""
    other = try_adapt(value)
    if other is None or not other.is_series:
        return None
    if len(other) == len(frame) and not frame.lines_up_with(other):
        raise InvalidValueError(
            "the series has another index, and rows are paired by position; reindex it, or pass its .array"
        )
    return other


def check_paired(value: Any, partner: Any, argument: str) -> None:
    """Likewise for two arguments, either of which may be in a form that has no index."""
    if (frame := try_adapt(partner)) is not None:
        with about(argument):
            series_beside(frame, value)


def read_rows(value: Any, like: Vectors) -> tuple[Vectors, bool]:
    """One vector or several, to go with the column `like`; and whether it was given as one."""
    value = unwrap(value)
    if (rows := column_of(value)) is not None:
        return rows, False
    if (series := try_adapt(value)) is not None and series.is_series:
        if series.numbers(0) is None:
            return series.vectors(0, fallback_shape=like.cell_shape), False
        value = series.numbers(0)
    if isinstance(value, pa.Scalar):
        value = value.as_py()
    if is_sparse_matrix(value):
        rows = as_sparse(value)
        return rows, len(rows) == 1
    if value is None:
        return like.take(np.array([-1])), True
    if not isinstance(value, list | tuple) and is_sparse_row(value):
        return as_sparse([value], like.width), True
    values = None if np.ma.is_masked(value) else as_numbers(value)
    if values is None or values.shape == (0,):
        if isinstance(like, Sparse):
            return as_sparse(value, like.dim), False
        return as_dense(value, fallback_shape=like.cell_shape), False
    if values.dtype == bool:
        values = values.view(np.uint8)
    if not values.ndim:
        raise InvalidTypeError(
            f"expected a vector, or several, and found {value!r:.60}; give a list or an array"
        )
    is_one = values.ndim == 1 or values.shape == like.cell_shape
    return Dense(values[None] if is_one else values, borrowed=True), is_one


def read_other(series: Adapter, value: Any, like: Vectors) -> Vectors | Cell:
    """One vector for all the rows, or one for each."""
    with about("other"):
        rows, is_one = read_rows(value, like)
        if is_one or len(rows) == 1 != len(like):
            return Cell(rows)
        series_beside(series, value)
        return rows


def read_sparse(series: Adapter, value: Any, like: Vectors, argument: str) -> Sparse:
    with about(argument):
        other = series_beside(series, value)
        rows = column_of(value) if other is None else other.vectors(0)
        if rows is None and (is_sparse_matrix(value) or not hasattr(value, "dtype")):
            return as_sparse(value, None if is_sparse_matrix(value) else like.width)
        if not isinstance(rows, Sparse):
            raise InvalidTypeError("expected a sparse column and found dense rows; make one with ag.sparse")
        return rows


def read_array(value: Any, argument: str) -> Array:
    """Positions or a matrix: a list, an array of any library, or a series of numbers or of vectors."""
    with about(argument):
        value, series = unwrap(value), try_adapt(value)
        rows = column_of(value) if series is None or not series.is_series else column_in(series, 0)
        if rows is None and series is not None:
            rows = as_dense(value)
        if rows is not None and rows.has_nulls:
            raise InvalidValueError("expected no nulls; fill them in, with -1 where a position names no row")
        if rows is not None:
            value = densified(rows).values
        values = as_numbers(value.toarray() if is_sparse_matrix(value) else value)
        if values is None:
            raise InvalidTypeError(f"expected an array of numbers and found {value!r:.60}")
        return values
