"""`to_gpu` for sparse columns of Polars and pyarrow: posting lists that live as long as the column.

As in `mirrors`, the entries lie in memory of our own that Arrow sees as read-only, and are known again
by their address. They are then neither checked nor inverted a second time.
"""

import weakref

import numpy as np
import pyarrow as pa

from arrowgpu.extensions.sparse_type import SparseVectorType
from arrowgpu.vectors.row_moves import address_of
from arrowgpu.vectors.sparse import Sparse
from arrowgpu.vectors.sparse_csr import Csr

_mirrored: dict[int, Sparse] = {}


def mirrored(rows: Sparse) -> Sparse:
    """Host rows to give to Arrow. For as long as their values are held, `rows_in` finds their caches."""
    original = rows.copy()
    offsets, indices, values = original.csr
    if not len(values):
        return original
    # The table refers to the original and Arrow to this view, so the view's end is the column's.
    view, address = _sealed(values), address_of(values)
    _mirrored[address] = original
    weakref.finalize(view, _mirrored.pop, address, None)
    lent = Csr(offsets.copy(), _sealed(indices).view(indices.dtype), view.view(values.dtype))
    return Sparse(lent, original.dim, original.valid)


def rows_in(column: pa.Array | pa.ChunkedArray) -> Sparse | None:
    """The rows with their caches, if `column` is a mirrored one or a slice of one."""
    chunks = getattr(column, "chunks", [column])
    if not _mirrored or len(chunks) != 1:
        return None
    if isinstance(column.type, SparseVectorType):
        lists = chunks[0].storage
    elif pa.types.is_struct(column.type) and column.type.names == ["dim", "entries"]:
        # As Polars holds them where it has no extension types.
        lists = chunks[0].flatten()[1]
    else:
        return None
    if not pa.types.is_large_list(lists.type) or not len(lists) or lists.values.null_count:
        return None
    *_, index_buffer, _, value_buffer = lists.values.buffers()
    original = None if value_buffer is None else _mirrored.get(value_buffer.address)
    if original is None or index_buffer is None or index_buffer.address != address_of(original.csr.indices):
        return None
    entries, start, stop = lists.values, lists.offset, lists.offset + len(lists)
    is_whole = not any(part.offset or part.null_count for part in (entries, *entries.flatten()))
    same_form = is_whole and _is_of_type(chunks[0], original)
    if not same_form or not np.array_equal(lists.offsets, original.csr.offsets[start : stop + 1]):
        return None
    rows = original.twin()[start:stop]
    valid = np.ones(len(rows), bool) if rows.valid is None else rows.valid
    return rows if np.array_equal(lists.is_valid().to_numpy(zero_copy_only=False), valid) else None


def _is_of_type(array: pa.Array, rows: Sparse) -> bool:
    if isinstance(array.type, SparseVectorType):
        return (array.type.value_dtype, array.type.dim) == (rows.dtype, rows.dim)
    dims, lists = array.flatten()
    stored = [np.dtype(field.type.to_pandas_dtype()) for field in lists.type.value_type]
    widths = dims.filter(array.is_valid()).unique().to_pylist()
    return stored == [rows.csr.indices.dtype, rows.dtype] and widths == [rows.dim]


def _sealed(array: np.ndarray) -> np.ndarray:
    """Its bytes, read-only. NumPy's views of the result refer to the result, and not to `array`."""
    return np.frombuffer(array.view(np.uint8).data.toreadonly(), np.uint8)
