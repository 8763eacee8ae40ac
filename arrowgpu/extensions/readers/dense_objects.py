"""Stacking a Python sequence of rows: arrays, lists, row scalars, text and nulls."""

from collections.abc import Mapping
from contextlib import suppress
from numbers import Number
from operator import attrgetter
from types import NoneType
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from arrowgpu.backends import placement
from arrowgpu.errors import InvalidTypeError, InvalidValueError, about
from arrowgpu.extensions import row_errors
from arrowgpu.extensions.interchange.foreign_arrays import is_array, view_of
from arrowgpu.extensions.tensor_type import shape_text
from arrowgpu.vectors.arrays import Array, device_of
from arrowgpu.vectors.casting import cast_rows
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.row_moves import copy_into, new_rows, put_rows, zero_rows
from arrowgpu.vectors.value_types import FLOAT64_COUNTS_TO, VALUE_TYPES, as_value_type, type_holding

_NARROWED = {np.dtype("float64"): np.dtype("float32"), np.dtype("complex128"): np.dtype("complex64")}
_BLOCK_ROWS = 512


def is_null(value: Any) -> bool:
    """Whether `value`, standing where a row should, marks a missing one."""
    if isinstance(value, float | np.floating):
        return bool(value != value)
    return value is None or value is pd.NA or value is pd.NaT


def stack_rows(
    rows: list[Any], dtype: np.dtype | None, narrow_floats: bool, fallback_shape: tuple[int, ...] | None
) -> Dense:
    """New rows of `dtype`, or else of the type that holds them all.

    Under `narrow_floats`, Python's floats ask only for float32; arrays always ask for their own type.
    """
    alike = _stack_alike(rows)
    if alike is not None:
        return alike if dtype is None else alike.astype(dtype)
    cells, present, untyped = _as_arrays(rows, dtype)
    if not cells:
        if fallback_shape is None:
            raise row_errors.unknown_shape()
        return Dense.nulls(len(rows), fallback_shape, dtype or np.dtype("float32"))
    if len(set(map(attrgetter("shape"), cells))) > 1:
        raise row_errors.ragged(present, [shape_text(cell.shape) for cell in cells])
    if not cells[0].size:
        raise row_errors.empty_cells()

    if dtype is not None:
        cells = [cell.view(np.uint8) if cell.dtype.kind == "b" else cell for cell in cells]
    groups = _by_type(cells, present)
    if dtype is None:
        typed = {cell.dtype for at, cell in enumerate(cells) if at not in untyped} if untyped else set(groups)
        dtype = _common_type(typed, {cells[at].dtype for at in untyped}, narrow_floats)
    device = "cpu"
    if set(map(type, cells)) != {np.ndarray}:
        device = next(place for place in map(device_of, cells) if place != "cpu")

    values = None
    for members, numbers in groups.values():
        block = _stack(members, device)
        if block.dtype != dtype:
            block = cast_rows(block, dtype, numbers=numbers)
        if len(block) == len(rows):
            return Dense(block)
        values = zero_rows(block, (len(rows), *block.shape[1:]), dtype) if values is None else values
        put_rows(values, numbers, block)
    valid = np.zeros(len(rows), bool)
    valid[present] = True
    return Dense(values, None if valid.all() else valid)


def _stack_alike(rows: list[Any]) -> Dense | None:
    """NumPy rows of one shape and type, and Nones, with no Python loop over them. None for anything else."""
    first = next((row for row in rows if row is not None), None)
    if type(first) is not np.ndarray or not first.ndim or not first.size or first.dtype not in VALUE_TYPES:
        return None
    values = new_rows(first, (len(rows), *first.shape), first.dtype)
    valid = np.ones(len(rows), bool)
    # A block's objects stay in the processor's cache from one pass over them to the next.
    for start in range(0, len(rows), _BLOCK_ROWS):
        part = slice(start, start + _BLOCK_ROWS)
        block = rows[part]
        kinds = set(map(type, block))
        if not kinds <= {np.ndarray, NoneType}:
            return None
        if NoneType in kinds:
            valid[part] = [row is not None for row in block]
            block = [first if row is None else row for row in block]
        try:
            if set(map(len, block)) != {len(first)}:
                return None
            # This checks the other axes and the value type.
            np.concatenate(block, out=values[part].reshape(-1, *first.shape[1:]), casting="no")
        except (TypeError, ValueError):
            return None
    return Dense(values, None if valid.all() else valid)


def _as_arrays(rows: list[Any], dtype: np.dtype | None) -> tuple[list[Array], np.ndarray, set[int]]:
    """The rows that are not null as arrays, their positions, and which of the arrays were Python numbers."""
    cells: list[Array] = []
    present, untyped = [], set()
    for position, row in enumerate(rows):
        if type(row) is np.ndarray and row.ndim and row.dtype.kind != "O":
            cell = row
        elif is_null(row) or (isinstance(row, pa.Scalar) and not row.is_valid):
            continue
        else:
            cell = _as_array(row, position, dtype)
            if cell.size and type(_first_value(row)) in (int, float, complex):
                untyped.add(len(cells))
        cells.append(cell)
        present.append(position)
    return cells, np.array(present, np.int64), untyped


