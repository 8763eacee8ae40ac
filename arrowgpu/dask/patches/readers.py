"""Dask's own `from_pandas` and `read_parquet`, with vector columns arriving typed.

The first would make text of an object column, and the second an object of each row of a tensor column. Dask
has no hook for either, so these functions stand in for its own, and pass on whatever holds no vectors.
"""

from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import wraps
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa

from arrowgpu.errors import InvalidTypeError, InvalidValueError
from arrowgpu.extensions.tensor_array import TensorDtype
from arrowgpu.frames.columns import vector_columns
from arrowgpu.frames.libraries import adapt
from arrowgpu.io import stored_form


def register() -> None:
    dd.from_pandas, dd.read_parquet = _typing_objects(dd.from_pandas), _typing_tensors(dd.read_parquet)


def _typing_objects(from_pandas: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(from_pandas)
    def typed(data: Any, *arguments: Any, **options: Any) -> Any:
        if isinstance(data, pd.DataFrame | pd.Series) and _makes_text_of_objects():
            data = _without_object_vectors(data)
        return from_pandas(data, *arguments, **options)

    return typed


def _makes_text_of_objects() -> bool:
    setting = dask.config.get("dataframe.convert-string", None)
    return setting is None or bool(setting)


def _without_object_vectors(data: pd.DataFrame | pd.Series) -> Any:
    if not _object_columns(data):
        return data
    frame, typed = adapt(data), {}
    for at in vector_columns(frame):
        # Lists that are ragged, say, are not vectors.
        with suppress(InvalidValueError, InvalidTypeError):
            if frame.type_name(at) == "object":
                typed[at] = frame.read(at)
    return frame.replace(typed) if typed else data


def _typing_tensors(read_parquet: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(read_parquet)
    def typed(*arguments: Any, **options: Any) -> Any:
        data = read_parquet(*arguments, **options)
        if not isinstance(getattr(data, "_meta", None), pd.DataFrame | pd.Series):
            return data
        # Without the schema the columns stay as Dask reads them, and `.gpuvec` refuses any that became text.
        schema = getattr(getattr(data, "expr", None), "_dataset_info", {}).get("schema")
        found = {} if schema is None else _tensor_columns(schema)
        dtypes = {name: found[name] for name in _object_columns(data._meta) if name in found}
        if not dtypes:
            return data
        # The mapper spares the objects. Columns stored as lists, for their null rows, still need `astype`.
        conversion = {"types_mapper": _tensor_dtype} | (options.pop("arrow_to_pandas", None) or {})
        data = read_parquet(*arguments, **options, arrow_to_pandas=conversion)
        return data.astype(dtypes if data.ndim == 2 else dtypes[data.name])

    return typed


def _object_columns(data: pd.DataFrame | pd.Series) -> list[Hashable]:
    dtypes = data.dtypes.items() if data.ndim == 2 else [(data.name, data.dtype)]
    return [name for name, dtype in dtypes if dtype == np.dtype(object)]


def _tensor_columns(schema: pa.Schema) -> dict[Hashable, TensorDtype]:
    stated = stored_form.stated_tensors(schema)
    found: dict[Hashable, TensorDtype] = {}
    for field in schema:
        if (dtype := _tensor_dtype(field.type)) is not None:
            found[field.name] = dtype
        elif field.name in stated:
            found[field.name] = TensorDtype(*stated[field.name])
    return found


def _tensor_dtype(kind: pa.DataType) -> TensorDtype | None:
    if not isinstance(kind, pa.FixedShapeTensorType) or kind.permutation:
        return None
    try:
        return TensorDtype(kind.value_type, kind.shape)
    except (InvalidValueError, InvalidTypeError):
        return None
