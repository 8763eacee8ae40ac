"""The `where` argument, as one boolean a row."""

from collections.abc import Iterable, Mapping
from functools import reduce
from operator import and_, or_
from typing import Any

import numpy as np
import pyarrow as pa

from arrowgpu.errors import InvalidTypeError, InvalidValueError
from arrowgpu.frames.adapter import COMPARISONS, MEMBERSHIPS, Adapter
from arrowgpu.frames.columns import column_named
from arrowgpu.frames.cudf.proxies import unwrap
from arrowgpu.frames.cudf.real_pandas import pd
from arrowgpu.frames.libraries import try_adapt
from arrowgpu.frames.pandas_adapter import flags_of
from arrowgpu.frames.partitioned import is_partitioned
from arrowgpu.vectors.arrays import Array

_EXPECTED = "where must be a boolean mask or (column, op, value) triples"


def allowed_rows(frame: Adapter, where: Any) -> Array | None:
    if where is None:
        return None
    if type(where).__name__ == "ndarray" and where.dtype == bool and where.shape == (len(frame),):
        return where
    alternatives = _as_alternatives(where)
    if alternatives is not None:
        return reduce(
            or_, (reduce(and_, (_passes(frame, test) for test in all_of)) for all_of in alternatives)
        )
    mask = _as_mask(frame, where)
    _check_length(frame, len(mask))
    return mask


def plain_triples(where: Any) -> list[list[tuple[Any, str, Any]]] | None:
    """A filter's alternatives, of triples whose values are Python's own. None if it is not of triples."""
    alternatives = _as_alternatives(where)
    return None if alternatives is None else [list(map(_plain_triple, all_of)) for all_of in alternatives]


def _plain_triple(test: Any) -> tuple[Any, str, Any]:
    if not _is_triple(test):
        raise InvalidTypeError(f"{_EXPECTED}, and found {test!r:.80} in it")
    name, op, value = test
    return name, op, _members(op, value) if op in MEMBERSHIPS else _scalar(op, value)


def _as_alternatives(where: Any) -> list[list[Any]] | None:
    """Triples in Parquet's form: a row passes if it passes every triple of some inner list."""
    if _is_triple(where):
        return [[where]]
    if not _is_filled_list(where) or not isinstance(where[0], list | tuple):
        return None
    if _is_triple(where[0]):
        return [list(where)]
    if all(map(_is_filled_list, where)) and _is_triple(where[0][0]):
        return [list(all_of) for all_of in where]
    raise InvalidTypeError(f"{_EXPECTED}, and found {where[0]!r:.80} in it")


def _is_filled_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) > 0


def _is_triple(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 3 and isinstance(value[1], str)


def _passes(frame: Adapter, test: Any) -> Array:
    if not _is_triple(test):
        raise InvalidTypeError(f"{_EXPECTED}, and found {test!r:.80} in it")
    name, op, value = test
    at = column_named(frame, name, "where")
    if op not in COMPARISONS and op not in MEMBERSHIPS:
        legal = ", ".join(map(repr, [*COMPARISONS, *MEMBERSHIPS]))
        raise InvalidValueError(
            f"where: unknown operator {op!r} for {frame.describe(at)}; use one of {legal}"
        )
    if at in frame.vector_columns():
        raise InvalidTypeError(f"where: {frame.describe(at)} holds vectors; filter on a column of scalars")
    value = _members(op, value) if op in MEMBERSHIPS else _scalar(op, value)
    try:
        return frame.passes(at, op, value)
    except (TypeError, ValueError, NotImplementedError, OverflowError) as error:
        raise InvalidTypeError(
            f"where: {frame.describe(at)} holds {frame.type_name(at)} and cannot be tested with "
            f"{op} {value!r:.80} ({error}); give a value of the column's type"
        ) from error


def _members(op: str, values: Any) -> list[Any]:
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise InvalidTypeError(f"where: {op!r} takes a list of values, not {values!r:.80}")
    values = unwrap(values)
    if hasattr(values, "to_arrow"):
        values = values.to_arrow()
    if hasattr(values, "to_pylist"):
        values = values.to_pylist()
    elif hasattr(values, "__cuda_array_interface__"):
        values = values.tolist()
    return [value for value in map(_plain, values) if not _is_null(value)]


def _scalar(op: str, value: Any) -> Any:
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        raise InvalidTypeError(f"where: {op!r} takes one value, not a {type(value).__name__}; use 'in'")
    value = _plain(value)
    if _is_null(value):
        raise InvalidValueError(f"where: no row is {op} {value!r}; select nulls with a boolean mask")
    return value


def _is_null(value: Any) -> bool:
    return pd.isna(value) is True or (isinstance(value, np.generic) and bool(pd.isna(value)))


def _plain(value: Any) -> Any:
    """NumPy's and Arrow's scalars as Python's, which every library accepts."""
    if isinstance(value, pa.Scalar):
        return value.as_py()
    if isinstance(value, np.datetime64):
        return pd.Timestamp(value)
    if isinstance(value, np.timedelta64):
        return pd.Timedelta(value)
    return value.item() if isinstance(value, np.generic) else value


def _as_mask(frame: Adapter, where: Any) -> Array:
    series = try_adapt(where)
    if series is None:
        return _array_as_mask(unwrap(where))
    mask = series.flags(0) if series.is_series else None
    if mask is None:
        found = f"a series of {series.type_name(0)}" if series.is_series else "a frame"
        raise InvalidTypeError(f"{_EXPECTED}, and found {found}; compare it with something first")
    _check_length(frame, len(mask))
    if not frame.lines_up_with(series):
        raise InvalidValueError(
            "where is a Series whose index differs from the frame's, and masks are not aligned; "
            "pass where.reindex(frame.index) to go by label, or where.to_numpy() to go by position"
        )
    return mask


def _array_as_mask(where: Any) -> Array:
    if is_partitioned(where):
        raise InvalidTypeError("where is a Dask series and the frame is local; call .compute() on it first")
    if type(where).__module__ == "cupy" or hasattr(where, "__cuda_array_interface__"):
        import cupy

        array = cupy.asarray(where)
        mask = array if array.dtype == bool else None
    elif isinstance(where, list | tuple):
        array = np.fromiter(where, object, len(where))
        mask = flags_of(array)
    elif hasattr(type(where), "__array__") and hasattr(where, "shape"):
        keeps_nulls = isinstance(where, np.ma.MaskedArray) or hasattr(where, "isna")
        array = where if keeps_nulls else np.asarray(where)
        mask = flags_of(array)
    else:
        raise InvalidTypeError(f"{_EXPECTED}, and found {type(where).__name__} {where!r:.80}")
    if array.ndim != 1:
        raise InvalidValueError(f"where must hold one boolean a row, and has shape {tuple(array.shape)}")
    if mask is None:
        raise InvalidTypeError(
            f"{_EXPECTED}, and found values such as {array[:3].tolist()!r:.80}; "
            "for a list of positions, set them to True in a mask"
        )
    return mask


def _check_length(frame: Adapter, length: int) -> None:
    if length != len(frame):
        raise InvalidValueError(
            f"where has {length:,} values and the frame has {len(frame):,} rows; give one boolean a row"
        )
