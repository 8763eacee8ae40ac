"""Sparse rows to Arrow, and from every Arrow layout that people keep them in."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgpu.errors import InvalidTypeError
from arrowgpu.extensions import raw_csr, row_errors
from arrowgpu.extensions.arrow.lists import fields_of, is_list, is_number, lengths_of, mask, null_mask
from arrowgpu.extensions.arrow.spark import SPARK_DENSE, is_spark_vector
from arrowgpu.extensions.raw_csr import UNSTATED, WIDTH_NAMES, Entries
from arrowgpu.extensions.readers.dense_objects import unrounded
from arrowgpu.extensions.sparse_type import SparseVectorType, stored_value_type
from arrowgpu.extensions.tensor_type import stored_type
from arrowgpu.extensions.text import numbers
from arrowgpu.extensions.text.sparse import parse_sparse
from arrowgpu.vectors import sparse_csr
from arrowgpu.vectors.arrays import to_host
from arrowgpu.vectors.sparse import Sparse
from arrowgpu.vectors.sparse_csr import Csr

_INT64 = np.dtype(np.int64)

_Reader: TypeAlias = Callable[[pa.Array, int], Entries]
"""Reads one chunk, given the number of its first row."""


def sparse_to_arrow(rows: Sparse) -> pa.ExtensionArray:
    """An array of `sparse_type`. It shares a host column's entries, and later writes do not reach it."""
    arrow_type = SparseVectorType(rows.dtype, rows.dim)
    offsets, indices, values = map(to_host, rows.csr)
    stored = pa.array(values.view(stored_type(rows.dtype)))
    if rows.dtype.kind == "c":
        stored = pa.FixedSizeListArray.from_arrays(stored, 2)
    indices = indices.astype(sparse_csr.index_type(rows.dim, 0), copy=False)
    entries = pa.StructArray.from_arrays([pa.array(indices), stored], ["index", "value"])
    valid = rows.valid
    bitmap = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    buffers = [bitmap, pa.py_buffer(offsets.astype(np.int64, copy=False))]
    storage = pa.Array.from_buffers(arrow_type.storage_type, len(rows), buffers, children=[entries])
    return pa.ExtensionArray.from_storage(arrow_type, storage)


def sparse_from_arrow(
    array: pa.Array | pa.ChunkedArray,
    dim: int | None = None,
    index_base: int = 0,
    dtype: Any = None,
    *,
    borrowed: bool = False,
) -> Sparse:
    """The rows of text, or of any layout that `is_sparse_layout` accepts, in place where they can be.

    `borrowed` says that the array's memory may change, as when it wraps someone's NumPy array.
    """
    return raw_csr.build(entries_from_arrow(array, dtype, borrowed), dim, index_base, dtype, copy=False)


def is_sparse_layout(arrow_type: pa.DataType) -> bool:
    """Whether values of this type can only be sparse vectors, or for Spark's, may be."""
    return _reader(arrow_type) is not None


def has_sparse_rows(spark_vectors: pa.Array | pa.ChunkedArray) -> bool:
    """Whether any row of a Spark vector column is stored sparse."""
    return bool(pc.any(pc.not_equal(pc.struct_field(spark_vectors, "type"), SPARK_DENSE)).as_py())


def entries_from_arrow(array: pa.Array | pa.ChunkedArray, dtype: Any, borrowed: bool) -> Entries:
    if numbers.is_text(array.type) or pa.types.is_null(array.type):
        return parse_sparse(array, dtype)
    read = _reader(array.type)
    if read is None:
        raise InvalidTypeError(
            f"expected sparse vectors (a map, struct<indices, values> or list<struct<index, value>> of "
            f"numbers), found Arrow type {array.type}"
        )
    chunks = [chunk for chunk in getattr(array, "chunks", [array]) if len(chunk)]
    parts, start = [], 0
    for chunk in chunks or [pa.nulls(0, array.type)]:
        parts.append(read(chunk, start))
        start += len(chunk)
    entries = raw_csr.join(parts)
    entries.shared = borrowed and len(parts) == 1
    return entries


