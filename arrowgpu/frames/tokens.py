"""A column of any library as rows of tokens: cells with two axes, or lists of any number of vectors."""

from collections.abc import Mapping, Set
from importlib import import_module
from numbers import Number
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgpu.backends import placement
from arrowgpu.errors import ArrowGpuError, InvalidTypeError, InvalidValueError, about
from arrowgpu.extensions import row_errors
from arrowgpu.extensions.arrow.lists import is_list, lengths_of, null_mask, storage_of, storage_type_of
from arrowgpu.extensions.readers.dense import as_dense
from arrowgpu.extensions.readers.dense_objects import is_null
from arrowgpu.extensions.tensor_type import shape_text
from arrowgpu.frames.adapter import Adapter, as_array
from arrowgpu.frames.columns import vectors_in
from arrowgpu.frames.cudf.real_pandas import pd
from arrowgpu.frames.scalars import scalars_of
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors
from arrowgpu.vectors.tokens import Tokens
from arrowgpu.vectors.value_types import BFLOAT16, VALUE_TYPES, type_holding


def tokens_in(frame: Adapter, at: int) -> Tokens:
    """In place where the layout allows."""
    if not frame.is_typed(at):
        if frame.library == "cudf":
            if (found := import_module("arrowgpu.frames.cudf.tokens").read(frame, at)) is not None:
                return _of_flattened(*found)
        elif isinstance(values := scalars_of(frame, at), pd.arrays.ArrowExtensionArray):
            column = values.__arrow_array__()
            if is_list(column.type) and is_list(storage_type_of(column.type.value_type)):
                return _of_lists(column)
        elif values.dtype == object:
            return of_objects(list(values))
    return of_cells(vectors_in(frame, at))


def of_cells(rows: Vectors) -> Tokens:
    if not isinstance(rows, Dense):
        raise InvalidTypeError(
            "maxsim needs a matrix of token vectors in each row, and these are sparse vectors; use 'dot'"
        )
    if len(rows.cell_shape) != 2:
        if len(rows) and (rows.valid is None or rows.valid.any()):
            raise _not_a_matrix(rows.cell_shape)
        return Tokens.nulls(len(rows), 0, rows.dtype)
    tokens = Tokens.of_cells(rows)
    device = placement.work_device("cpu") if rows.device == "cpu" else rows.device
    if device != rows.device and (near := placement.already_on(rows, device)) is not None:
        # The copy that `to_gpu` keeps serves as well.
        tokens.derived(("on", device), device, lambda: Tokens.of_cells(near))
    return tokens


def of_objects(cells: list[Any]) -> Tokens:
    """From a matrix, a list of vectors or a null for each row."""
    lengths, matrices = np.zeros(len(cells), np.int64), []
    for position, cell in enumerate(cells):
        if type(cell) is not np.ndarray or cell.ndim != 2 or cell.dtype not in VALUE_TYPES:
            with about(f"row {position}"):
                cell = _matrix_of(cell)
        if cell is not None and len(cell):
            lengths[position] = len(cell)
            matrices.append(cell)
    if not matrices:
        return Tokens.nulls(len(cells), 0, np.dtype(np.float32))
    widths = [matrix.shape[1] for matrix in matrices]
    if len(set(widths)) > 1:
        raise _uneven(np.flatnonzero(lengths), np.array(widths))
    if not widths[0]:
        raise row_errors.empty_cells()
    types = set(map(attrgetter("dtype"), matrices))
    if len(types) == 1 and set(map(type, matrices)) == {np.ndarray}:
        return Tokens.of_lengths(np.ascontiguousarray(np.concatenate(matrices)), lengths)
    parts, dtype = list(map(Dense, matrices)), type_holding(types)
    device = max(part.device for part in parts)
    return Tokens.of_lengths(
        Dense.concat([placement.move(part, device).astype(dtype) for part in parts]).values, lengths
    )


