"""The columns and labels that are not vectors, brought into and out of pandas with their values exact.

Left to themselves, pyarrow and cuDF make floats of whole numbers beside a null, which merges 64-bit ids.
"""

import datetime as dt
from typing import Any

import numpy as np
import pyarrow as pa

from arrowgpu.errors import InvalidValueError, about
from arrowgpu.extensions.arrow.lists import is_list, null_mask
from arrowgpu.extensions.interchange.foreign_arrays import is_array, view_of
from arrowgpu.frames import categories
from arrowgpu.frames.adapter import Adapter
from arrowgpu.frames.cudf.proxies import in_pandas
from arrowgpu.frames.cudf.real_pandas import pd
from arrowgpu.frames.pandas import private as pandas_private
from arrowgpu.vectors.arrays import to_host


def from_arrow(data: Any) -> Any:
    """A table as a frame, with the index and dtypes that pandas noted in it; or an array as a series."""
    if not isinstance(data, pa.Table):
        return from_arrow(pa.table([data], ["values"]))["values"].rename(None)
    data, stand_ins = _convertible(data)
    frame = in_pandas(data.to_pandas())
    noted = (data.schema.pandas_metadata or {}).get("index_columns", [])
    levels = [data.schema.get_field_index(name) for name in noted if isinstance(name, str)]
    levels = [at for at in levels if at >= 0]
    shown = [at for at in range(data.num_columns) if at not in levels]
    for place, (at, converted) in enumerate(zip(shown, pandas_private.arrays_of(frame), strict=True)):
        if isinstance(converted, np.ndarray):
            exact = _exact(stand_ins.get(at, data.column(at)))
            if exact is not None:
                pandas_private.set_column(frame, place, exact)
    exact_levels = [_exact(stand_ins.get(at, data.column(at))) for at in levels]
    if any(level is not None for level in exact_levels):
        index = frame.index
        arrays = [index.get_level_values(at) if own is None else own for at, own in enumerate(exact_levels)]
        frame.index = (
            pd.MultiIndex.from_arrays(arrays, names=index.names)
            if len(arrays) > 1
            else pd.Index(arrays[0], name=index.name)
        )
    return frame


def from_cudf(data: Any) -> Any:
    """A frame or a series. cuDF itself is exact within lists, structs and a MultiIndex."""
    made = in_pandas(data.to_pandas())
    for at, converted in enumerate(pandas_private.arrays_of(made)):
        if converted.dtype.kind != "f":
            continue
        column = data if data.ndim == 1 else data.iloc[:, at]
        if column.dtype.kind in "iu" and data.ndim == 1:
            made = pd.Series(nullable(column.to_arrow()), made.index, name=made.name)
        elif column.dtype.kind in "iu":
            pandas_private.set_column(made, at, nullable(column.to_arrow()))
    if made.index.dtype.kind == "f" and data.index.dtype.kind in "iu":
        made.index = pd.Index(nullable(data.index.to_arrow()), name=made.index.name)
    return made


def to_arrow(source: Adapter) -> Any:
    """A pandas frame of our own making as a table, or a series as an array."""
    data = source.data
    for at, array in enumerate(pandas_private.arrays_of(data)):
        with about(source.describe(at)):
            typed = _typed(array) if array.dtype == object else _decoded(array)
        if typed is not None and source.is_series:
            data = pd.Series(typed)
        elif typed is not None:
            pandas_private.set_column(data, at, typed)
    return pa.Array.from_pandas(data) if source.is_series else pa.Table.from_pandas(data)


def objects_to_arrow(cells: np.ndarray) -> pa.Array:
    typed = _typed(cells)
    return pa.array(cells if typed is None else typed, from_pandas=True)


def _decoded(array: Any) -> Any:
    """The values of categories that pyarrow would lose, or could not read back, such as those of `pd.cut`."""
    if not isinstance(array, pd.Categorical):
        return None
    values = array.categories.array
    if isinstance(values, pd.arrays.IntervalArray | pd.arrays.PeriodArray) or (
        getattr(values, "tz", None) and not pa.array(array[:0]).type.value_type.tz
    ):
        return values.take(array.codes, allow_fill=True)
    return None


def _check_times(present: np.ndarray, kind: str) -> None:
    """pyarrow gives every cell the first one's type, and drops what does not fit."""
    if kind == "date":
        has_moments = any(issubclass(own, dt.datetime) for own in set(map(type, present)))
        if has_moments and any(isinstance(v, dt.datetime) and v.timetz() != dt.time() for v in present):
            raise InvalidValueError("it mixes dates with times; give them one type, with pd.to_datetime")
    elif len(zoned := {value.tzinfo is not None for value in present}) > 1 or (kind == "time" and any(zoned)):
        raise InvalidValueError(
            "Arrow has no type for times of day with a zone, nor for times with and without one; "
            "keep them as text, with .astype(str)"
        )


def _is_matrix(cell: Any) -> bool:
    return getattr(cell, "ndim", None) == 2 and is_array(cell)


