"""An argument that gives lists of numbers, of any lengths: a list column of any library, or a matrix."""

from collections.abc import Set
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgpu.accessor.arguments.operands import read_array
from arrowgpu.backends.placement import move_array
from arrowgpu.errors import ArrowGpuError, InvalidTypeError, InvalidValueError, about
from arrowgpu.extensions.arrow.lists import is_list
from arrowgpu.extensions.operands import as_numbers, column_of
from arrowgpu.extensions.readers.dense_objects import is_null
from arrowgpu.frames.cudf.proxies import unwrap
from arrowgpu.frames.cudf.real_pandas import pd
from arrowgpu.frames.libraries import try_adapt
from arrowgpu.frames.scalars import scalars_of
from arrowgpu.ops.pooling import Lists
from arrowgpu.vectors import sparse_csr
from arrowgpu.vectors.arrays import Array, namespace, on_device_of
from arrowgpu.vectors.kinds import Vectors
from arrowgpu.vectors.sparse import Sparse
from arrowgpu.vectors.sparse_scipy import is_sparse_matrix

_PYTHON_LISTS = (list, tuple, range)
_ITERATED = (Set, pd.Series, pd.Index, pd.api.extensions.ExtensionArray)


def read_lists(value: Any, argument: str) -> Lists:
    """A null list is an empty one."""
    with about(argument):
        lists = _ragged(unwrap(value))
    if lists is not None:
        return lists
    matrix = read_array(value, argument)
    with about(argument):
        return _of_matrix(matrix)


def holds_lists(value: Any) -> bool:
    try:
        return len(read_lists(value, "rows").values) > 0
    except ArrowGpuError:
        return False


def _ragged(value: Any) -> Lists | None:
    """None for what can only be an array."""
    if is_sparse_matrix(value):
        raise _sparse_refusal("its")
    if isinstance(value, _PYTHON_LISTS) or (isinstance(value, np.ndarray) and value.dtype == object):
        return _of_entries(value)
    is_bare = isinstance(value, pd.api.extensions.ExtensionArray)
    series = try_adapt(pd.Series(value, copy=False) if is_bare else value)
    if series is None or not series.is_series:
        return None
    if series.is_typed(0):
        return _of_rows(series.vectors(0))
    if series.library == "cudf":
        from arrowgpu.frames.cudf.lists import items_and_offsets

        if (found := items_and_offsets(series.data)) is not None:
            return Lists(*found)
    values = scalars_of(series, 0)
    if isinstance(values, pd.arrays.ArrowExtensionArray):
        return _of_arrow(values.__arrow_array__())
    return _of_entries(values) if values.dtype == object and column_of(values) is None else None


def _of_matrix(matrix: Array) -> Lists:
    if matrix.ndim != 2:
        raise _not_lists(f"shape {matrix.shape}")
    with on_device_of(matrix):
        return Lists(matrix.reshape(-1), np.arange(len(matrix) + 1) * matrix.shape[1])


def _of_rows(rows: Vectors) -> Lists:
    """Lists that happen to be equally long are typed by a conversion."""
    if isinstance(rows, Sparse):
        raise _sparse_refusal("on the host, its .gpuvec.to_scipy() is a matrix whose")
    values = rows.values
    if rows.valid is None or not rows.has_nulls:
        return _of_matrix(as_numbers(values))
    with on_device_of(values):
        lists = _of_matrix(values[namespace(values).asarray(np.flatnonzero(rows.valid))])
    return lists._replace(offsets=sparse_csr.offsets_from(rows.valid * rows.width))


def _of_arrow(column: pa.Array | pa.ChunkedArray) -> Lists:
    if pa.types.is_null(column.type):
        return Lists(np.zeros(0, np.int64), np.zeros(len(column) + 1, np.int64))
    if not is_list(column.type):
        raise _not_lists(f"{column.type} values")
    items = pc.list_flatten(column)
    if pa.types.is_null(items.type):
        items = items.cast(pa.int64())
    if not any(test(items.type) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)):
        raise InvalidTypeError(f"expected flat lists of numbers and found lists of {items.type}; cast them")
    present = None
    if items.null_count:
        present = items.is_valid().to_numpy(zero_copy_only=False)
        items = items.fill_null(pa.scalar(0).cast(items.type))
    return Lists(items.to_numpy(zero_copy_only=False), _offsets(column), present)


def _offsets(lists: pa.Array | pa.ChunkedArray) -> np.ndarray:
    if isinstance(lists, pa.ChunkedArray) and lists.num_chunks == 1:
        lists = lists.chunk(0)
    if isinstance(lists, pa.ListArray | pa.LargeListArray) and len(lists) and not lists.null_count:
        own = lists.offsets.to_numpy()
        return own - own[0] if own[0] else own
    return sparse_csr.offsets_from(pc.list_value_length(lists).fill_null(0).to_numpy(zero_copy_only=False))


def _of_entries(entries: Any) -> Lists:
    if all(type(entry) in (list, tuple) for entry in entries):
        try:
            column = pa.array(list(entries), from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError, ValueError):
            pass  # Reading them one by one finds the list to name.
        else:
            return _of_arrow(column)
    lists = [_items_of(entry, at) for at, entry in enumerate(entries)]
    offsets = sparse_csr.offsets_from(np.array([len(items) for items, _ in lists], np.int64))
    filled = [items for items, _ in lists if len(items)] or [np.zeros(0, np.int64)]
    present = None
    if any(flags is not None for _, flags in lists):
        present = np.concatenate(
            [np.ones(len(items), bool) if flags is None else flags for items, flags in lists]
        )
    return Lists(np.concatenate(filled), offsets, present)


def _items_of(entry: Any, at: int) -> tuple[np.ndarray, np.ndarray | None]:
    """One list's numbers, and where they are not null."""
    if isinstance(entry, pa.Scalar | pa.Array | pa.ChunkedArray):
        entry = entry.as_py() if isinstance(entry, pa.Scalar) else entry.to_pylist()
    if is_null(entry):
        return np.zeros(0), None
    entry, present = list(entry) if isinstance(entry, _ITERATED) else entry, None
    is_objects = isinstance(entry, np.ndarray) and entry.dtype == object and entry.ndim == 1
    if is_objects or isinstance(entry, _PYTHON_LISTS):
        entry = list(entry)
        if any(nulls := list(map(is_null, entry))):
            present = ~np.array(nulls)
            entry = [0 if null else item for item, null in zip(entry, nulls, strict=True)]
    items = as_numbers(entry)
    if items is None:
        raise InvalidTypeError(f"expected numbers of at most 64 bits in list {at} and found {entry!r:.60}")
    if items.ndim != 1:
        raise _not_lists(f"{entry!r:.40} as item {at}")
    return move_array(items, "cpu"), present


def _sparse_refusal(whose: str) -> InvalidTypeError:
    """Made dense, a matrix of users by items would give its counts as the positions."""
    return InvalidTypeError(
        f"expected lists and found sparse rows; {whose} .tolil() has each row's indices in .rows, "
        "and its values in .data"
    )


def _not_lists(found: str) -> InvalidValueError:
    return InvalidValueError(
        f"expected a flat list of numbers for each row of the result, as reduce= pools them, and found "
        f"{found}; give a list of lists, a list column or a matrix"
    )
