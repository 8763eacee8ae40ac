"""Telling what kind of thing holds sparse rows, and handing it to its reader."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from arrowgpu.errors import InvalidTypeError, InvalidValueError
from arrowgpu.extensions import raw_csr
from arrowgpu.extensions.arrow.lists import is_list, storage_type_of
from arrowgpu.extensions.arrow.polars_columns import from_polars
from arrowgpu.extensions.arrow.sparse import entries_from_arrow, is_sparse_layout
from arrowgpu.extensions.interchange.foreign_arrays import is_array, view_of
from arrowgpu.extensions.raw_csr import Entries
from arrowgpu.extensions.readers.dense import as_dense
from arrowgpu.extensions.readers.sparse_objects import entries_from_rows, is_sparse_row
from arrowgpu.extensions.tensor_type import value_type_from
from arrowgpu.vectors import sparse_scipy
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.sparse import Sparse
from arrowgpu.vectors.sparse_csr import Csr


def as_sparse(
    data: Any, dim: Any = None, index_base: Any = 0, dtype: Any = None, copy: bool = False
) -> Sparse:
    """The rows of anything that `sparse` takes: in place where possible, and then borrowed, unless `copy`.

    A sparse column gives its own `Sparse`. One sparse row, such as a dict, gives a column of one.
    """
    index_base = raw_csr.check_index_base(index_base)
    dim = None if dim is None else raw_csr.check_dim(dim)
    dtype = None if dtype is None else value_type_from(dtype)
    if isinstance(data, pd.Series | pd.Index):
        data = data.array
    rows = getattr(data, "_vectors", data)
    if isinstance(rows, Sparse) and dim in (None, rows.dim) and index_base == 0:
        typed = rows if dtype is None else rows.astype(dtype)
        return typed.copy() if copy and typed is rows else typed
    entries = _entries(rows if isinstance(rows, Sparse | Dense) else data, dtype)
    if index_base == 1 and entries.base == 0:
        raise InvalidValueError(
            "index_base=1 was given, but matrices, dense rows and Spark vectors count from 0; leave it out, "
            "or give the rows as dicts or {indices, values}"
        )
    return raw_csr.build(entries, dim, index_base, dtype, copy)


def _entries(data: Any, dtype: np.dtype | None) -> Entries:
    if isinstance(data, Sparse):
        return Entries(data.csr, data.valid, data.dim, base=0, shared=True)
    if sparse_scipy.is_sparse_matrix(data):
        csr, dim = sparse_scipy.read_matrix(data)
        return Entries(csr, dims=dim, base=0, shared=True)
    if isinstance(data, pd.arrays.ArrowExtensionArray):
        data = data.__arrow_array__()
    if isinstance(data, pa.Array | pa.ChunkedArray):
        return _from_arrow(data, dtype)
    if (
        isinstance(data, pd.DataFrame)
        and data.shape[1]
        and all(isinstance(d, pd.SparseDtype) for d in data.dtypes)
    ):
        return _entries(data.sparse.to_coo(), dtype) if _fills_with_zero(data) else _from_dense(data)
    if isinstance(data, Dense | pd.DataFrame | pa.Table | pa.RecordBatch):
        return _from_dense(data)
    if isinstance(data, pd.api.extensions.ExtensionArray):
        data = np.asarray(data, object)
    if isinstance(data, list | tuple) and not hasattr(data, "asDict"):
        return entries_from_rows(data, dtype)
    return _from_foreign(data, dtype)


def _from_foreign(data: Any, dtype: np.dtype | None) -> Entries:
    library = type(data).__module__.partition(".")[0]
    if library == "polars":
        return _entries(from_polars(data), dtype)
    if library == "torch" and "sparse" in str(data.layout):
        return _from_torch(data)
    if library == "cudf":
        raise InvalidTypeError(
            "ag.sparse does not read cuDF objects; use .gpuvec.to_sparse() to stay in cuDF, or ag.to_pandas"
        )
    if isinstance(data, str) or hasattr(data, "asDict") or is_sparse_row(data):
        return entries_from_rows([data], dtype)
    if isinstance(data, np.ndarray) and data.ndim == 1 and (data.dtype.kind in "OUT" or pd.isna(data).all()):
        return entries_from_rows(data.tolist(), dtype)
    if hasattr(data, "__arrow_c_array__") or hasattr(data, "__arrow_c_stream__"):
        return _from_arrow(
            pa.array(data) if hasattr(data, "__arrow_c_array__") else pa.chunked_array(data), dtype
        )
    if is_array(data):
        return _from_dense(data)
    if isinstance(data, Iterable) and not isinstance(data, bytes | Mapping | set | frozenset):
        return entries_from_rows(data, dtype)
    raise InvalidTypeError(
        "expected a sparse matrix, a dense array, a sequence of rows or an Arrow array, "
        f"found a {type(data).__name__}"
    )


def _from_arrow(array: pa.Array | pa.ChunkedArray, dtype: np.dtype | None) -> Entries:
    kind = array.type
    if is_list(storage_type_of(kind)) and not is_sparse_layout(kind):
        return _from_dense(array)
    return entries_from_arrow(array, dtype, borrowed=True)


def _from_dense(data: Any) -> Entries:
    if isinstance(data, np.ndarray) and data.dtype == bool:
        data = data.view(np.uint8)
    rows = Sparse.from_dense(as_dense(data))
    return Entries(rows.csr, rows.valid, rows.dim, base=0)


def _fills_with_zero(frame: pd.DataFrame) -> bool:
    return all(dtype.fill_value == 0 for dtype in frame.dtypes)


def _from_torch(matrix: Any) -> Entries:
    if matrix.ndim != 2:
        raise InvalidValueError(
            f"expected a sparse matrix of rows, found {matrix.ndim} axes; make it (rows, dim)"
        )
    matrix = matrix.detach().to_sparse_csr()
    parts = (matrix.crow_indices(), matrix.col_indices(), matrix.values())
    return Entries(Csr(*(view_of(part)[0] for part in parts)), dims=matrix.shape[1], base=0, shared=True)