def _as_array(row: Any, position: int, dtype: np.dtype | None) -> Array:
    if isinstance(row, list | tuple | range):
        return _from_nested(row, position, dtype)
    if isinstance(row, np.ndarray) and row.ndim and row.dtype.kind == "O":
        # pyarrow gives nested lists to pandas as arrays of arrays.
        return _from_nested(_unboxed(row), position, dtype)
    if isinstance(row, pa.Array | pa.ListScalar):
        values = row if isinstance(row, pa.Array) else row.values
        if values.null_count:
            raise row_errors.null_inside(position)
        return _as_array(values.to_numpy(zero_copy_only=False), position, dtype)
    if np.ma.isMaskedArray(row) and np.ma.is_masked(row):
        raise row_errors.null_inside(position)
    if is_array(row) and (cell := view_of(row)[0]).ndim:
        return cell
    if isinstance(row, Mapping):
        way_out = "read sparse vectors with ag.sparse"
    elif isinstance(row, Number | np.generic):
        way_out = "give a whole vector, or None, for each row (a column of one row is [vector])"
    else:
        way_out = "give each row as an array or a list of numbers, or all of them as text"
    raise InvalidTypeError(
        f"row {position} is {row!r:.40} ({type(row).__name__}), expected a vector; {way_out}"
    )


def _from_nested(row: Any, position: int, dtype: np.dtype | None) -> np.ndarray:
    try:
        cell = np.asarray(row)
    except ValueError:
        cell = None
    if (cell is None or cell.dtype.kind == "O") and _holds_null(row):
        raise row_errors.null_inside(position)
    if cell is None:
        raise InvalidValueError(f"row {position} is ragged: its own lists differ in length; pad or drop it")
    return unrounded(cell, row, dtype) if cell.dtype == np.float64 and cell.size else cell


def unrounded(floats: np.ndarray, numbers: Any, dtype: np.dtype | None) -> np.ndarray:
    """NumPy's reading of a list of `numbers`, or their exact values if they are to be integers.

    NumPy makes `floats` of integers that stand beside a float, or on both sides of 2**63.
    """
    asked = dtype is not None and dtype.kind in "iu"
    if not (asked or type(_first_value(numbers)) is int) or not np.abs(floats).max() >= FLOAT64_COUNTS_TO:
        return floats
    exact = np.array(numbers, object).ravel().tolist()
    if all(type(value) is int or (asked and float(value).is_integer()) for value in exact):
        with suppress(OverflowError):
            whole = np.array(list(map(int, exact)), np.int64 if floats.min() < 0 else np.uint64)
            return whole.reshape(floats.shape)
    return floats


def _unboxed(value: Any) -> Any:
    boxed = isinstance(value, np.ndarray) and value.ndim and value.dtype.kind == "O"
    return [_unboxed(part) for part in value] if boxed else value


def _holds_null(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_null, value))
    return is_null(value) and not isinstance(value, Number)


def _first_value(row: Any) -> Any:
    while isinstance(row, list | tuple | range):
        row = row[0]
    return row


def _by_type(cells: list[Array], present: np.ndarray) -> dict[np.dtype, tuple[list[Array], np.ndarray]]:
    """The cells of each value type, with their row numbers."""
    types = list(map(attrgetter("dtype"), cells))
    if len(set(types)) == 1:
        groups = {types[0]: (cells, present)}
    else:
        places: dict[np.dtype, list[int]] = {}
        for at, dtype in enumerate(types):
            places.setdefault(dtype, []).append(at)
        groups = {dtype: ([cells[at] for at in ats], present[ats]) for dtype, ats in places.items()}
    for dtype, (_, numbers) in groups.items():
        with about(f"row {numbers[0]}"):
            as_value_type(dtype)
    return groups


def _common_type(typed: set[np.dtype], untyped: set[np.dtype], narrow_floats: bool) -> np.dtype:
    types = {as_value_type(dtype) for dtype in typed}
    types |= {_NARROWED[dtype] if narrow_floats else dtype for dtype in untyped if dtype.kind in "fc"}
    integers = [dtype for dtype in untyped if dtype.kind in "iu"]
    if integers and not (narrow_floats and any(dtype.kind not in "iu" for dtype in types)):
        # NumPy reads a row as uint64 only if int64 cannot hold it.
        types.add(max(integers, key=lambda dtype: dtype.kind == "u"))
    return type_holding(types)


def _stack(cells: list[Array], device: str) -> Array:
    first = placement.move_array(cells[0], device)
    block = new_rows(first, (len(cells), *first.shape), as_value_type(first.dtype))
    if device == "cpu":
        np.concatenate(cells, out=block.reshape(-1, *first.shape[1:]))
    else:
        for at, cell in enumerate(cells):
            copy_into(block[at], placement.move_array(cell, device))
    return block
