"""A query in any form, as rows. One query and a batch of one differ in the columns that a search adds."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from math import prod
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from arrowgpu.errors import ArrowGpuError, InvalidTypeError, InvalidValueError, about
from arrowgpu.extensions.interchange.foreign_arrays import is_array, view_of
from arrowgpu.extensions.readers.dense import as_dense
from arrowgpu.extensions.readers.sparse import as_sparse
from arrowgpu.extensions.readers.sparse_objects import is_sparse_row
from arrowgpu.extensions.tensor_row import TensorRow
from arrowgpu.extensions.tensor_type import shape_text
from arrowgpu.extensions.vector_array import VectorArray, is_null
from arrowgpu.frames import arrow_columns
from arrowgpu.frames.adapter import Adapter, Shape
from arrowgpu.frames.columns import vector_columns
from arrowgpu.frames.cudf.proxies import unwrap
from arrowgpu.frames.libraries import try_adapt
from arrowgpu.frames.tokens import of_cells, of_objects, tokens_in
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import densified
from arrowgpu.vectors.row_moves import address_of
from arrowgpu.vectors.sparse import Sparse
from arrowgpu.vectors.sparse_scipy import is_sparse_matrix
from arrowgpu.vectors.tokens import Tokens
from arrowgpu.vectors.value_types import REAL_TYPES, nearest_float

_USUAL_TYPES = (np.dtype(np.float32), np.dtype(np.float64), np.dtype(np.uint8))


class Queries(NamedTuple):
    rows: Any
    """Dense, sparse, or tokens."""
    is_batch: bool


def read_queries(query: Any, cell_shape: Shape | None) -> Queries:
    """`cell_shape` is that of the rows to be searched, or None if they have none."""
    with about("query"):
        queries = _read(unwrap(query), cell_shape)
    found = queries.rows.cell_shape
    if cell_shape is not None and found != cell_shape and min(len(found), len(cell_shape)) > 1:
        raise InvalidValueError(
            f"expected a query of {shape_text(cell_shape)} values, as each row has, and found "
            f"{shape_text(found)}; give it that shape, or flatten it to {prod(cell_shape)} values"
        )
    return queries


def read_sparse_queries(query: Any, dim: int) -> Queries:
    """For a search of sparse rows of width `dim`. A sparse query is never written out at that width."""
    with about("query"):
        rows, is_batch = _read_sparse(unwrap(query), dim)
        return Queries(Sparse.from_dense(rows) if isinstance(rows, Dense) else rows, is_batch)


def read_token_queries(query: Any) -> Queries:
    """For MaxSim: one matrix, or a batch of matrices of any lengths."""
    with about("query"):
        return _read_tokens(unwrap(query))


def _read_tokens(query: Any) -> Queries:
    if _is_usual_array(query) or (
        is_array(query) and try_adapt(query) is None and not isinstance(query, VectorArray | np.generic)
    ):
        values = query if _is_usual_array(query) else view_of(query)[0]
        if values.dtype == object and values.ndim:
            return _read_tokens(values.tolist())
        if values.ndim == 2 and values.size and values.dtype in REAL_TYPES and _is_laid_out(values):
            return Queries(Tokens(values, np.array([0, len(values)]), borrowed=True), is_batch=False)
        if values.ndim == 3 and values.size:
            return Queries(of_cells(as_dense(values)), is_batch=True)
        return Queries(of_objects(list(values) if values.ndim == 3 else [values]), is_batch=values.ndim == 3)
    if isinstance(query, VectorArray):
        return Queries(of_cells(query._vectors), is_batch=True)
    if isinstance(query, list | tuple):
        is_batch = _axes_of(query) not in (1, 2)
        return Queries(of_objects(list(query) if is_batch else [query]), is_batch)
    if (frame := try_adapt(query)) is None:
        return Queries(of_objects([query]), is_batch=False)
    at = _query_column(frame)
    if frame.is_series and not frame.is_typed(at) and len(frame):
        # Polars gives a row as a Series of its tokens.
        with suppress(ArrowGpuError):
            if len((first := frame.vectors(at, first=1)).cell_shape) == 1 and not first.has_nulls:
                return Queries(of_objects([densified(frame.vectors(at)).values]), is_batch=False)
    return Queries(tokens_in(frame, at), is_batch=True)


def _axes_of(value: Any) -> int | None:
    """Of nested lists and arrays. None if there is no number in them to tell."""
    if isinstance(value, pa.ExtensionScalar):
        return len(getattr(value.type, "shape", (1,)))
    value = value.as_py() if isinstance(value, pa.Scalar) else value
    if is_array(value) and getattr(value, "dtype", None) != np.dtype(object) and try_adapt(value) is None:
        return int(view_of(value)[0].ndim)
    if isinstance(value, str | bytes | Mapping) or not hasattr(value, "__len__"):
        return None if is_null(value) else 0
    inner = (_axes_of(item) for item in value if not is_null(item))
    return next((axes + 1 for axes in inner if axes is not None), None)


def _read_sparse(query: Any, dim: int) -> Queries:
    if is_sparse_matrix(query):
        rows = as_sparse(query)
        return Queries(rows, is_batch=len(rows) != 1)
    if isinstance(query, VectorArray):
        return Queries(query._vectors, is_batch=True)
    if _is_missing(query) or _is_one_sparse_row(query):
        return Queries(_sparse_rows([query], dim), is_batch=False)
    if isinstance(query, list | tuple):
        first = next((item for item in query if not _is_missing(item)), None)
        if not _is_one_row_of_floats(query, dim) if first is None else _is_one_sparse_row(first):
            return Queries(_sparse_rows(query, dim), is_batch=True)
    elif (frame := try_adapt(query)) is not None and (not frame.is_series or frame.numbers(0) is None):
        return Queries(frame.vectors(_query_column(frame), fallback_shape=(dim,)), is_batch=True)
    return _read(query, (dim,))


def _is_one_row_of_floats(query: list[Any] | tuple[Any, ...], dim: int) -> bool:
    return len(query) == dim and all(isinstance(item, float | np.floating) for item in query)


def _is_missing(row: Any) -> bool:
    return is_null(row) or (isinstance(row, pa.Scalar) and not row.is_valid)


def _is_one_sparse_row(row: Any) -> bool:
    return is_sparse_row(row) or _entries_of(row) is not None


def _entries_of(row: Any) -> pa.Array | None:
    """The (index, value) structs of a row as pyarrow and Polars give it. None for anything else."""
    if isinstance(row, pa.ExtensionScalar):
        row = row.value
    if isinstance(row, pa.ListScalar):
        entries = row.values
    elif type(row).__module__.startswith("polars") and str(getattr(row, "dtype", "")).startswith("Struct"):
        entries = row.to_arrow()
    else:
        return None
    is_struct = entries is not None and pa.types.is_struct(entries.type)
    return entries if is_struct and [field.name for field in entries.type] == ["index", "value"] else None


def _sparse_rows(rows: Any, dim: int) -> Sparse:
    if not len(rows):
        return Sparse.nulls(0, dim, np.dtype(np.float64))
    return as_sparse([_plain_sparse_row(row) for row in rows], dim=dim, dtype="float64")


def _plain_sparse_row(row: Any) -> Any:
    if _is_missing(row):
        return None
    if isinstance(row, pa.ExtensionScalar) and _entries_of(row) is not None:
        # Its type states the width, and how the values are stored.
        return as_sparse(_array_of(row)).to_scipy()
    if (entries := _entries_of(row)) is not None:
        return {"indices": entries.field("index").to_pylist(), "values": entries.field("value").to_pylist()}
    return row.as_py() if isinstance(row, pa.Scalar) else row


def _read(query: Any, cell_shape: Shape | None) -> Queries:
    if _is_usual_array(query):
        return _from_array(query, cell_shape)
    if isinstance(query, list | tuple):
        return _from_list(query, cell_shape)
    if isinstance(query, TensorRow):
        return Queries(as_dense(np.asarray(query)[None]), is_batch=False)
    if isinstance(query, VectorArray):
        return Queries(densified(query._vectors), is_batch=True)
    if _is_missing(query):
        return Queries(Dense.nulls(1, cell_shape or (1,), np.dtype(np.float64)), is_batch=False)
    if isinstance(query, pa.Scalar):
        return Queries(densified(arrow_columns.read(_array_of(query), None, None)), is_batch=False)
    if (frame := try_adapt(query)) is not None:
        return _from_frame(frame, cell_shape)
    if is_sparse_matrix(query):
        rows = as_sparse(query).to_dense()
        return Queries(rows, is_batch=len(rows) != 1)
    if is_sparse_row(query):
        return Queries(_from_sparse_rows([query], cell_shape), is_batch=False)
    if isinstance(query, np.ma.MaskedArray) and query.size:
        return _from_masked(query, cell_shape)
    if is_array(query) and not isinstance(query, np.generic):
        return _from_array(view_of(query)[0], cell_shape)
    if isinstance(query, range):
        return _from_list(list(query), cell_shape)
    way_out = (
        "embed it with the model that made the rows" if isinstance(query, str) else "give a list or an array"
    )
    raise InvalidTypeError(f"expected a vector, or several, and found {query!r:.60}; {way_out}")


def _from_array(values: Array, cell_shape: Shape | None) -> Queries:
    if values.ndim == 0:
        raise InvalidTypeError(f"expected a vector, or several, and found {values}; give a list or an array")
    if values.dtype == object:
        return _from_list(values.tolist(), cell_shape)
    if values.dtype.kind in "UST":
        raise InvalidTypeError("expected numbers and found text; embed it with the model that made the rows")
    if values.shape == (0,):
        return _from_list([], cell_shape)
    is_batch = values.ndim > 1 and values.shape != cell_shape
    values = values if is_batch else values[None]
    if _is_usual_array(values) and values.size and _is_laid_out(values):
        return Queries(Dense(values, borrowed=True), is_batch)
    return Queries(as_dense(values), is_batch)


def _is_usual_array(query: Any) -> bool:
    """The usual query, which needs none of the general readers' checks."""
    kind = type(query)
    return (
        kind is np.ndarray or kind is getattr(sys.modules.get("cupy"), "ndarray", None)
    ) and query.dtype in _USUAL_TYPES


