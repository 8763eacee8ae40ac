"""Frames with one column a dimension, as dense rows. Given a `dtype`, booleans count as 0 and 1."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from arrowgpu.errors import InvalidTypeError
from arrowgpu.extensions import row_errors
from arrowgpu.extensions.arrow.lists import is_number, null_mask
from arrowgpu.extensions.tensor_type import value_type_from
from arrowgpu.vectors.arrays import namespace, to_host
from arrowgpu.vectors.casting import cast_rows
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.row_moves import copy_rows, new_rows
from arrowgpu.vectors.value_types import type_holding

_BLOCK_VALUES = 1 << 20


def from_pandas_frame(frame: pd.DataFrame, dtype: np.dtype | None) -> Dense:
    """A row that is missing in every column is null. A NaN among numbers stays a NaN."""
    columns, nulls = [], []
    for name, series in frame.items():
        if isinstance(series.dtype, pd.SparseDtype):
            series = series.sparse.to_dense()
        stored = getattr(series.dtype, "numpy_dtype", series.dtype)
        if dtype is not None and stored.kind == "b":
            series, stored = series.astype("UInt8"), np.dtype(np.uint8)
        _require_numbers(name, series.dtype, stored.kind in "iufc" or stored.name == "bfloat16")
        plain = isinstance(series.dtype, np.dtype)
        columns.append(series.to_numpy() if plain else series.to_numpy(stored, na_value=0))
        nulls.append(None if plain else series.isna().to_numpy())
    return _interleave(columns, nulls, ~frame.isna().to_numpy().all(axis=1), dtype)


def from_arrow_table(table: pa.Table | pa.RecordBatch, dtype: np.dtype | None) -> Dense:
    columns, nulls = [], []
    valid = np.zeros(table.num_rows, bool)
    for field, column in zip(table.schema, table.columns, strict=True):
        if dtype is not None and pa.types.is_boolean(field.type):
            field, column = field.with_type(pa.uint8()), column.cast(pa.uint8())
        _require_numbers(field.name, field.type, is_number(field.type))
        nulls.append(null_mask(column))
        valid |= ~nulls[-1]
        values = np.zeros(len(column), value_type_from(field.type))
        values[~nulls[-1]] = column.drop_null().to_numpy(zero_copy_only=False)
        columns.append(values)
    return _interleave(columns, list(nulls), valid, dtype)


def from_cudf_frame(frame: Any, dtype: np.dtype | None) -> Dense:
    """The values stay on the GPU; only the count of nulls in each row comes to the host."""
    booleans = [name for name, stored in frame.dtypes.items() if getattr(stored, "kind", "O") == "b"]
    if dtype is not None and booleans:
        frame = frame.astype(dict.fromkeys(booleans, "uint8"))
    for name, stored in frame.dtypes.items():
        _require_numbers(name, stored, getattr(stored, "kind", "O") in "iuf")
    if not frame.shape[1]:
        raise row_errors.empty_cells()
    missing = to_host(frame.isna().to_cupy().sum(axis=1))
    valid = missing < frame.shape[1]
    _refuse_partly_null(valid & (missing > 0))
    filled = frame.fillna(0) if missing.any() else frame
    if dtype is not None and _casts_each_column(frame.dtypes, dtype):
        columns = [cast_rows(series.to_cupy()[:, None], dtype, valid) for _, series in filled.items()]
        values = namespace(columns[0]).concatenate(columns, axis=1)
    else:
        values = filled.to_cupy()
    return Dense(copy_rows(values), None if valid.all() else valid)


def _casts_each_column(types: Iterable[Any], wanted: np.dtype) -> bool:
    """The type that holds them all may be float64, which would round large integers."""
    return wanted.kind in "iu" and len(set(types)) > 1


def _interleave(
    columns: list[np.ndarray], nulls: list[np.ndarray | None], valid: np.ndarray, wanted: np.dtype | None
) -> Dense:
    if not columns:
        raise row_errors.empty_cells()
    masks = [mask for mask in nulls if mask is not None]
    if masks:
        _refuse_partly_null(valid & np.any(masks, axis=0))
    if wanted is not None and _casts_each_column((column.dtype for column in columns), wanted):
        columns = [cast_rows(column[:, None], wanted, valid)[:, 0] for column in columns]
    dtype = value_type_from(type_holding(column.dtype for column in columns))
    values = new_rows(columns[0], (len(valid), len(columns)), dtype)
    # Transposing a block at a time keeps the scattered writes in cache.
    step = max(1, _BLOCK_VALUES // len(columns))
    for start in range(0, len(values), step):
        values[start : start + step] = np.array([column[start : start + step] for column in columns], dtype).T
    return Dense(values, None if valid.all() else valid)


def _refuse_partly_null(faulty: np.ndarray) -> None:
    if faulty.any():
        raise row_errors.null_inside(int(faulty.argmax()))


def _require_numbers(name: Any, found: Any, numeric: bool) -> None:
    if not numeric:
        is_boolean = str(found).startswith("bool")
        advice = "give ag.tensor a dtype= to count booleans as 0 and 1, " if is_boolean else ""
        raise InvalidTypeError(
            f"each column of a frame is one dimension and must hold numbers, but {name!r} holds {found}; "
            f"{advice}select the numeric columns, or pass the one column that holds whole vectors"
        )
