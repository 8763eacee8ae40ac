"""A frame's columns of numbers and of vectors, side by side as one row of features."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from arrowgpu.backends import placement
from arrowgpu.backends.placement import Rows
from arrowgpu.backends.program import HALVES
from arrowgpu.errors import InvalidTypeError, about
from arrowgpu.extensions.operands import as_numbers
from arrowgpu.frames.adapter import Adapter, Shape
from arrowgpu.frames.columns import vectors_in
from arrowgpu.frames.cudf.real_pandas import pd
from arrowgpu.frames.scalars import scalars_of
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors, densified
from arrowgpu.vectors.row_moves import copy_into, new_rows_on
from arrowgpu.vectors.value_types import BFLOAT16

_BLOCK_VALUES, _FEWEST_BLOCK_ROWS = 1 << 19, 1024


def column_in(frame: Adapter, at: int) -> Vectors:
    """A column of vectors, or of numbers or booleans as cells with no axes."""
    numbers = None if frame.is_typed(at) else _numbers_in(frame, at)
    return vectors_in(frame, at) if numbers is None else numbers


def features_in(frame: Adapter, columns: Iterable[int], fallback_shape: Shape | None = None) -> list[Vectors]:
    """As `column_in`, for columns that the user has not named, so that text is not parsed."""
    of_vectors, found = set(frame.vector_columns()), []
    for at in columns:
        with about(frame.describe(at)):
            rows = frame.vectors(at, None, fallback_shape) if at in of_vectors else _numbers_in(frame, at)
            if rows is None:
                raise InvalidTypeError(
                    f"expected numbers or vectors and found {frame.type_name(at)}; leave it out, or make "
                    "numbers of it first, with a cast or an encoder such as scikit-learn's OneHotEncoder"
                )
        found.append(rows)
    return found


def side_by_side(columns: Sequence[Vectors], subjects: Sequence[str], dtype: np.dtype, device: str) -> Array:
    """A new matrix on `device`. What it holds for a null means nothing. Errors name the `subjects`."""
    parts = []
    rows: Any
    for rows, subject in zip(columns, subjects, strict=True):
        with about(subject):
            dense = densified(placement.move(rows, device) if rows.device != device else rows)
            if not dense.cell_shape:
                dense = Dense(dense.matrix, dense.valid, borrowed=True)
            # NumPy widens as it copies.
            widens = device == "cpu" and dtype != BFLOAT16 and np.can_cast(dense.dtype, dtype)
            parts.append(dense if widens else dense.astype(dtype))
    edges, count = np.cumsum([0, *(part.width for part in parts)]).tolist(), len(parts[0])
    matrix = new_rows_on(device, (count, edges[-1]), dtype)
    # A block at a time keeps the scattered writes in cache.
    step = max(_FEWEST_BLOCK_ROWS, _BLOCK_VALUES // edges[-1] if device == "cpu" else count)
    with np.errstate(invalid="ignore"):
        for start in range(0, count, step):
            block = slice(start, start + step)
            for part, first in zip(parts, edges, strict=False):
                copy_into(matrix[block, first : first + part.width], part[block].matrix)
    return matrix


def without_halves(rows: Rows) -> Rows:
    """float32 holds the 16-bit floats exactly, and most libraries refuse those."""
    return rows.astype(np.dtype(np.float32)) if rows.dtype in HALVES else rows


def dimension_names(name: Any, width: int) -> list[Hashable]:
    """`v_0`, `v_1` and so on. Among names of several levels, the last that is not blank is numbered."""
    if type(name) is not tuple or not name:
        return [f"{name}_{at}" for at in range(width)]
    last = max((level for level, part in enumerate(name) if part != ""), default=0)
    return [(*name[:last], own, *name[last + 1 :]) for own in dimension_names(str(name[last]), width)]


def _numbers_in(frame: Adapter, at: int) -> Dense | None:
    values = frame.numbers(at)
    if values is None:
        flags = frame.flags(at)
        if flags is None:
            return None
        return Dense(as_numbers(flags), ~np.asarray(pd.isna(scalars_of(frame, at))), borrowed=True)
    valid = ~np.ma.getmaskarray(values) if np.ma.is_masked(values) else None
    if values.dtype.kind == "f" and frame.type_name(at).lower().startswith(("int", "uint")):
        # Integers that may be null arrive as floats.
        integers = scalars_of(frame, at)
        values = integers.to_numpy(integers.dtype.numpy_dtype, na_value=0)
    numbers = as_numbers(values.data if np.ma.isMaskedArray(values) else values)
    if numbers is None:
        raise InvalidTypeError(
            f"expected numbers of a value type and found {values.dtype}; cast them with astype"
        )
    return Dense(numbers, valid, borrowed=True)