def _is_laid_out(values: Array) -> bool:
    return values.flags.c_contiguous and not address_of(values) % values.itemsize


def _from_list(items: list[Any] | tuple[Any, ...], cell_shape: Shape | None) -> Queries:
    kinds = set(map(type, items))
    if kinds and all(issubclass(kind, Number) for kind in kinds):
        is_complex = any(issubclass(kind, complex | np.complexfloating) for kind in kinds)
        try:
            values = np.array(items, np.complex128 if is_complex else np.float64)
        except OverflowError:
            raise InvalidValueError("a value is beyond the range of float64; scale the query") from None
        return _from_array(values, cell_shape)
    first = next((item for item in items if not is_null(item)), None)
    if isinstance(first, str):
        raise InvalidTypeError("expected numbers and found text; embed it with the model that made the rows")
    if isinstance(first, Number) or getattr(first, "ndim", None) == 0:
        return _from_array(_as_numbers(items), cell_shape)
    if isinstance(first, Mapping) or (is_sparse_row(first) and not isinstance(first, list | tuple)):
        return Queries(_from_sparse_rows(items, cell_shape), is_batch=True)
    rows = as_dense([_plain_row(item) for item in items], fallback_shape=cell_shape or (1,))
    return _one_cell_or_batch(rows, cell_shape)