def _reader(arrow_type: pa.DataType) -> _Reader | None:
    if isinstance(arrow_type, SparseVectorType):
        return _read_typed
    if pa.types.is_map(arrow_type):
        keyed = pa.types.is_integer(arrow_type.key_type) or numbers.is_text(arrow_type.key_type)
        return _read_pairs if keyed and _is_number(arrow_type.item_type) else None
    if _is_pair_list(arrow_type):
        return _read_pairs
    if not pa.types.is_struct(arrow_type) or arrow_type.num_fields == 0:
        return None
    types = {field.name: field.type for field in arrow_type}
    widths = [name for name in WIDTH_NAMES if name in types and pa.types.is_integer(types[name])]
    others = set(types) - set(widths[:1])
    if others == {"entries"} and _is_pair_list(types["entries"]):
        return _read_sized_pairs
    if others == {"indices", "values"} or is_spark_vector(arrow_type):
        lists = is_list(types["indices"]) and is_list(types["values"])
        numeric = lists and _is_number(types["indices"].value_type) and _is_number(types["values"].value_type)
        return _read_parallel_lists if numeric else None
    by_index = all(name.isascii() and name.isdigit() and _is_number(kind) for name, kind in types.items())
    return _read_numbered_fields if by_index else None


def _is_number(arrow_type: pa.DataType) -> bool:
    # Lists that are all empty have no value type.
    return is_number(arrow_type) or pa.types.is_null(arrow_type)


def _is_pair_list(arrow_type: pa.DataType) -> bool:
    if not is_list(arrow_type) or not pa.types.is_struct(pair := arrow_type.value_type):
        return False
    if sorted(pair.names) not in (["index", "value"], ["key", "value"]):
        return False
    key = pair.field("index" if "index" in pair.names else "key").type
    return (pa.types.is_integer(key) or numbers.is_text(key)) and _is_number(pair.field("value").type)


def _read_typed(chunk: pa.ExtensionArray, start: int) -> Entries:
    value_type, storage = chunk.type.value_dtype, chunk.storage
    pair = storage.type.value_type if is_list(storage.type) else pa.null()
    found = pair.field(1).type if pa.types.is_struct(pair) and pair.num_fields == 2 else pa.null()
    expected = stored_value_type(value_type)
    if found != expected and not (
        is_list(expected) and is_list(found) and found.value_type == expected.value_type
    ):
        raise InvalidTypeError(
            f"sparse vectors of {value_type} must be stored as list<struct<index, value: {expected}>>, "
            f"found {storage.type}"
        )
    offsets, pairs = _flatten(storage)
    indices, values = pairs.flatten()
    if value_type.kind == "c":
        _refuse_nulls(values, offsets, start)
        values = _numbers(values.cast(expected).flatten(), offsets * 2, start)
    else:
        values = _numbers(values, offsets, start)
    csr = Csr(offsets, _indices(indices, offsets, start), values.view(value_type))
    return Entries(csr, _valid(chunk), chunk.type.dim, base=0)


def _read_pairs(chunk: pa.Array, start: int) -> Entries:
    offsets, pairs = _flatten(chunk)
    indices, values = pairs.flatten()[:: -1 if pairs.type.names[0] == "value" else 1]
    return Entries(
        Csr(offsets, _indices(indices, offsets, start), _numbers(values, offsets, start)), _valid(chunk)
    )


def _read_sized_pairs(chunk: pa.StructArray, start: int) -> Entries:
    """cuDF's layout, which has no metadata to keep the width in."""
    fields = fields_of(chunk)
    entries = _read_pairs(fields["entries"], start)
    entries.dims, entries.base = _stated_widths(fields), 0
    return entries


