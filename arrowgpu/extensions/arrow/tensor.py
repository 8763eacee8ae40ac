"""Dense rows to and from Arrow arrays on the host."""

from collections.abc import Callable
from math import prod

import numpy as np
import pyarrow as pa

from arrowgpu.backends import placement
from arrowgpu.errors import ArrowGpuError
from arrowgpu.extensions import row_errors
from arrowgpu.extensions.arrow.lists import ListLayout, locate, nest, null_mask, storage_of, storage_type_of
from arrowgpu.extensions.arrow.metadata import CellFormat, cell_format
from arrowgpu.extensions.arrow.spark import is_spark_vector, spark_to_lists
from arrowgpu.extensions.tensor_type import TensorType, stored_type, tensor_type
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.row_moves import address_of, copy_rows

PARQUET_KEEPS_NULL_TENSORS = int(pa.__version__.split(".")[0]) >= 26
"""Earlier versions cannot pass a null fixed-size list through Parquet."""


def dense_to_arrow(rows: Dense) -> pa.Array:
    """An array of `tensor_type`. It shares a host column's memory, and later writes do not reach it."""
    arrow_type = tensor_type(rows.dtype, rows.cell_shape)
    valid = rows.valid if rows.has_nulls else None
    validity = None if valid is None else pa.array(valid).buffers()[1]
    flat = flat_values(placement.move(rows, "cpu").snapshot())
    storage = pa.Array.from_buffers(arrow_type.storage_type, len(rows), [validity], children=[flat])
    return pa.ExtensionArray.from_storage(arrow_type, storage)


def dense_to_lists(rows: Dense) -> pa.Array:
    """Variable-length lists, a level an axis, whose null rows are empty.

    bfloat16 and complex rows are flat lists inside an ``arrowgpu.tensor``, which names their type and shape.
    """
    values, valid = without_nulls(placement.move(rows, "cpu"))
    return as_lists(flat_values(values), rows, valid)


def without_nulls(rows: Dense) -> tuple[Array, np.ndarray]:
    """The unchanging values of the rows that are not null, and which those are."""
    valid = np.ones(len(rows), bool) if rows.valid is None else rows.valid
    return (rows if valid.all() else rows.take(np.flatnonzero(valid))).snapshot(), valid