def _as_numbers(items: list[Any] | tuple[Any, ...]) -> np.ndarray:
    values = np.empty(len(items))
    for at, item in enumerate(items):
        if not isinstance(item, Number) and getattr(item, "ndim", None) != 0:
            raise InvalidValueError(
                f"expected a number at position {at} and found {item!r:.60}; fill it in, "
                "or pass None as the whole query"
            )
        values[at] = nearest_float(item)
    return values


def _plain_row(row: Any) -> Any:
    """A row of a column of any library, as `as_dense` takes it."""
    if isinstance(row, pa.Scalar):
        return densified(arrow_columns.read(_array_of(row), None, None)).values[0] if row.is_valid else None
    return row.to_numpy() if hasattr(row, "to_numpy") else row


def _from_frame(frame: Adapter, cell_shape: Shape | None) -> Queries:
    if not frame.is_series:
        rows = densified(frame.vectors(_query_column(frame), fallback_shape=cell_shape or (1,)))
        return Queries(rows, is_batch=True)
    # Polars gives a row as a Series: of numbers, or of lists if the cell has several axes.
    numbers = frame.numbers(0)
    if numbers is not None:
        return _read(numbers, cell_shape)
    rows = densified(frame.vectors(0, fallback_shape=cell_shape or (1,)))
    return Queries(rows, is_batch=True) if frame.is_typed(0) else _one_cell_or_batch(rows, cell_shape)


def _query_column(frame: Adapter) -> int:
    found = [0] if frame.is_series else vector_columns(frame)
    if len(found) != 1:
        raise InvalidValueError(
            f"a frame of queries must have one vector column and this has {len(found)}; pass the "
            "column itself, or ag.tensor(frame) if each column is a dimension"
        )
    return found[0]


def _from_masked(query: np.ma.MaskedArray, cell_shape: Shape | None) -> Queries:
    is_batch = query.ndim > 1 and query.shape != cell_shape
    return Queries(as_dense(query if is_batch else query[None]), is_batch)


def _from_sparse_rows(rows: Any, cell_shape: Shape | None) -> Dense:
    return as_sparse(rows, dim=None if cell_shape is None else prod(cell_shape), dtype="float64").to_dense()


def _one_cell_or_batch(rows: Dense, cell_shape: Shape | None) -> Queries:
    if (len(rows), *rows.cell_shape) == cell_shape and not rows.has_nulls:
        return Queries(Dense(rows.values[None], borrowed=True), is_batch=False)
    return Queries(rows, is_batch=True)


def _array_of(row: pa.Scalar) -> pa.Array:
    if isinstance(row, pa.ExtensionScalar):
        return pa.ExtensionArray.from_storage(row.type, pa.repeat(row.value, 1))
    return pa.repeat(row, 1)