def _matrix_of(cell: Any) -> Any:
    """None for a row with no token."""
    if isinstance(cell, pa.ExtensionScalar):
        return (
            as_dense(pa.ExtensionArray.from_storage(cell.type, pa.repeat(cell.value, 1))).values[0]
            if cell.is_valid
            else None
        )
    cell = getattr(cell, "values", None) if isinstance(cell, pa.Scalar) else cell
    if is_null(cell) or (hasattr(cell, "__len__") and getattr(cell, "ndim", None) != 0 and not len(cell)):
        return None
    if (
        not hasattr(cell, "__len__")
        or isinstance(cell, str | bytes | Mapping | Set)
        or getattr(cell, "ndim", 1) == 0
    ):
        raise InvalidTypeError(f"expected a matrix of token vectors and found {cell!r:.40}; embed it first")
    if isinstance(first := cell[0], Number) or getattr(first, "ndim", None) == 0:
        raise _not_a_matrix((len(cell),))
    with about("its tokens, read as rows"):
        tokens = as_dense(cell)
    if len(tokens.cell_shape) != 1:
        raise _not_a_matrix((len(tokens), *tokens.cell_shape))
    if tokens.has_nulls:
        raise InvalidValueError("a token is null, where a vector is expected; leave it out")
    return tokens.values


def _of_lists(column: pa.ChunkedArray) -> Tokens:
    lengths, flat = lengths_of(column), pc.list_flatten(column)
    ends = np.cumsum(lengths)
    if not len(flat):
        return Tokens.nulls(len(column), 0, np.dtype(np.float32))
    if flat.null_count:
        raise row_errors.null_inside(int(np.searchsorted(ends, null_mask(flat).argmax(), "right")))
    try:
        tokens = as_dense(flat)
    except ArrowGpuError:
        # Its message would number the tokens, and not the rows.
        lists = pa.chunked_array(map(storage_of, flat.chunks))
        owners, widths = np.repeat(np.arange(len(column)), lengths), lengths_of(lists)
        if (widths != widths[0]).any():
            raise _uneven(owners, widths) from None
        if (values := pc.list_flatten(lists)).null_count:
            raise row_errors.null_inside(owners[null_mask(values).argmax() // widths[0]]) from None
        raise
    return _of_flattened(tokens, lengths)


def _of_flattened(tokens: Dense, lengths: np.ndarray, valid: np.ndarray | None = None) -> Tokens:
    if len(tokens.cell_shape) != 1:
        raise _not_a_matrix((int(lengths.max()), *tokens.cell_shape))
    if tokens.valid is not None and tokens.has_nulls:
        raise row_errors.null_inside(int(np.searchsorted(np.cumsum(lengths), tokens.valid.argmin(), "right")))
    rows = Tokens.of_lengths(tokens.values, lengths)
    return rows if valid is None else Tokens(rows.matrix, rows.offsets, valid & (lengths > 0))


def as_lists(rows: Tokens) -> pa.Array:
    """A plain column that shares nothing with `rows`, and reads back as the same values."""
    matrix = placement.move_array(rows.matrix, "cpu")
    flat = pa.array(matrix.astype(np.float32 if matrix.dtype == BFLOAT16 else matrix.dtype).ravel())
    tokens = pa.FixedSizeListArray.from_arrays(flat, max(rows.width, 1))
    is_null = None if rows.valid is None else pa.array(~rows.valid)
    return pa.LargeListArray.from_arrays(rows.offsets, tokens, mask=is_null)


def type_name(rows: Vectors | Tokens) -> str:
    """For messages."""
    if isinstance(rows, Tokens):
        return f"{rows.dtype.name} tokens of width {rows.width}"
    return str(as_array(rows).dtype.name)


def _uneven(rows: np.ndarray, widths: np.ndarray) -> InvalidValueError:
    usual = np.bincount(widths).argmax()
    odd = (widths != usual).argmax()
    return InvalidValueError(
        f"expected tokens of {usual} values, as most have, and row {rows[odd]} has one of {widths[odd]}; "
        "embed all rows with the same model"
    )


def _not_a_matrix(shape: tuple[int, ...]) -> InvalidValueError:
    return InvalidValueError(
        f"maxsim needs a matrix of tokens by values, with two axes, and found {shape_text(shape)} values; "
        "name the column of tokens with on=, give each row or query that shape, or use 'dot' for one vector"
    )
