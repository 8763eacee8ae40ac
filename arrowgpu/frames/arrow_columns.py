"""Vector columns among Arrow's, for every library that speaks Arrow."""

import json
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from arrowgpu.errors import InvalidTypeError, about
from arrowgpu.extensions.arrow.lists import is_list, is_number, storage_type_of
from arrowgpu.extensions.arrow.spark import is_spark_vector
from arrowgpu.extensions.arrow.sparse import (
    has_sparse_rows,
    is_sparse_layout,
    sparse_from_arrow,
    sparse_to_arrow,
)
from arrowgpu.extensions.arrow.tensor import dense_to_arrow
from arrowgpu.extensions.readers.dense import as_dense
from arrowgpu.frames import sparse_mirrors
from arrowgpu.frames.adapter import Shape
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors

_TYPED = ("arrow.fixed_shape_tensor", "arrowgpu.tensor", "arrowgpu.sparse_vector")


def is_typed(arrow_type: pa.DataType) -> bool:
    return getattr(arrow_type, "extension_name", None) in _TYPED


def is_sparse_struct(arrow_type: pa.DataType) -> bool:
    """Our sparse vectors, as libraries without extension types hold them."""
    is_struct = pa.types.is_struct(arrow_type)
    return is_struct and arrow_type.names == ["dim", "entries"] and is_sparse_layout(arrow_type)


def holds_vectors(arrow_type: pa.DataType) -> bool:
    """Whether a column of this type is taken for vectors without being named."""
    if is_typed(arrow_type) or is_spark_vector(arrow_type):
        return True
    if pa.types.is_struct(arrow_type):
        return is_sparse_struct(arrow_type)
    leaf, depth = storage_type_of(arrow_type), 0
    while is_list(leaf):
        leaf, depth = storage_type_of(leaf.value_type), depth + 1
    return depth > 0 and is_number(leaf)


def read(column: pa.Array | pa.ChunkedArray, field: pa.Field | None, fallback_shape: Shape | None) -> Vectors:
    if is_number(column.type) or pa.types.is_boolean(column.type) or pa.types.is_temporal(column.type):
        raise not_vectors(column.type)
    if is_sparse_layout(column.type) and not _is_all_dense_spark(column):
        if (known := sparse_mirrors.rows_in(column)) is not None:
            return known
        with about("read as by ag.sparse"):
            return sparse_from_arrow(column, borrowed=True)
    return as_dense(column, field=field, fallback_shape=fallback_shape)


def write(rows: Vectors) -> pa.Array:
    return dense_to_arrow(rows) if isinstance(rows, Dense) else sparse_to_arrow(rows)


def not_vectors(found: object) -> InvalidTypeError:
    return InvalidTypeError(
        f"expected a vector in each row and found one {found}; name another column with on=, "
        "or join several columns of numbers into one with ag.tensor(frame[[...]])"
    )


def without_range_index(schema: pa.Schema, dropped: Iterable[str]) -> dict[bytes, bytes] | None:
    """The metadata for some rows of a table: pandas' note of a RangeIndex is true only of them all."""
    noted, dropped = schema.pandas_metadata, set(dropped)
    if noted is None:
        return schema.metadata
    labels = noted["index_columns"]
    noted["index_columns"] = [name for name in labels if isinstance(name, str) and name not in dropped]
    noted["columns"] = [column for column in noted["columns"] if _field_name(column) not in dropped]
    return {**schema.metadata, b"pandas": json.dumps(noted).encode()}


def with_pandas_dtypes(table: Any, dtypes: dict[str, str]) -> Any:
    """`table` with pandas' note of these columns' dtypes brought up to date, if it has one."""
    noted = table.schema.pandas_metadata
    if noted is None:
        return table
    for column in noted["columns"]:
        if _field_name(column) in dtypes:
            dtype = dtypes[_field_name(column)]
            column.update(pandas_type=dtype if dtype == "int8" else "object", numpy_type=dtype, metadata=None)
    return table.replace_schema_metadata({**table.schema.metadata, b"pandas": json.dumps(noted).encode()})


def with_names_as_text(table: Any) -> Any:
    """`table` without pandas' note that its names were numbers or tuples, which new names are not."""
    noted = table.schema.pandas_metadata or {}
    levels = noted.get("column_indexes", [])
    if len(levels) < 2 and all(level["pandas_type"] in ("unicode", "string") for level in levels):
        return table
    note = json.dumps({**noted, "column_indexes": []}).encode()
    return table.replace_schema_metadata({**table.schema.metadata, b"pandas": note})


def for_cudf(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Polars writes lists with 64-bit offsets, which cuDF refuses, and views of text, which 26.2 does."""
    if pa.types.is_string_view(column.type):
        return column.cast(pa.large_string())
    return column.cast(_small_lists(column.type)) if pa.types.is_nested(column.type) else column


def _small_lists(arrow_type: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(arrow_type):
        return pa.struct([field.with_type(_small_lists(field.type)) for field in arrow_type])
    return pa.list_(_small_lists(arrow_type.value_type)) if is_list(arrow_type) else arrow_type


def _field_name(noted_column: dict[str, Any]) -> str:
    return noted_column.get("field_name", noted_column["name"])


def _is_all_dense_spark(column: pa.Array | pa.ChunkedArray) -> bool:
    return is_spark_vector(column.type) and not has_sparse_rows(column)
