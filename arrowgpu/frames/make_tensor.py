"""`ag.tensor`: a tensor column from whatever holds the rows."""

from typing import Any

import numpy as np
import pandas as pd

from arrowgpu.errors import InvalidTypeError, InvalidValueError
from arrowgpu.extensions.readers.dense import as_dense
from arrowgpu.extensions.tensor_array import TensorArray
from arrowgpu.extensions.tensor_type import value_type_from
from arrowgpu.frames.adapter import Adapter
from arrowgpu.frames.features import features_in, side_by_side
from arrowgpu.frames.libraries import adapt, is_deferred, try_adapt
from arrowgpu.vectors.arrays import wait_for
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.value_types import type_holding


def tensor(data: Any, shape: Any = None, dtype: Any = None, copy: bool = True) -> TensorArray:
    """A pandas column with a vector, or a cell of any fixed shape, in each row.

    Parameters
    ----------
    data
        An array of shape (rows, ...) from NumPy, CuPy, torch, JAX or any DLPack producer; a sequence or
        Series of rows (arrays, lists, text or base64, with None for a null row); an Arrow array; or a frame,
        whose numbers and vectors are joined side by side. A row with a null vector is then null. Data on a
        GPU stays there.
    shape : int or tuple of int, optional
        The shape to give each row. It is needed only to reshape, or where all rows are null.
    dtype : optional
        The value type. By default that of the data, and float32 for Python floats and text.
        Floats may round; a value that would overflow or lose its fraction is an error.
    copy : bool
        With False, the column shares the data's memory if the layout and type allow. It then sees changes
        made to the data, and searches read it afresh each time.

    Examples
    --------
    >>> import arrowgpu as ag, pandas as pd
    >>> pd.Series(ag.tensor([[1.0, 2.5], None, [3.0, 4.0]]))
    0    [1, 2.5]
    1        <NA>
    2      [3, 4]
    dtype: tensor[float32, 2]
    >>> ag.tensor(pd.DataFrame({"price": [7, 8], "v": ag.tensor([[1, 2], [3, 4]])}))[0]
    [7, 1, 2]
    """
    # A Dask series gives its rows one by one. Other deferred data gets `adapt`'s way out.
    frame = adapt(data) if is_deferred(data) and getattr(data, "ndim", 2) == 2 else try_adapt(data)
    if frame is not None and not frame.is_series and frame.vector_columns():
        rows = as_dense(_joined(frame, dtype), shape)
        if rows.device != "cpu":
            wait_for(rows.values)
        return TensorArray(rows)
    rows = as_dense(data, shape, dtype, narrow_floats=True)
    column = data.array if isinstance(data, pd.Series | pd.Index) else data
    shared = not rows.keeps_copies or rows is getattr(column, "_vectors", column)
    if copy and shared:
        rows = rows.copy()
    if rows.device != "cpu" and (copy or not shared):
        # The producer may overwrite or free its array, on a stream of its own, as soon as we return.
        wait_for(rows.values)
    return TensorArray(rows)


def _joined(frame: Adapter, dtype: Any) -> Dense:
    """On the first GPU that holds one of the columns, else on the host."""
    places = range(len(frame.names()))
    columns, subjects = features_in(frame, places), list(map(frame.describe, places))
    valid = np.ones(len(frame), bool)
    for rows in columns:
        if rows.cell_shape and rows.valid is not None:
            valid &= rows.valid
    for at, (rows, subject) in enumerate(zip(columns, subjects, strict=True)):
        if isinstance(rows, Dense) and not rows.cell_shape:
            columns[at] = _dimension(rows, subject, valid, dtype)
    dtype = type_holding(rows.dtype for rows in columns) if dtype is None else dtype
    device = next((rows.device for rows in columns if rows.device != "cpu"), "cpu")
    return Dense(
        side_by_side(columns, subjects, value_type_from(dtype), device), None if valid.all() else valid
    )


def _dimension(numbers: Dense, subject: str, valid: np.ndarray, dtype: Any) -> Dense:
    """A column of numbers, in which only the rows that are `valid` count."""
    if numbers.valid is not None and (faulty := valid & ~numbers.valid).any():
        raise InvalidValueError(
            f"{subject}: row {faulty.argmax()} is null, which one value of a vector cannot be; "
            "fill the nulls in, or use ag.Flatten, which gives NaN"
        )
    if numbers.dtype != bool:
        return Dense(numbers.values, valid, borrowed=True)
    if dtype is None:
        raise InvalidTypeError(f"{subject}: found booleans; give ag.tensor a dtype= to count them as 0 and 1")
    return Dense(numbers.values.view(np.uint8), valid, borrowed=True)
