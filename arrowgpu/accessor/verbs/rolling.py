"""`rolling_mean`: its window, its groups and its order, in any library."""

import warnings
from datetime import timedelta
from fractions import Fraction
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np
import pyarrow as pa
from pandas.api.types import infer_dtype

from arrowgpu.accessor.arguments.keys import key_codes, key_columns, worth_of
from arrowgpu.accessor.verbs.to_device import on_quickest_device
from arrowgpu.errors import InvalidTypeError, InvalidValueError, about
from arrowgpu.frames.adapter import Adapter
from arrowgpu.frames.columns import vector_column, vectors_in
from arrowgpu.frames.cudf.real_pandas import pd
from arrowgpu.frames.results import series_like
from arrowgpu.frames.scalars import scalars_of
from arrowgpu.ops import windows
from arrowgpu.ops.windows import Extent
from arrowgpu.vectors.value_types import nearest_float

_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "D": 86_400 * 10**9}
_DURATIONS = str, timedelta, np.timedelta64, pd.offsets.BaseOffset
_OBJECTS_OF_TIME = "date", "datetime", "time", "timedelta"


def rolling_mean(
    frame: Adapter, window: Any, *, on: Any, by: Any, order_by: Any, halflife: Any, closed: Any
) -> Any:
    at = vector_column(frame, on)
    if not isinstance(closed, str) or closed not in ("right", "left"):
        raise InvalidValueError(
            f"closed must be 'right', or 'left' to leave each row out of its own window, not {closed!r:.60}"
        )
    if window is not None and halflife is not None:
        raise InvalidValueError("a halflife fades all the rows so far; give window or halflife, not both")
    argument, given = ("window", window) if halflife is None else ("halflife", halflife)
    in_time = isinstance(given, _DURATIONS)
    length = _nanoseconds(given, argument) if in_time else _rows(given, argument)
    columns = [] if order_by is None else key_columns(frame, order_by, "order_by", at)
    if in_time:
        ticks, tick = _times(frame, columns, argument)
        keys, length = [ticks], length and length / tick
    else:
        keys = [_sort_key(frame, column, at) for column in columns]
    groups = None if by is None else key_codes([frame], [key_columns(frame, by, "by", at)], "by")[0]
    extent = Extent(length, None, in_time, closed == "right")
    if halflife is not None:
        extent = extent._replace(length=None, halflife=nearest_float(length))
    with about(frame.describe(at)):
        rows = vectors_in(frame, at)
        means = on_quickest_device(frame, [rows], partial(windows.rolling_mean, rows, groups, keys, extent))
        return series_like(frame, means, frame.names()[at])


def _rows(given: Any, argument: str) -> Fraction | None:
    if given is None:
        return None
    is_window = argument == "window"
    expected = (
        f"{argument} must be a positive {'whole ' * is_window}number of rows, or a duration such as '7D'"
    )
    if isinstance(given, bool) or not issubclass(type(given), Integral if is_window else Real):
        raise InvalidTypeError(f"{expected}, not {given!r:.60}")
    if not given > 0 or (not is_window and not 0 < nearest_float(given) < np.inf):
        raise InvalidValueError(f"{expected}, not {given!r:.60}")
    return Fraction(int(given) if is_window else nearest_float(given))


def _nanoseconds(given: Any, argument: str) -> Fraction:
    try:
        is_bare_text = isinstance(given, str) and not any(map(str.isalpha, given)) and ":" not in given
        if is_bare_text or (isinstance(given, np.timedelta64) and np.datetime_data(given)[0] == "generic"):
            raise ValueError("it has no unit")
        # pandas 3 still reads the "7d" and "1w" that Polars has, and warns.
        with warnings.catch_warnings(action="ignore"):
            duration = pd.Timedelta(given.nanos if isinstance(given, pd.offsets.BaseOffset) else given)
        if not duration > pd.Timedelta(0):
            raise ValueError("it is not positive")
    except (ValueError, OverflowError) as error:
        raise InvalidValueError(
            f"{argument}: {given!r:.60} is no duration to look back over ({error}); give one of a fixed "
            "length, such as '30D' or '90min', or a number of rows"
        ) from None
    return Fraction(int(duration.to_timedelta64().astype(np.int64)) * _NANOSECONDS[duration.unit])


def _times(frame: Adapter, columns: list[int], argument: str) -> tuple[np.ndarray, int]:
    found = _ticks(frame, columns[0]) if len(columns) == 1 else None
    if found is not None:
        return found
    named = " and ".join(f"{frame.describe(at)} ({frame.type_name(at)})" for at in columns)
    raise (InvalidTypeError if columns else InvalidValueError)(
        f"{argument} is a duration, so order_by must name one column of timestamps, dates or durations, and "
        f"it names {named or 'none'}; name or make such a column, or give a number of rows"
    )


def _sort_key(frame: Adapter, at: int, vectors_at: int) -> np.ndarray:
    found = _ticks(frame, at)
    return worth_of(frame, at, "order_by", vectors_at) if found is None else found[0]


def _ticks(frame: Adapter, at: int) -> tuple[np.ndarray, int] | None:
    """uint64 ticks since the earliest row, and a tick in nanoseconds. None if the column holds no times."""
    if frame.is_typed(at):
        return None
    values = scalars_of(frame, at)
    if (nulls := np.asarray(pd.isna(values))).any():
        raise InvalidValueError(
            f"order_by: {frame.describe(at)} is null in row {nulls.argmax()}, which then has no place in the "
            "order; drop such rows, or fill them in"
        )
    if not len(values):
        return np.zeros(0, np.uint64), 1
    if isinstance(values, pd.arrays.ArrowExtensionArray):
        column = values.__arrow_array__()
    elif values.dtype.kind in "mM" or (values.dtype == object and infer_dtype(values) in _OBJECTS_OF_TIME):
        column = _in_arrow(frame, at, values)
    else:
        return None
    kind = column.type
    if not pa.types.is_temporal(kind) or pa.types.is_interval(kind):
        return None
    unit = getattr(kind, "unit", "D" if kind == pa.date32() else "ms")
    ticks = column.cast(pa.int32() if kind.bit_width == 32 else pa.int64()).to_numpy().astype(np.int64)
    return (ticks - ticks.min()).view(np.uint64), _NANOSECONDS[unit]


def _in_arrow(frame: Adapter, at: int, values: Any) -> pa.Array:
    # Arrow would give all the objects the first one's type, and so cut a timestamp to its date.
    if (
        values.dtype == object
        and len({(type(each), getattr(each, "tzinfo", None) is None) for each in values}) > 1
    ):
        raise InvalidTypeError(
            f"order_by: {frame.describe(at)} mixes kinds of times; convert it with pd.to_datetime"
        )
    is_pandas = values.dtype == object and isinstance(values[0], pd.Timestamp | pd.Timedelta)
    if is_pandas and isinstance(values[0], pd.Timestamp):
        values = pd.to_datetime(values, utc=True)
    elif is_pandas:
        values = pd.to_timedelta(values)
    return pa.array(values)
