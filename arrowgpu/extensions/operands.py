"""Whatever a user gives as an operand, positions or `out`, in the forms that operations take."""

from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from arrowgpu.errors import InvalidTypeError, InvalidValueError
from arrowgpu.extensions.interchange.foreign_arrays import is_array, view_of
from arrowgpu.extensions.readers.dense import as_dense
from arrowgpu.extensions.readers.sparse import as_sparse
from arrowgpu.extensions.sparse_row import SparseRow
from arrowgpu.extensions.tensor_row import TensorRow
from arrowgpu.ops.operands import Cell, Operand
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.row_moves import address_of, copy_rows
from arrowgpu.vectors.sparse import Sparse
from arrowgpu.vectors.sparse_scipy import is_sparse_matrix
from arrowgpu.vectors.value_types import VALUE_TYPES

_TYPES = frozenset([*VALUE_TYPES, np.dtype(bool)])
# The narrowest type, so that a null changes no result's.
_NULL = Cell(Dense(np.zeros(1, bool), np.zeros(1, bool), borrowed=True))


def column_of(value: Any) -> Dense | Sparse | None:
    """The rows of a typed column. None for anything else."""
    rows = getattr(value, "_vectors", None) if isinstance(value, pd.api.extensions.ExtensionArray) else None
    return rows if isinstance(rows, Dense | Sparse) else None


def as_operand(value: Any, count: int, rank: int) -> Operand | None:
    """`value` beside `count` rows whose cells have `rank` axes. None if it holds no numbers.

    An array lines up as in NumPy against the stacked rows: with an axis more than a cell it has one for rows.
    """
    if type(value) in (int, float, complex):
        return value
    if isinstance(value, bool | np.generic):
        scalar = np.bool_(value) if isinstance(value, bool) else value
        return scalar if scalar.dtype in _TYPES else None
    if value is pd.NA:
        return _NULL
    if (rows := column_of(value)) is not None:
        return Cell(rows) if len(rows) == 1 != count else rows
    if isinstance(value, SparseRow) or is_sparse_matrix(value) or _is_column_of_objects(value):
        rows = _read_rows(value)
        return Cell(rows) if len(rows) == 1 else rows
    values = as_numbers(value)
    if values is None:
        return None
    if values.ndim <= rank:
        return Cell(Dense(values[None], borrowed=True))
    if values.ndim > rank + 1 or len(values) not in (1, count):
        raise InvalidValueError(
            f"an array of shape {values.shape} does not broadcast against {count:,} rows whose cells have "
            f"{rank} axis(es); give one cell, or an array whose first axis has length {count:,}"
        )
    rows = Dense(values, borrowed=True)
    return rows if len(values) == count else Cell(rows)


def _is_column_of_objects(value: Any) -> bool:
    if not isinstance(value, np.ndarray) or value.dtype != object or value.ndim != 1:
        return False
    return any(isinstance(row, TensorRow | SparseRow | np.ndarray | list) for row in value)


def _read_rows(value: Any) -> Dense | Sparse:
    is_dense = isinstance(value, np.ndarray) and not any(isinstance(row, SparseRow) for row in value)
    return as_dense(value) if is_dense else as_sparse(value)


def as_numbers(value: Any) -> Array | None:
    """A contiguous NumPy or CuPy array of a value type or of booleans. None if `value` is no such thing."""
    if isinstance(value, list | tuple | range | Number | TensorRow):
        try:
            values = np.asarray(value)
        except (TypeError, ValueError):
            return None
    elif np.ma.is_masked(value):
        raise InvalidValueError(
            "the array has masked values; fill them in, or make it a column with null rows"
        )
    elif isinstance(value, pd.DataFrame) or not is_array(value):
        return None
    else:
        values = view_of(value)[0]
    if values.dtype not in _TYPES and values.dtype.newbyteorder() not in _TYPES:
        return None
    in_place = (
        values.flags.c_contiguous and values.dtype.isnative and not address_of(values) % values.itemsize
    )
    return values if in_place else copy_rows(values)


def as_out(out: Any) -> Array | None:
    """The caller's array over its own memory."""
    if out is None:
        return None
    protocols = ("__dlpack__", "__cuda_array_interface__")
    if not any(hasattr(type(out), protocol) for protocol in protocols) or column_of(out) is not None:
        raise InvalidTypeError(
            f"expected a NumPy, CuPy or torch array as out= and found {type(out).__name__}"
        )
    values, read_only = view_of(out)
    if read_only:
        raise InvalidValueError("out= is read-only; give an array that can be written")
    return values
