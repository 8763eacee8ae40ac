"""`to_gpu` for libraries that hold host memory only: a copy on the GPU that lives as long as the column.

Arrow memory may wrap someone's writable array, so in general nothing derived from it can be kept. A mirrored
column lies in memory of our own that Arrow sees as read-only, and is known again by its address.
"""

import weakref

import numpy as np

from arrowgpu.backends import placement
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.row_moves import address_of

_mirrored: dict[int, Dense] = {}


def mirrored(rows: Dense, device: str) -> Dense:
    """Host rows to give to Arrow. For as long as their memory is held, `original_of` finds their caches."""
    original = original_of(rows)
    if original is not rows:
        placement.resident(original, device)
        return Dense(rows.values, rows.valid, frozen=True)
    original = rows.copy()
    placement.resident(original, device)
    # The table refers to the original and Arrow to this view, so the view's end is the column's.
    view, address = original.values.view(), address_of(original.values)
    _mirrored[address] = original
    weakref.finalize(view, _mirrored.pop, address, None)
    return Dense(view, original.valid, frozen=True)


def original_of(rows: Dense) -> Dense:
    """The same rows with their caches, for reading only, if they lie in a mirrored column. Else `rows`."""
    found = _find(rows)
    if found is None:
        return rows
    original = _mirrored.get(found[0], rows)
    start, within_row = divmod(found[1], rows.width * rows.dtype.itemsize)
    part = original[start : start + len(rows)]
    same_form = (len(part), part.cell_shape, part.dtype) == (len(rows), rows.cell_shape, rows.dtype)
    return part if original is not rows and same_form and not within_row and _same_nulls(part, rows) else rows


def is_mirrored(rows: Dense) -> bool:
    return _find(rows) is not None


def forget(rows: Dense) -> None:
    """Stop keeping copies of the column in which `rows` lie, before it is lent to someone who may write."""
    found = _find(rows)
    if found is not None:
        _mirrored.pop(found[0], None)


def _find(rows: Dense) -> tuple[int, int] | None:
    """The address of the mirrored column in which `rows` start, and how many bytes into it."""
    if not _mirrored or not placement.lies_on(rows, "cpu") or not rows.values.flags.c_contiguous:
        return None
    start = address_of(rows.values)
    for address, original in _mirrored.copy().items():
        if 0 <= start - address < original.nbytes:
            return address, start - address
    return None


def _same_nulls(first: Dense, second: Dense) -> bool:
    if not first.has_nulls or not second.has_nulls:
        return first.has_nulls == second.has_nulls
    return np.array_equal(np.asarray(first.valid), np.asarray(second.valid))
