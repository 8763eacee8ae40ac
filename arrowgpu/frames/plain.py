"""`ag.to_plain`: vector columns in the types that every library knows."""

from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from arrowgpu.backends import placement
from arrowgpu.errors import InvalidTypeError, InvalidValueError, about
from arrowgpu.extensions.arrow.lists import is_list, lengths_of, storage_of
from arrowgpu.extensions.arrow.polars_columns import from_polars, without_extension
from arrowgpu.extensions.arrow.tensor import dense_to_arrow, dense_to_lists
from arrowgpu.extensions.sparse_row import SparseRow
from arrowgpu.extensions.tensor_row import TensorRow
from arrowgpu.frames import arrow_columns, object_columns
from arrowgpu.frames.cudf.proxies import wrap_like
from arrowgpu.frames.features import without_halves
from arrowgpu.frames.libraries import adapt
from arrowgpu.frames.partitioned import is_partitioned
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.sparse import Sparse

_EXTENSION_NAME = b"ARROW:extension:name"


def to_plain(data: Any) -> Any:
    """A frame or a series in its own library, with no vector type left, for libraries that know none.

    A tensor becomes lists, nested once an axis: Python's in pandas, and ``Array`` in Polars. A sparse row
    becomes ``{"indices": [...], "values": [...]}``, which does not state its width. 16-bit floats become
    float32. Other columns stay as they are, and a Dask frame stays lazy.

    Examples
    --------
    >>> import arrowgpu as ag, pandas as pd
    >>> df = pd.DataFrame({"v": ag.tensor([[0.5, 1.0], None]), "s": ag.sparse([{7: 2.0}, {}], dim=9)})
    >>> ag.to_plain(df).to_dict("records")[0]
    {'v': [0.5, 1.0], 's': {'indices': [7], 'values': [2.0]}}
    >>> str(ag.to_plain(ag.to_arrow(df))["v"].type)
    'list<item: float>'
    """
    if is_partitioned(data):
        return data.map_partitions(to_plain, meta=to_plain(data._meta), enforce_metadata=False)
    frame: Any = adapt(data)
    if frame.library == "cudf":
        return wrap_like(data, frame.to_plain())
    convert = {"pandas": _of_pandas, "polars": _of_polars, "pyarrow": _of_arrow}[frame.library]
    made = {}
    for at in range(len(frame.names())):
        with about(frame.describe(at)):
            if (column := convert(frame, at)) is not None:
                made[at] = column
    return wrap_like(data, frame.with_arrays(made))


def _of_pandas(frame: Any, at: int) -> Any:
    array = frame.array(at)
    if not frame.is_typed(at) and not _holds_rows(array):
        return None
    rows: Any = frame.vectors(at)
    rows = without_halves(placement.move(rows, "cpu"))
    if isinstance(rows, Dense):
        cells = rows.values.tolist()
    else:
        offsets, indices, values = (part.tolist() for part in rows.csr)
        cells = [{"indices": indices[a:b], "values": values[a:b]} for a, b in pairwise(offsets)]
    objects = np.fromiter(cells, object, len(rows))
    if rows.valid is not None:
        objects[~rows.valid] = None
    return objects


def _holds_rows(cells: Any) -> bool:
    """As a vector column does after `astype(object)`."""
    is_objects = isinstance(cells, np.ndarray) and cells.dtype == object
    return is_objects and any(
        isinstance(cell, TensorRow | SparseRow) for cell in object_columns.first_cells(cells)
    )


def _of_polars(frame: Any, at: int) -> Any:
    column = frame.column(at)
    if not (column.dtype.is_nested() or hasattr(column.dtype, "ext_name")):
        return None
    if not _has_vector_type(pa.field("", column.clear().to_arrow().type)):
        return None
    return _plain(from_polars(column), None, fixed=True)