def as_lists(flat: pa.Array, rows: Dense, valid: np.ndarray) -> pa.Array:
    stored = stored_type(rows.dtype)
    if stored == rows.dtype:
        return nest(flat, rows.cell_shape, valid)
    lists = nest(flat, (rows.width * rows.dtype.itemsize // stored.itemsize,), valid)
    return pa.ExtensionArray.from_storage(TensorType(rows.dtype, rows.cell_shape, lists.type), lists)


def flat_values(values: Array, owner: object = None) -> pa.Array:
    """A read-only Arrow array over C-contiguous `values`. It keeps them, and `owner`, alive."""
    stored = stored_type(values.dtype)
    buffer = pa.foreign_buffer(address_of(values), values.nbytes, (values, owner))
    return pa.Array.from_buffers(
        pa.from_numpy_dtype(stored), values.nbytes // stored.itemsize, [None, buffer]
    )


def dense_from_arrow(
    array: pa.Array | pa.ChunkedArray,
    field: pa.Field | None = None,
    *,
    borrowed: bool = False,
    fallback_shape: tuple[int, ...] | None = None,
) -> Dense:
    """The rows of any dense Arrow layout, in the stored value type and in place where they can be.

    `field` carries the metadata of extension types that pyarrow does not know. `borrowed` says that the
    array's memory may change, as when it wraps someone's NumPy array. `fallback_shape` is used where
    neither the type nor any row tells the cell's shape.
    """
    chunks = (
        [chunk for chunk in array.chunks if len(chunk)] if isinstance(array, pa.ChunkedArray) else [array]
    )
    field = pa.field("rows", array.type, metadata=None if field is None else field.metadata)
    if is_spark_vector(array.type):
        lists = spark_to_lists(_joined(chunks, array.type))
        return dense_from_arrow(lists, borrowed=borrowed, fallback_shape=fallback_shape)
    if pa.types.is_null(array.type):
        return _all_null(len(array), fallback_shape, np.dtype("float32"))
    form = cell_format(field)
    if len(chunks) > 1 and (rows := _from_agreeing_chunks(chunks, form, borrowed)) is not None:
        return rows
    # One array has one numbering of the rows, for the error to cite.
    return _from_chunk(_joined(chunks, array.type), form, borrowed, fallback_shape)


def dense_from_layout(
    layout: ListLayout,
    form: CellFormat,
    leaf_values: Callable[[], Array],
    leaf_nulls: np.ndarray | None,
    borrowed: bool,
    fallback_shape: tuple[int, ...] | None,
) -> Dense:
    """The rows that `layout` finds among the leaf's values, on whichever device those are."""
    if layout.shape is None:
        return _all_null(layout.count, form.logical_shape() or fallback_shape, form.dtype)
    if leaf_nulls is not None and len(layout.present):
        layout.refuse_nulls(leaf_nulls)
    return _in_form(*layout.gather(leaf_values()), layout.valid, form, borrowed)


def _in_form(
    values: Array, shared: bool, valid: np.ndarray | None, form: CellFormat, borrowed: bool
) -> Dense:
    values = form.apply(values)
    shared = shared and form.permutation is None
    if address_of(values) % values.dtype.itemsize:
        values, shared = copy_rows(values), False
    return Dense(values, valid, borrowed=borrowed and shared, frozen=shared)


def _from_chunk(
    chunk: pa.Array, form: CellFormat, borrowed: bool, fallback_shape: tuple[int, ...] | None
) -> Dense:
    if (rows := _evenly_spaced(storage_of(chunk), form, borrowed)) is not None:
        return rows
    layout = locate(storage_of(chunk))
    leaf = layout.leaf

    def leaf_values() -> np.ndarray:
        if not len(leaf) or pa.types.is_null(leaf.type):
            return np.zeros(len(leaf), form.stored)
        return np.frombuffer(leaf.buffers()[1], form.stored, len(leaf), leaf.offset * form.stored.itemsize)

    nulls = null_mask(leaf) if leaf.null_count else None
    return dense_from_layout(layout, form, leaf_values, nulls, borrowed, fallback_shape)


def _evenly_spaced(level: pa.Array, form: CellFormat, borrowed: bool) -> Dense | None:
    """Fixed-size lists without nulls, found from their sizes: visiting each row costs more than a search."""
    shape, first = [len(level)], 0
    while pa.types.is_fixed_size_list(level.type) and not level.null_count:
        shape.append(level.type.list_size)
        first, level = (first + level.offset) * shape[-1], storage_of(level.values)
    if len(shape) == 1 or level.null_count or not prod(shape) or not pa.types.is_primitive(level.type):
        return None
    start = (first + level.offset) * form.stored.itemsize
    values = np.frombuffer(level.buffers()[1], form.stored, prod(shape), start).reshape(shape)
    return _in_form(values, True, None, form, borrowed)


def _from_agreeing_chunks(chunks: list[pa.Array], form: CellFormat, borrowed: bool) -> Dense | None:
    """None if a chunk is at fault, their shapes differ, or all rows are null.

    Borrowed chunks stay where they lie, since they may be a mapped file's. Others are joined in one copy.
    """
    try:
        parts = [
            _from_chunk(chunk, form, False, None) if chunk.null_count < len(chunk) else None
            for chunk in chunks
        ]
    except ArrowGpuError:
        return None
    shapes = {part.cell_shape for part in parts if part is not None}
    if len(shapes) != 1:
        return None
    (shape,) = shapes
    return (Dense.of_chunks if borrowed else Dense.concat)(
        [
            Dense.nulls(len(chunk), shape, form.dtype) if part is None else part
            for part, chunk in zip(parts, chunks, strict=True)
        ]
    )


def _joined(chunks: list[pa.Array], arrow_type: pa.DataType) -> pa.Array:
    if not chunks:
        return pa.nulls(0, storage_type_of(arrow_type))
    if len(chunks) == 1:
        return chunks[0]
    chunks = [storage_of(chunk) for chunk in chunks]
    if pa.types.is_list(chunks[0].type):
        # Together they may hold more values than 32-bit offsets can count.
        chunks = [chunk.cast(pa.large_list(chunk.type.value_field)) for chunk in chunks]
    return pa.concat_arrays(chunks)


def _all_null(count: int, shape: tuple[int, ...] | None, dtype: np.dtype) -> Dense:
    if shape is None:
        raise row_errors.unknown_shape()
    return Dense.nulls(count, shape, dtype)
