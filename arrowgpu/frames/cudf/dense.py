"""Dense rows as cuDF's lists, nested once an axis. The values stay on the GPU."""

from collections.abc import Callable
from math import prod

import cupy
import numpy as np
import pylibcudf as plc

from arrowgpu.backends.cuda.ops.offsets import even_span
from arrowgpu.backends.cuda.runtime.transfer import upload
from arrowgpu.extensions import row_errors
from arrowgpu.frames.cudf import buffers
from arrowgpu.frames.cudf.buffers import ColumnSlice
from arrowgpu.vectors.dense import Dense

# Up to here, sending offsets is quicker than computing them on the GPU.
_UPLOADED_LISTS = 4096


def read(lists: ColumnSlice, fallback_shape: tuple[int, ...] | None) -> Dense:
    """The rows in place. Null rows take no room in cuDF, so a column with some is spread out in a copy."""
    valid = lists.valid()
    if not lists.size or (valid is not None and not valid.any()):
        if fallback_shape is None:
            raise row_errors.unknown_shape()
        return Dense(cupy.zeros((lists.size, *fallback_shape), _value_type(lists)), valid)
    if valid is None:
        return Dense(_cells(lists, lists.offsets(), int), borrowed=True)
    present = np.flatnonzero(valid)
    wanted, offsets = cupy.asarray(present), lists.offsets()
    starts, ends = offsets[wanted], offsets[wanted + 1]
    if len(present) > 1 and (starts[1:] != ends[:-1]).any():
        # Null rows that still hold values lie between the others.
        compact = ColumnSlice.of(buffers.gather([lists.column], wanted + lists.start)[0])
        lists, offsets = compact, compact.offsets()
    else:
        offsets = cupy.concatenate([starts, ends[-1:]])
    cells = _cells(lists, offsets, lambda at: int(present[at]))
    values = cupy.zeros((len(valid), *cells.shape[1:]), cells.dtype)
    values[wanted] = cells
    return Dense(values, valid)


def write(values: cupy.ndarray, valid: np.ndarray | None) -> plc.Column:
    """A list column over the memory of `values`, or over a copy without the null rows if there are some."""
    rows, width, *inner = values.shape
    if valid is None:
        offsets = _even_offsets(rows, width)
    else:
        values = values[cupy.asarray(np.flatnonzero(valid))]
        offsets = cupy.asarray((np.append(0, np.cumsum(valid)) * width).astype(np.int32))
    column = buffers.flat_column(values)
    for axis in reversed(range(2, 2 + len(inner))):
        column = buffers.list_column(_even_offsets(prod(values.shape[:axis]), values.shape[axis]), column)
    return buffers.with_nulls(buffers.list_column(offsets, column), valid)


def _value_type(lists: ColumnSlice) -> np.dtype:
    while lists.is_list:
        lists = lists.items(0, 0)
    return lists.dtype


def _even_offsets(lists: int, length: int) -> cupy.ndarray:
    if lists <= _UPLOADED_LISTS:
        offsets = np.arange(lists + 1, dtype=np.int32) * np.int32(length)
        return upload(offsets, f"cuda:{cupy.cuda.runtime.getDevice()}")
    return cupy.arange(0, lists * length + 1, length, np.int32)


def _cells(lists: ColumnSlice, offsets: cupy.ndarray, row_of: Callable[[int], int]) -> cupy.ndarray:
    """The lists between `offsets` as one array. `row_of` numbers them as the user does."""
    shape = [len(offsets) - 1]

    def row_holding(item: int) -> int:
        return row_of(item // prod(shape[1:]))

    while True:
        first, last, length = _even_span(offsets, row_holding)
        if not length:
            raise row_errors.empty_cells()
        shape.append(length)
        lists = lists.items(first, last)
        valid = lists.valid()
        if valid is not None:
            raise row_errors.null_inside(row_holding(int(valid.argmin())))
        if not lists.is_list:
            break
        offsets = lists.offsets()
    return lists.values().reshape(shape)


def _even_span(offsets: cupy.ndarray, row_holding: Callable[[int], int]) -> tuple[int, int, int]:
    """(first offset, last offset, length) of lists that must all be equally long."""
    count = len(offsets) - 1
    if span := even_span(offsets):
        return *span, (span[1] - span[0]) // count
    rows = np.fromiter(map(row_holding, range(count)), np.int64, count)
    raise row_errors.ragged(rows, list(map(str, np.diff(offsets.get()).tolist())))
