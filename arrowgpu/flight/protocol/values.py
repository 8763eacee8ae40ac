"""Vectors and constants inside commands. Each keeps its value type, and so gives the local answer."""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from arrowgpu.errors import ArrowGpuError, InvalidTypeError, InvalidValueError
from arrowgpu.extensions.operands import as_numbers
from arrowgpu.frames.libraries import try_adapt
from arrowgpu.vectors.arrays import to_host
from arrowgpu.vectors.value_types import VALUE_TYPES

_TYPES = {dtype.name: dtype for dtype in (*VALUE_TYPES, np.dtype(bool))}


def write_values(values: Any) -> dict[str, Any] | None:
    if values is None:
        return None
    if not isinstance(values, Mapping) or not all(isinstance(name, str) for name in values):
        raise InvalidTypeError(f"values must map names to numbers or vectors, and found {values!r:.60}")
    return {name: _write_value(name, value) for name, value in values.items()}


def read_value(key: str, value: Any) -> Any:
    """A number, a list of them, or an array's type, shape and bytes."""
    if isinstance(value, int | float):
        return value
    if isinstance(value, list):
        return _array(key, value, None)
    try:
        if value.keys() == {"real", "imag"}:
            return complex(float(value["real"]), float(value["imag"]))
        data = base64.b64decode(value["data"], validate=True)
        array = np.frombuffer(data, _TYPES[value["dtype"]]).reshape(tuple(value["shape"]))
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
        raise InvalidValueError(
            f'{key} must be a number, a list of them, or {{"dtype", "shape", "data"}}; found {value!r:.60}'
        ) from None
    return (array.view(np.uint8) != 0 if array.dtype == bool else array.copy())[()]


def read_query(key: str, value: Any) -> Any:
    """One query: null, lists of numbers, or the indices and values of a sparse one."""
    if value is None:
        return None
    if isinstance(value, list):
        return _array(key, value, np.dtype(np.float64))
    if isinstance(value, dict) and value.keys() == {"indices", "values"}:
        indices, values = (
            _array(key, value["indices"], None),
            _array(key, value["values"], np.dtype(np.float64)),
        )
        if indices.ndim == values.ndim == 1 and (indices.dtype.kind in "iu" or not len(indices)):
            return {"indices": indices.astype(np.int64), "values": values}
    raise InvalidTypeError(
        f'query must be a list of numbers, or {{"indices": [...], "values": [...]}}; found {value!r:.60}'
    )


def _write_value(name: str, value: Any) -> Any:
    if type(value) in (bool, int, float):
        return value
    if type(value) is complex:
        return {"real": value.real, "imag": value.imag}
    try:
        is_column = try_adapt(value) is not None or isinstance(value, pd.api.extensions.ExtensionArray)
        found = None if is_column else as_numbers(np.asarray(value) if np.isscalar(value) else value)
    except ArrowGpuError:
        found = None
    if found is None:
        raise InvalidTypeError(
            f"values[{name!r}] must be a number or one dense vector, and found {value!r:.60}; "
            "send what differs from row to row as a column of the batches"
        )
    array = to_host(found)
    return {
        "dtype": array.dtype.name,
        "shape": array.shape,
        "data": base64.b64encode(array.tobytes()).decode(),
    }


def _array(key: str, items: Any, dtype: np.dtype | None) -> np.ndarray:
    try:
        array = np.array(items) if _holds_numbers(items) else None
    except (ValueError, RecursionError):
        array = None
    if array is None or array.dtype.kind not in "biuf":
        raise InvalidValueError(f"{key}: expected equally long lists of numbers, and found {items!r:.60}")
    return array if dtype is None else array.astype(dtype)


def _holds_numbers(items: Any) -> bool:
    """Asked first, because NumPy would pad every item to the length of the longest text."""
    kinds = set(map(type, items)) if isinstance(items, list) else {str}
    return all(map(_holds_numbers, items)) if kinds == {list} else kinds <= {bool, int, float}