def _read_parallel_lists(chunk: pa.StructArray, start: int) -> Entries:
    """Pinecone's and Qdrant's {indices, values}, and Spark's vectors, whose dense rows have no indices."""
    fields = fields_of(chunk)
    index_offsets, indices = _flatten(fields["indices"])
    offsets, values = _flatten(fields["values"])
    counts, dims = np.diff(offsets), _stated_widths(fields)
    is_spark = "type" in fields
    dense = mask(pc.equal(fields["type"], SPARK_DENSE)) if is_spark else np.zeros(len(chunk), bool)
    rows = range(start, start + len(chunk))
    raw_csr.check_lengths(np.diff(index_offsets), np.where(dense, 0, counts), rows)
    csr = Csr(offsets, _indices(indices, index_offsets, start), _numbers(values, offsets, start))
    if dense.any():
        in_dense_row = np.repeat(dense, counts)
        indices = np.arange(len(in_dense_row)) - np.repeat(offsets[:-1], counts)
        indices[~in_dense_row] = csr.indices
        kept = np.flatnonzero(~in_dense_row | (csr.values != 0))
        csr, dims = (
            Csr(np.searchsorted(kept, offsets), indices[kept], csr.values[kept]),
            np.where(dense, counts, dims),
        )
    # Parquet files of Pinecone's mark a row with no sparse part by nulls inside the struct.
    return Entries(csr, _valid(fields["values"]), dims, 0 if is_spark else None)


def _read_numbered_fields(chunk: pa.StructArray, start: int) -> Entries:
    """{index: value} rows as JSON readers leave them: one field an index, null where a row lacks it."""
    fields = {name: field for name, field in fields_of(chunk).items() if not pa.types.is_null(field.type)}
    rows = [np.flatnonzero(mask(field.is_valid())) for field in fields.values()]
    owners = np.concatenate(rows or [np.empty(0, np.int64)])
    order = np.argsort(owners, kind="stable")
    offsets = sparse_csr.offsets_from(np.bincount(owners, minlength=len(chunk)))
    names = numbers.to_indices(pa.array(list(fields), pa.string()), lambda _: start)
    indices = np.repeat(names, [len(present) for present in rows])
    columns = [field.drop_null().to_numpy() for field in fields.values()] or [np.empty(0, "f4")]
    values = np.concatenate(columns)
    if values.dtype == np.float64 and any(column.dtype.kind in "iu" and len(column) for column in columns):
        values = unrounded(values, [value for column in columns for value in column.tolist()], _INT64)
    return Entries(Csr(offsets, indices[order], values[order]), _valid(chunk))


def _stated_widths(fields: dict[str, pa.Array]) -> int | np.ndarray:
    name = next((name for name in WIDTH_NAMES if name in fields), None)
    return UNSTATED if name is None else fields[name].cast(pa.int64()).fill_null(UNSTATED).to_numpy()


def _flatten(lists: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Offsets from 0, and the items of the rows in view that are not null."""
    if pa.types.is_map(lists.type):
        plain = pa.list_(lists.values.type)
        lists = pa.Array.from_buffers(
            plain, len(lists), lists.buffers()[:2], -1, lists.offset, [lists.values]
        )
    return sparse_csr.offsets_from(lengths_of(lists)), lists.flatten()


def _valid(chunk: pa.Array) -> np.ndarray | None:
    return mask(chunk.is_valid()) if chunk.null_count else None


def _indices(items: pa.Array, offsets: np.ndarray, start: int) -> np.ndarray:
    if len(items) == 0:
        return np.empty(0, np.int32)
    if not numbers.is_text(items.type):
        return _numbers(items, offsets, start)
    _refuse_nulls(items, offsets, start)
    return numbers.to_indices(
        items.cast(pa.large_string()), lambda entry: start + sparse_csr.row_of_entry(offsets, entry)
    )


def _numbers(items: pa.Array, offsets: np.ndarray, start: int) -> np.ndarray:
    _refuse_nulls(items, offsets, start)
    return np.empty(0, np.float32) if pa.types.is_null(items.type) else items.to_numpy(zero_copy_only=False)


def _refuse_nulls(items: pa.Array, offsets: np.ndarray, start: int) -> None:
    if items.null_count:
        row = start + sparse_csr.row_of_entry(offsets, int(null_mask(items).argmax()))
        raise row_errors.null_inside(row)
