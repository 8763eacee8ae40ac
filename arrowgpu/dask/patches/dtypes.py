"""What Dask asks of an extension type: example rows, a token, and a way through Arrow.

Each hook is looked up by the function that fills it, so that a missing one spares the others.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from arrowgpu.backends.placement import move
from arrowgpu.dask.partitions import ones
from arrowgpu.extensions.arrow.tensor import PARQUET_KEEPS_NULL_TENSORS, dense_to_lists
from arrowgpu.extensions.sparse_array import SparseVectorArray, SparseVectorDtype
from arrowgpu.extensions.tensor_array import TensorArray, TensorDtype
from arrowgpu.extensions.tensor_row import TensorRow
from arrowgpu.extensions.tensor_type import tensor_type
from arrowgpu.extensions.vector_array import VectorArray
from arrowgpu.frames.pandas.private import arrays_of
from arrowgpu.vectors.dense import Dense


def register_examples() -> None:
    from dask.dataframe.extensions import make_array_nonempty

    make_array_nonempty.register((TensorDtype, SparseVectorDtype), lambda dtype: ones(dtype, 2))


def register_rows() -> None:
    """What `sum` and `mean` of a column give."""
    from dask.dataframe.dispatch import make_meta_dispatch

    make_meta_dispatch.register(TensorRow, lambda row, index=None: row)


def register_tokens() -> None:
    from dask.tokenize import normalize_token

    normalize_token.register((TensorArray, SparseVectorArray), partial(_token, normalize_token))


def register_device_columns() -> None:
    if (dask_cuda := sys.modules.get("dask_cuda.is_device_object")) is not None:
        # Its workers would otherwise count a device column against their host memory.
        dask_cuda.is_device_object.register((pd.DataFrame, pd.Series), _has_device_column)


def register_arrow() -> None:
    if not PARQUET_KEEPS_NULL_TENSORS:
        from dask.dataframe.dispatch import pyarrow_schema_dispatch, to_pyarrow_table_dispatch

        _follow(to_pyarrow_table_dispatch, _with_tensors)
        _follow(pyarrow_schema_dispatch, _with_lists)


def _token(normalize_token: Callable[[Any], Any], array: VectorArray) -> Any:
    """Dask's own would make an object of each row."""
    rows = move(array._vectors, "cpu")
    parts = [rows.values] if isinstance(rows, Dense) else list(rows.csr)
    as_bytes = [np.ascontiguousarray(part).reshape(-1).view(np.uint8) for part in parts]
    return array.dtype.name, array.device, [normalize_token(part) for part in (*as_bytes, array.isna())]


def _has_device_column(data: pd.DataFrame | pd.Series) -> bool:
    return any(isinstance(array, VectorArray) and array.device != "cpu" for array in arrays_of(data))


def _follow(dispatch: Any, amend: Callable[[pd.DataFrame, Any], Any]) -> None:
    dasks_own = dispatch.dispatch(pd.DataFrame)
    dispatch.register(
        pd.DataFrame, lambda frame, *given, **options: amend(frame, dasks_own(frame, *given, **options))
    )


def _with_lists(frame: pd.DataFrame, schema: pa.Schema) -> pa.Schema:
    """`to_parquet` has one schema for all partitions, any of which may have null rows."""
    for at, dtype in enumerate(frame.dtypes):
        if isinstance(dtype, TensorDtype):
            schema = schema.set(at, schema.field(at).with_type(dense_to_lists(ones(dtype, 1)._vectors).type))
    return schema


def _with_tensors(frame: pd.DataFrame, table: pa.Table) -> pa.Table:
    """A shuffle joins the tables of all partitions, and those with null rows would have lists instead."""
    for at, array in enumerate(arrays_of(frame)):
        if isinstance(array, TensorArray) and array._vectors.has_nulls:
            tensors = array.__arrow_array__(tensor_type(array.dtype.value_type, array.dtype.cell_shape))
            table = table.set_column(at, table.field(at).name, tensors)
    return table