def _of_arrow(frame: Any, at: int) -> Any:
    column = frame.column(at)
    field = pa.field("", column.type) if frame.is_series else frame.data.schema.field(at)
    if not _has_vector_type(field):
        return None
    if isinstance(column, pa.Array):
        return _plain(column, field), "object"
    chunks = [_plain(chunk, field) for chunk in column.chunks or [pa.nulls(0, column.type)]]
    # Only a chunk of 2^31 values or more has wide offsets.
    widest = max(chunks, key=len).type
    return pa.chunked_array([chunk.cast(widest) for chunk in chunks]), "object"


def _is_vector_type(field: pa.Field) -> bool:
    """The type of another library may be known only from the field."""
    is_named = isinstance(field.type, pa.BaseExtensionType) or _EXTENSION_NAME in (field.metadata or {})
    return is_named and arrow_columns.holds_vectors(field.type)


def _has_vector_type(field: pa.Field) -> bool:
    kind = field.type
    if _is_vector_type(field) or arrow_columns.is_sparse_struct(kind):
        return True
    inner = list(kind) if pa.types.is_struct(kind) else [kind.value_field] if is_list(kind) else []
    return any(map(_has_vector_type, inner))


def _plain(array: pa.Array, field: pa.Field | None, fixed: bool = False) -> pa.Array:
    """Vectors may lie inside lists and structs, as grouping leaves them. `fixed` lists suit Polars."""
    kind = array.type
    field = pa.field("", kind) if field is None else field
    if not _has_vector_type(field):
        return array
    nulls = array.is_null() if array.null_count else None
    if arrow_columns.is_sparse_struct(kind):
        entries = array.flatten()[1]
        return _indices_and_values(entries, nulls)
    if _is_vector_type(field):
        return _of_vectors(array, field, fixed)
    if pa.types.is_struct(kind):
        parts = [_plain(part, own, fixed) for part, own in zip(array.flatten(), kind, strict=True)]
        return pa.StructArray.from_arrays(parts, kind.names, mask=nulls)
    if pa.types.is_fixed_size_list(kind):
        items = array.values.slice(array.offset * kind.list_size, len(array) * kind.list_size)
        return pa.FixedSizeListArray.from_arrays(
            _plain(items, kind.value_field, fixed), kind.list_size, mask=nulls
        )
    return _lists_like(array, _plain(array.flatten(), kind.value_field, fixed), nulls)


def _of_vectors(array: pa.Array, field: pa.Field, fixed: bool) -> pa.Array:
    try:
        rows: Any = arrow_columns.read(array, field, None)
    except InvalidValueError:
        if arrow_columns.is_typed(array.type):
            raise
        # Another library's type may allow rows of any length.
        return storage_of(array)
    rows = without_halves(rows)
    if rows.dtype.kind == "c":
        raise InvalidTypeError(
            f"Arrow has no plain type for {rows.dtype} values; "
            "make two columns with eval's real() and imag(), or convert the data with ag.to_pandas"
        )
    if isinstance(rows, Sparse):
        entries = arrow_columns.write(rows).storage
        return _indices_and_values(entries, entries.is_null() if entries.null_count else None)
    # Arrow's memory may be shared with more of Arrow's.
    rows = Dense(rows.values, rows.valid, frozen=True)
    return without_extension(dense_to_arrow(rows)) if fixed else dense_to_lists(rows)


def _indices_and_values(entries: pa.Array, nulls: pa.Array | None) -> pa.Array:
    """From lists of (index, value)."""
    parts = entries.flatten().flatten()
    parts = [part.cast(pa.float32()) if part.type == pa.float16() else part for part in parts]
    lists = [_lists_like(entries, part, nulls) for part in parts]
    return pa.StructArray.from_arrays(lists, ["indices", "values"], mask=nulls)


def _lists_like(lists: pa.Array, items: pa.Array, nulls: pa.Array | None) -> pa.Array:
    """`items` stand for those of the `lists` that are not null."""
    kind, offset_type = (pa.LargeListArray, np.int64) if len(items) >= 2**31 else (pa.ListArray, np.int32)
    return kind.from_arrays(np.append(0, lengths_of(lists).cumsum()).astype(offset_type), items, mask=nulls)
