"""How `write` stores vector columns, and what it records about them. See docs/internals/formats.md."""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from arrowgpu.errors import InvalidValueError, about
from arrowgpu.extensions.arrow.lists import is_list, storage_type_of
from arrowgpu.extensions.arrow.tensor import dense_from_arrow, dense_to_lists
from arrowgpu.extensions.sparse_type import SparseVectorType
from arrowgpu.extensions.tensor_type import TensorType, as_cell_shape
from arrowgpu.io import pandas_metadata
from arrowgpu.vectors.value_types import as_value_type

VERSION = 1
KEY = b"arrowgpu"


def to_stored(table: pa.Table, for_parquet: bool) -> pa.Table:
    """`table` as any Arrow or Parquet reader can open it, with the record that lets `read` restore it."""
    stated: dict[str, dict[str, Any]] = {}
    for at, field in enumerate(table.schema):
        column, kind = table.column(at), field.type
        if isinstance(kind, SparseVectorType):
            stated[field.name] = {"kind": "sparse", "dtype": kind.value_dtype.name, "dim": kind.dim}
        elif _is_tensor(kind):
            with about(f"column {field.name!r}"):
                sample = dense_from_arrow(column[:0], field)
                stated[field.name] = {
                    "kind": "tensor",
                    "dtype": sample.dtype.name,
                    "shape": list(sample.cell_shape),
                }
                # The file's reader may be a pyarrow before 26, which fails on null fixed-size lists.
                if for_parquet and column.null_count:
                    table = table.set_column(at, field.name, dense_to_lists(dense_from_arrow(column, field)))
        elif for_parquet and pa.types.is_fixed_size_list(kind) and column.null_count:
            # The cast leaves null rows their values, which Parquet refuses; taking each row drops them.
            lists = column.cast(pa.large_list(kind.value_field)).take(np.arange(len(column)))
            table = table.set_column(at, field.name, lists)
    record = json.dumps({"version": VERSION, "columns": stated})
    # pandas cannot open a file that names a dtype it does not know.
    metadata = pandas_metadata.as_objects(table.schema.metadata, set(stated))
    return table.replace_schema_metadata({**metadata, KEY: record.encode()})


def stated_columns(schema: pa.Schema) -> dict[str, tuple[int, ...] | None] | None:
    """The cell shape of each vector column, None for a sparse one. None if `write` did not make the file."""
    raw = (schema.metadata or {}).get(KEY)
    if raw is None:
        return None
    try:
        record = json.loads(raw)
        version = record["version"]
        if version <= VERSION:
            columns = record["columns"].items()
            return {name: as_cell_shape(c["shape"]) if c["kind"] == "tensor" else None for name, c in columns}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InvalidValueError(
            f"its arrowgpu metadata is damaged: {raw[:80]!r}; open it with pyarrow, or write it again"
        ) from None
    raise InvalidValueError(
        f"it was written by a later arrowgpu, in file format version {version}, and this one reads up to "
        f"version {VERSION}; upgrade arrowgpu"
    )


def stated_tensors(schema: pa.Schema) -> dict[str, tuple[np.dtype, tuple[int, ...]]]:
    """The value type and cell shape of each tensor column, for readers that go on without a usable record."""
    try:
        shapes = stated_columns(schema) or {}
        columns = json.loads(schema.metadata[KEY])["columns"] if shapes else {}
        return {
            name: (as_value_type(columns[name]["dtype"]), shape) for name, shape in shapes.items() if shape
        }
    except (ValueError, KeyError, TypeError):
        return {}


def for_joined(parts: list[pa.Schema]) -> dict[bytes, bytes]:
    """The first part's metadata, with the vector columns of all the parts in its record, if it has one."""
    metadata = parts[0].metadata or {}
    if KEY not in metadata:
        return metadata
    stated: dict[str, Any] = {}
    plain: set[str] = set()
    for part in (part for part in parts if KEY in (part.metadata or {})):
        own = json.loads(part.metadata[KEY])["columns"]
        stated = own | stated
        # Lists of ids can be equally long in one part by chance.
        plain |= {field.name for field in part if is_list(field.type) and field.name not in own}
    columns = {name: column for name, column in stated.items() if name not in plain}
    return {**metadata, KEY: json.dumps({"version": VERSION, "columns": columns}).encode()}


def in_one_layout(parts: list[pa.Table]) -> list[pa.Table]:
    """`parts` with a tensor column as lists in all of them, if null rows made it so in some."""
    types: dict[str, set[str]] = {}
    for field in (field for part in parts for field in part.schema):
        types.setdefault(field.name, set()).add(str(storage_type_of(field.type)))
    return [_with_lists(part, {name for name, found in types.items() if len(found) > 1}) for part in parts]


def _is_tensor(arrow_type: pa.DataType) -> bool:
    return isinstance(arrow_type, pa.FixedShapeTensorType | TensorType)


def _with_lists(table: pa.Table, names: set[str]) -> pa.Table:
    for at, field in enumerate(table.schema):
        described = (field.metadata or {}).get(b"ARROW:extension:name") == b"arrow.fixed_shape_tensor"
        if field.name in names and (_is_tensor(field.type) or described):
            table = table.set_column(
                at, field.name, dense_to_lists(dense_from_arrow(table.column(at), field))
            )
    return table
