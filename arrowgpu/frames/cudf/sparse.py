"""Sparse rows as cuDF's `struct<dim, entries: list<struct<index, value>>>`. The entries stay on the GPU."""

from typing import Any

import cudf
import cupy
import numpy as np
import pylibcudf as plc

from arrowgpu.extensions import row_errors
from arrowgpu.extensions.raw_csr import UNSTATED, Entries, build
from arrowgpu.frames.cudf import buffers
from arrowgpu.frames.cudf.buffers import ColumnSlice
from arrowgpu.vectors import sparse_csr
from arrowgpu.vectors.sparse import Sparse
from arrowgpu.vectors.sparse_csr import Csr


def is_sparse(dtype: Any) -> bool:
    if not isinstance(dtype, cudf.StructDtype) or list(dtype.fields) != ["dim", "entries"]:
        return False
    entry = getattr(dtype.fields["entries"], "element_type", None)
    return isinstance(entry, cudf.StructDtype) and list(entry.fields) == ["index", "value"]


def dtype_for(csr: Csr) -> Any:
    entry = cudf.StructDtype({"index": csr.indices.dtype, "value": csr.values.dtype})
    return cudf.StructDtype({"dim": np.dtype(np.int64), "entries": cudf.ListDtype(entry)})


def plain_dtype(index_type: Any, value_type: Any) -> Any:
    return cudf.StructDtype({"indices": cudf.ListDtype(index_type), "values": cudf.ListDtype(value_type)})


def read(structs: ColumnSlice) -> Sparse:
    """The rows, in place if their indices are in order."""
    dims, lists = structs.field(0), structs.field(1)
    valid = structs.valid()
    offsets = lists.offsets()
    first, last = int(offsets[0]), int(offsets[-1])
    offsets = offsets - np.int32(first) if first else offsets
    entries = lists.items(first, last)
    indices, values = entries.field(0), entries.field(1)
    for part in (dims, lists):
        _refuse_nulls(part.valid(), valid, None)
    for part in (entries, indices, values):
        _refuse_nulls(part.valid(), valid, offsets)
    csr = Csr(offsets, indices.values(), values.values())
    widths = dims.values().get().astype(np.int64)
    if valid is not None:
        widths[~valid] = UNSTATED
        if (offsets[1:] != offsets[:-1]).get()[~valid].any():
            csr = sparse_csr.take(csr, np.where(valid, np.arange(len(valid)), -1), int(widths.max()))
    return build(Entries(csr, valid, widths, base=0, shared=True), copy=False)


def write(csr: Csr, dim: int, valid: np.ndarray | None) -> plc.Column:
    entries = buffers.struct_column(*map(buffers.flat_column, (csr.indices, csr.values)))
    dims = buffers.flat_column(cupy.full(len(csr.offsets) - 1, dim, np.int64))
    return _structs([dims, buffers.list_column(csr.offsets, entries)], valid)


def write_plain(csr: Csr, valid: np.ndarray | None) -> plc.Column:
    """As `struct<indices, values>`, both lists."""
    parts = map(buffers.flat_column, (csr.indices, csr.values))
    return _structs([buffers.list_column(csr.offsets.copy(), part) for part in parts], valid)


def _structs(fields: list[plc.Column], valid: np.ndarray | None) -> plc.Column:
    # libcudf expects the fields of a null struct to be null themselves.
    structs = buffers.struct_column(*(buffers.with_nulls(field, valid) for field in fields))
    return buffers.with_nulls(structs, valid)


def _refuse_nulls(part: np.ndarray | None, valid: np.ndarray | None, offsets: cupy.ndarray | None) -> None:
    """`part` is False at nulls, for each row or, given `offsets`, for each entry."""
    if part is None:
        return
    rows = np.flatnonzero(~part)
    if offsets is not None:
        rows = np.searchsorted(offsets.get(), rows, side="right") - 1
    rows = rows if valid is None else rows[valid[rows]]
    if len(rows):
        raise row_errors.null_inside(int(rows[0]))
