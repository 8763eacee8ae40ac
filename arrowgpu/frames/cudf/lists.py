"""A cuDF series of lists of numbers, read where it lies."""

from typing import Any

import cupy

from arrowgpu.frames.cudf import buffers, private
from arrowgpu.frames.cudf.buffers import ColumnSlice


def items_and_offsets(series: Any) -> tuple[cupy.ndarray, cupy.ndarray] | None:
    """The lists end to end, and their edges from 0. None unless they are flat lists with no null at all."""
    buffers.wait_for_cudf()
    lists = ColumnSlice.of(private.buffers_of(private.column_of(series)))
    if not lists.is_list or not lists.size or lists.column.null_count():
        return None
    offsets = lists.offsets()
    first, last = int(offsets[0]), int(offsets[-1])
    items = lists.items(first, last)
    if first == last or items.is_list or items.column.null_count():
        return None
    return items.values(), offsets - first if first else offsets
