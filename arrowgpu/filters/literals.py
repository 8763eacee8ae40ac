"""Reading a literal in a column's type, exactly. One that cannot be read raises `TypeError`."""

import datetime as dt
import math
import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Any, TypeAlias
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa

from arrowgpu.filters.triples import plain

Exact: TypeAlias = int | float | Fraction

_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_SECONDS = (604_800, 86_400, 3_600, 60, 1)
_DAY = 86_400 * 10**9
_EPOCH = dt.date(1970, 1, 1).toordinal()
# Python would take any character between the date and the time, and so "+01:00" for one o'clock.
_ISO_MOMENT = re.compile(r"\d{4}[-W\d]{0,6}([T ]\d.*)?")
# Other spellings that leave no doubt which is the day: the year comes first, or the month has its name.
_CLEAR_MOMENT = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|(\d\d?[ -])?[A-Za-z]{3,9}[ -](\d\d?,? )?\d{4})"
    r"([T ]\d\d?:[\d:.]+( ?(Z|UTC|[AP]M|[-+]\d\d:?\d\d))?)?"
)
_ISO_DURATION = re.compile(
    r"(-?)P(?!T?$)(?:(\d+)W)?(?:(-?\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?)?"
)
_PAST_MICROSECONDS = re.compile(r"[.,]\d{6}(\d{1,30})")
# Beyond every type's range and precision. The exact value of 1e999999999 would fill the memory.
_FURTHEST_EXPONENT = 400


def reader_for(arrow_type: pa.DataType) -> Callable[[Any], Any]:
    """Reads a literal as text, as bytes, or as a number of the steps that the type counts in.

    The number need not be whole, nor within the type's range.
    """
    types = pa.types
    if types.is_integer(arrow_type):
        return _number
    if types.is_floating(arrow_type):
        return partial(_float, np.dtype(f"f{arrow_type.byte_width}").type)
    if is_text(arrow_type):
        return _text
    if types.is_boolean(arrow_type):
        return _boolean
    if types.is_decimal(arrow_type):
        return partial(_decimal, Fraction(10) ** arrow_type.scale)
    if types.is_timestamp(arrow_type):
        return partial(_moment, _NANOSECONDS[arrow_type.unit], arrow_type.tz is not None)
    if types.is_date(arrow_type):
        return partial(_moment, _DAY if types.is_date32(arrow_type) else _NANOSECONDS["ms"], False)
    if types.is_time(arrow_type):
        return partial(_time, _NANOSECONDS[arrow_type.unit])
    if types.is_duration(arrow_type):
        return partial(_duration, _NANOSECONDS[arrow_type.unit])
    if arrow_type == pa.uuid():
        return _uuid
    if is_bytes(arrow_type):
        return _bytes
    raise TypeError("triples do not compare this type; give a boolean mask")


def is_text(arrow_type: pa.DataType) -> bool:
    return arrow_type in (pa.large_string(), pa.string(), pa.string_view())


def is_bytes(arrow_type: pa.DataType) -> bool:
    is_fixed = pa.types.is_fixed_size_binary(arrow_type)
    return is_fixed or arrow_type in (pa.large_binary(), pa.binary(), pa.binary_view())


def nearest_float(kind: type[np.floating], number: Exact) -> float:
    """Infinite beyond the type's range."""
    try:
        with np.errstate(over="ignore", under="ignore"):
            return float(kind(float(number)))
    except OverflowError:
        return math.inf if number > 0 else -math.inf


def iso_duration(text: str) -> Fraction | None:
    """In nanoseconds. None for other text, and for months and years, which have no one length."""
    found = _ISO_DURATION.fullmatch(text)
    if found is None:
        return None
    sign, *counts = found.groups("0")
    seconds = sum(Fraction(count) * unit for count, unit in zip(counts, _SECONDS, strict=True))
    return Fraction(-seconds if sign else seconds) * 10**9


def _number(value: Any) -> Exact:
    if isinstance(value, int | float | Fraction):
        return value
    if not isinstance(value, Decimal):
        raise _expected("a number", value)
    if value.is_infinite():
        return float(value)
    if value and abs(exponent := value.adjusted()) > _FURTHEST_EXPONENT:
        value = Decimal(
            (value.is_signed(), (1,), _FURTHEST_EXPONENT if exponent > 0 else -_FURTHEST_EXPONENT)
        )
    return Fraction(value) if value else 0


def _float(kind: type[np.floating], value: Any) -> Exact:
    """0.1 means the column's nearest float. An integer may be an id, and is never rounded."""
    number = _number(value)
    if isinstance(value, int):
        return number
    nearest = nearest_float(kind, number)
    return nearest if math.isfinite(nearest) else number