def _typed(objects: np.ndarray) -> Any:
    """Of Python objects, pyarrow takes only signed whole numbers, and times to the microsecond."""
    kind = pd.api.types.infer_dtype(objects)
    if kind == "mixed" and any(map(_is_matrix, objects)):
        # pyarrow takes only arrays with one axis.
        cells = (list(to_host(view_of(cell)[0])) if _is_matrix(cell) else cell for cell in objects)
        return np.fromiter(cells, object, len(objects))
    if kind not in ("integer", "integer-na", "date", "time", "datetime", "timedelta"):
        return None
    present = objects[pd.notna(objects)]
    if kind in ("date", "time", "datetime"):
        _check_times(present, kind)
    if not len(present) or kind in ("date", "time"):
        return None
    if kind == "timedelta":
        return pd.to_timedelta(objects).array if any(getattr(v, "nanoseconds", 0) for v in present) else None
    if kind == "datetime":
        if not any(getattr(value, "nanosecond", 0) for value in present):
            return None
        zone = present[0].tzinfo
        moments = pd.to_datetime(objects, utc=zone is not None)
        return (moments if zone is None else moments.tz_convert(zone)).array
    least, most = int(present.min()), int(present.max())
    if least >= -(2**63) and most < 2**63:
        return None
    if least < 0 or most >= 2**64:
        raise InvalidValueError(
            f"Arrow's whole numbers have 64 bits, and these run from {least} to {most}; "
            "keep them as text, with .astype(str), or .cast(str) in Polars"
        )
    return nullable(pa.array(objects, pa.uint64(), from_pandas=True))


def nullable(column: pa.Array | pa.ChunkedArray) -> Any:
    """Whole numbers or booleans as a pandas array that can hold nulls."""
    is_boolean = pa.types.is_boolean(column.type)
    values = column.fill_null(False if is_boolean else 0).to_numpy(zero_copy_only=False)
    make = pd.arrays.BooleanArray if is_boolean else pd.arrays.IntegerArray
    return make(values, null_mask(column), copy=True)


def _convertible(table: pa.Table) -> tuple[pa.Table, dict[int, pa.ChunkedArray]]:
    """`table` as pyarrow can convert it, and the columns for which it has stand-ins."""
    set_aside = {}
    for at, (field, column) in enumerate(zip(table.schema, table.columns, strict=True)):
        if pa.types.is_dictionary(field.type) and column.num_chunks:
            column = pa.chunked_array(categories.unitable(column.chunks)).unify_dictionaries()
            if pa.types.is_unsigned_integer(column.type.index_type):
                # Polars writes such codes, which older versions of pyarrow cannot hand to pandas.
                column = column.cast(pa.dictionary(pa.int64(), field.type.value_type, field.type.ordered))
            if _loses_categories(column.type):
                set_aside[at], column = column, pa.chunked_array([np.zeros(len(column), np.int8)])
            table = table.set_column(at, field.with_type(column.type), column)
        elif _has_nanoseconds(column):
            set_aside[at] = column
            table = table.set_column(at, field, column.cast(pa.time64("us"), safe=False).cast(field.type))
    return table, set_aside


def _exact(column: pa.ChunkedArray) -> Any:
    """The column as a pandas array, or None where pyarrow's own conversion loses nothing."""
    if pa.types.is_integer(column.type) and column.null_count:
        return nullable(column)
    if pa.types.is_dictionary(column.type) and column.num_chunks and _loses_categories(column.type):
        codes = np.concatenate([chunk.indices.fill_null(-1) for chunk in column.chunks])
        return pd.Categorical.from_codes(codes, from_arrow(column.chunk(0).dictionary), column.type.ordered)
    if _has_nanoseconds(column):
        return pd.arrays.ArrowExtensionArray(column)
    if pa.types.is_nested(column.type) and any(map(_loses_within, column.chunks)):
        return np.fromiter(column.to_pylist(), object, len(column))
    return None


def _loses_categories(kind: pa.DictionaryType) -> bool:
    """pyarrow drops their time zone, and gives an extension type's storage."""
    return bool(getattr(kind.value_type, "tz", None)) or isinstance(kind.value_type, pa.ExtensionType)


def _has_nanoseconds(column: pa.ChunkedArray) -> bool:
    """Python's times of day end at the microsecond."""
    return column.type == pa.time64("ns") and bool(
        (column.cast(pa.int64()).fill_null(0).to_numpy() % 1000).any()
    )


def _loses_within(array: pa.Array) -> bool:
    """Within lists and structs pyarrow also drops time zones, and makes numbers of nanosecond times."""
    kind = array.type
    if pa.types.is_struct(kind):
        parts = array.flatten()
        return any(getattr(part.type, "unit", None) == "ns" or _loses_within(part) for part in parts)
    if pa.types.is_map(kind) or is_list(kind):
        return _loses_within(array.values)
    return bool(getattr(kind, "tz", None) or (pa.types.is_integer(kind) and array.null_count))
