"""Vector columns among those of Python objects: an array, a list or a sparse row in each cell."""

from numbers import Number
from typing import Any

import numpy as np

from arrowgpu.errors import about
from arrowgpu.extensions.arrow.spark import SPARK_DENSE, SPARK_FIELDS
from arrowgpu.extensions.readers.dense import as_dense
from arrowgpu.extensions.readers.dense_objects import is_null
from arrowgpu.extensions.readers.sparse import as_sparse
from arrowgpu.extensions.readers.sparse_objects import is_sparse_row
from arrowgpu.frames.adapter import Shape
from arrowgpu.frames.cudf.real_pandas import pd
from arrowgpu.vectors.kinds import Vectors

_CELLS_SAMPLED = 16


def holds_vectors(cells: np.ndarray) -> bool:
    """Whether the column is taken for vectors without being named. Its first telling cell decides."""
    for cell in first_cells(cells):
        if isinstance(cell, dict):
            return cell.keys() in (SPARK_FIELDS, {"dim", "entries"})
        if isinstance(cell, list | tuple) and not cell:
            continue
        return _holds_numbers(cell)
    return False


def is_blank(cells: np.ndarray) -> bool:
    return not first_cells(cells)


def read(cells: np.ndarray, fallback_shape: Shape | None) -> Vectors:
    first = first_cells(cells)
    if first and is_sparse_row(first[0]) and not _is_all_dense_spark(cells, first[0]):
        with about("read as by ag.sparse"):
            return as_sparse(cells)
    return as_dense(cells, fallback_shape=fallback_shape)


def first_cells(cells: np.ndarray) -> list[Any]:
    """A few cells that are not null. The whole column is scanned only if it starts with nulls."""
    found = [cell for cell in cells[:_CELLS_SAMPLED] if not is_null(cell)]
    if found or len(cells) <= _CELLS_SAMPLED:
        return found
    return list(cells[np.flatnonzero(pd.notna(cells))[:_CELLS_SAMPLED]])


def _holds_numbers(cell: Any) -> bool:
    if isinstance(cell, list | tuple) or (
        isinstance(cell, np.ndarray) and cell.dtype == object and cell.ndim
    ):
        item = next((item for item in cell if item is not None), None)
        return (isinstance(item, Number) and not isinstance(item, bool)) or _holds_numbers(item)
    if isinstance(cell, np.ndarray):
        return cell.ndim > 0 and cell.dtype.kind not in "bUSTMm" and cell.dtype.names is None
    is_array = hasattr(cell, "__array__") or hasattr(cell, "__dlpack__") or hasattr(cell, "tocsr")
    return is_array and len(getattr(cell, "shape", ())) > 0


def _is_all_dense_spark(cells: np.ndarray, first: Any) -> bool:
    if not isinstance(first, dict) or first.keys() != SPARK_FIELDS:
        return False
    return all(cell.get("type") == SPARK_DENSE for cell in cells if isinstance(cell, dict))