def _decimal(steps_in_one: Fraction, value: Any) -> Exact:
    """19.99 means the digits written, not the float nearest to them."""
    number = _number(Decimal(repr(value)) if isinstance(value, float) else value)
    return number if isinstance(number, float) else number * steps_in_one


def _boolean(value: Any) -> int:
    if isinstance(value, int | float | Decimal) and value in (0, 1):
        return int(value)
    raise _expected("True or False", value)


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, UUID):
        return str(value)
    with suppress(UnicodeError):
        if isinstance(value, bytes):
            return value.decode()
    raise _expected("text", value)


def _bytes(value: Any) -> bytes:
    """Polars has no type for UUIDs, and holds their 16 bytes."""
    if isinstance(value, str):
        try:
            return UUID(value).bytes
        except ValueError:
            return value.encode()
    if isinstance(value, bytes | UUID):
        return value if isinstance(value, bytes) else value.bytes
    raise _expected("bytes", value)


def _uuid(value: Any) -> bytes:
    with suppress(ValueError):
        if isinstance(value, str | bytes):
            value = UUID(value) if isinstance(value, str) else UUID(bytes=value)
    if isinstance(value, UUID):
        return value.bytes
    raise _expected("a UUID, or its text", value)


def _moment(step: int, is_zoned: bool, value: Any) -> Fraction:
    """A date is its midnight."""
    moment, rest = _parsed_moment(value) if isinstance(value, str) else (value, 0)
    rest += getattr(moment, "nanosecond", 0)
    if not isinstance(moment, dt.date):
        raise _expected("a date, a Timestamp or ISO text such as '2024-05-31T12:00'", value)
    offset = moment.utcoffset() if isinstance(moment, dt.datetime) else None
    if is_zoned and offset is None:
        raise TypeError(
            "the column has a time zone and the value has none; add one, as in '2024-05-31T00:00Z'"
        )
    if offset is not None and not is_zoned:
        raise TypeError("the value has a time zone and the column has none; leave it out")
    count = (moment.toordinal() - _EPOCH) * _DAY + rest
    if isinstance(moment, dt.datetime):
        count += _since_midnight(moment) - _span(offset or dt.timedelta())
    return Fraction(count, step)


def _parsed_moment(text: str) -> tuple[dt.datetime | None, Any]:
    """With the nanoseconds that it cannot hold."""
    if quarter := re.fullmatch(r"(\d{4})-?Q([1-4])", text):
        text = f"{quarter[1]}-{3 * int(quarter[2]) - 2:02}"
    with suppress(ValueError):
        if _ISO_MOMENT.fullmatch(text):
            # A year or a month alone is its first day.
            whole = text + "-01-01"[len(text) - 4 :] if re.fullmatch(r"\d{4}(-\d\d)?", text) else text
            return dt.datetime.fromisoformat(whole), _nanoseconds_in(text)
    with suppress(ValueError):
        if _CLEAR_MOMENT.fullmatch(text):
            return plain(pd.Timestamp(text)), 0
    return None, 0


def _time(step: int, value: Any) -> Fraction:
    time, rest = value, Fraction()
    if isinstance(value, str):
        with suppress(ValueError):
            time, rest = dt.time.fromisoformat(value), _nanoseconds_in(value)
    if not isinstance(time, dt.time) or time.tzinfo is not None:
        raise _expected("a time of day with no zone, or ISO text such as '12:30'", value)
    return (_since_midnight(time) + rest) / step


def _duration(step: int, value: Any) -> Fraction:
    # pandas' offsets of a fixed length have `nanos`.
    span = plain(pd.Timedelta(value)) if hasattr(value, "nanos") else value
    if isinstance(value, str) and (count := iso_duration(value)) is not None:
        return count / step
    # pandas would take a bare number for nanoseconds, and misreads the rest of ISO 8601: "P1M" as a minute.
    if isinstance(value, str) and re.search("[A-Za-z:]", value) and "P" not in value:
        with suppress(ValueError, OverflowError):
            span = plain(pd.Timedelta(value))
    if not isinstance(span, dt.timedelta):
        raise _expected("a timedelta, or text such as 'PT90S'", value)
    return Fraction(_span(span), step)


def _nanoseconds_in(text: str) -> Fraction:
    """Those that Python's parser drops."""
    found = _PAST_MICROSECONDS.search(text)
    return Fraction(f"0.{found[1]}") * 1000 if found else Fraction()


def _since_midnight(time: dt.time | dt.datetime) -> int:
    return (((time.hour * 60 + time.minute) * 60 + time.second) * 10**6 + time.microsecond) * 1000


def _span(span: dt.timedelta) -> int:
    return (
        span.days * _DAY + span.seconds * 10**9 + span.microseconds * 1000 + getattr(span, "nanoseconds", 0)
    )


def _expected(what: str, found: Any) -> TypeError:
    return TypeError(f"found the {type(found).__name__} {found!r:.60}; give {what}")
