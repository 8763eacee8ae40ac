"""Reading the vectors of one partition, whose rows alone may not tell the column's type."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from arrowgpu.errors import about
from arrowgpu.extensions.make_sparse import sparse
from arrowgpu.extensions.tensor_array import TensorArray, TensorDtype
from arrowgpu.extensions.vector_array import VectorArray, VectorDtype
from arrowgpu.frames.adapter import Adapter, as_array
from arrowgpu.frames.columns import column_named, vectors_in
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors


def ones(dtype: Any, count: int) -> VectorArray:
    """`count` rows that every metric can compare."""
    if isinstance(dtype, TensorDtype):
        return TensorArray(Dense(np.ones((count, *dtype.cell_shape), dtype.value_type)))
    return sparse([{0: 1}] * count, dim=dtype.dim, dtype=dtype.value_type)


def position_of(frame: Adapter, name: Hashable) -> int:
    return 0 if frame.is_series else column_named(frame, name, "on")


def typed_rows(partition: Adapter, at: int, dtype: Any) -> Vectors:
    """A partition's vectors in the dtype of the whole column, in place if they have it."""
    if is_blank(partition, at):
        return ones(dtype, 1).take(np.full(len(partition), -1), allow_fill=True)._vectors
    with about(f"{partition.describe(at)} in one partition"):
        return as_array(vectors_in(partition, at)).astype(dtype, copy=False)._vectors


def is_blank(frame: Adapter, at: int) -> bool:
    """Whether a plain column has no value in this partition, so that nothing says how wide it is."""
    if isinstance(dtypes_of(frame)[at], VectorDtype):
        return False
    column = frame.data if frame.is_series else frame.data.iloc[:, at]
    return not column.iloc[:1].count() and not column.count()


def dtypes_of(frame: Adapter) -> list[Any]:
    return [frame.data.dtype] if frame.is_series else list(frame.data.dtypes)
