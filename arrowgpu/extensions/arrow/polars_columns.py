"""Polars' columns to Arrow and back, with all that differs between its releases."""

import sys
import warnings
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
import pyarrow as pa

from arrowgpu.errors import InvalidTypeError
from arrowgpu.extensions.arrow.lists import is_list
from arrowgpu.extensions.arrow.sparse import sparse_from_arrow, sparse_to_arrow
from arrowgpu.extensions.arrow.tensor import dense_from_arrow, dense_to_arrow
from arrowgpu.extensions.sparse_type import SparseVectorType
from arrowgpu.extensions.tensor_type import TensorType
from arrowgpu.vectors.value_types import BFLOAT16


def from_polars(data: Any) -> Any:
    """A series as an array, or a frame as a table."""
    try:
        made = data.to_arrow()
        made.validate()
        chunks = (
            [made] if isinstance(made, pa.Array) else [part for own in made.columns for part in own.chunks]
        )
        is_sound = not any(map(_overruns, chunks))
    except pa.ArrowInvalid:
        is_sound = False
    if not is_sound:
        # Of arrays or structs with nulls, Polars 1 exports a slice with its start counted twice.
        made = data[np.arange(len(data))].to_arrow()
    if not isinstance(made, pa.Table):
        return made.cast(_ordered(made.type)) if _lost_order(data.dtype, made.type) else made
    for at, (dtype, field) in enumerate(zip(data.dtypes, made.schema, strict=True)):
        if _lost_order(dtype, field.type):
            kind = _ordered(field.type)
            made = made.set_column(at, field.with_type(kind), made.column(at).cast(kind))
    return made


def _overruns(array: pa.Array) -> bool:
    """Whether fixed-size lists at any depth end past their values, which `validate` does not see."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return _overruns(array.storage)
    if pa.types.is_struct(kind):
        return any(_overruns(array.field(at)) for at in range(kind.num_fields))
    if pa.types.is_fixed_size_list(kind) and (array.offset + len(array)) * kind.list_size > len(array.values):
        return True
    return is_list(kind) and _overruns(array.values)


def _lost_order(dtype: Any, kind: pa.DataType) -> bool:
    """Older releases do not say that an Enum's categories are in order."""
    return pa.types.is_dictionary(kind) and not kind.ordered and isinstance(dtype, sys.modules["polars"].Enum)


def _ordered(kind: pa.DictionaryType) -> pa.DictionaryType:
    return pa.dictionary(kind.index_type, kind.value_type, ordered=True)


def to_polars(name: Any, column: Any) -> Any:
    """A series of an Arrow or a NumPy array."""
    if isinstance(getattr(column, "type", None), pa.BaseExtensionType) and not has_extension_types():
        if isinstance(column, pa.ChunkedArray):
            column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        column = without_extension(column)
    return import_module("polars").Series(name, column)


@cache
def has_extension_types() -> bool:
    """Polars 2 keeps them. From 1.36, Polars 1 does if it is set to, and otherwise warns and drops them."""
    polars = import_module("polars")
    if not hasattr(polars, "Extension"):
        return False
    with warnings.catch_warnings(action="ignore"):
        tried = polars.Series(pa.nulls(0, SparseVectorType(np.dtype(np.float32), 1)))
    return hasattr(tried.dtype, "ext_name")


def without_extension(column: pa.ExtensionArray) -> pa.Array:
    """A tensor as fixed-size lists, nested once an axis, and a sparse vector as `struct<dim, entries>`."""
    if isinstance(column.type, SparseVectorType):
        sparse = _of_polars_numbers(sparse_from_arrow(column))
        lists = sparse_to_arrow(sparse).storage
        dims = pa.array(np.full(len(lists), sparse.dim, np.int64))
        nulls = lists.is_null() if lists.null_count else None
        return pa.StructArray.from_arrays([dims, lists], ["dim", "entries"], mask=nulls)
    if not isinstance(column.type, pa.FixedShapeTensorType | TensorType):
        return column.storage
    dense = _of_polars_numbers(dense_from_arrow(column))
    lists = dense_to_arrow(dense).storage
    items = lists.values
    for length in reversed(dense.cell_shape[1:]):
        items = pa.FixedSizeListArray.from_arrays(items, length)
    kind = pa.list_(items.type, dense.cell_shape[0])
    return pa.Array.from_buffers(kind, len(lists), lists.buffers()[:1], children=[items])


def _of_polars_numbers(rows: Any) -> Any:
    """float32 holds exactly the 16-bit floats that it lacks."""
    polars = sys.modules["polars"]
    if rows.dtype.kind == "c" and has_extension_types():
        raise InvalidTypeError(f"a plain Polars column cannot hold {rows.dtype}; call the verb on a series")
    if rows.dtype.kind == "c":
        raise InvalidTypeError(
            f"Polars {polars.__version__} cannot hold vectors of {rows.dtype}; "
            "install Polars 2, or convert the data with ag.to_pandas"
        )
    is_lacking = rows.dtype == BFLOAT16 or (rows.dtype == np.float16 and not hasattr(polars, "Float16"))
    return rows.astype(np.dtype(np.float32)) if is_lacking else rows
