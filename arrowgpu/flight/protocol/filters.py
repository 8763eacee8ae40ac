"""`where` triples as JSON, which lacks dates, decimals, UUIDs and bytes."""

import base64
import datetime
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any
from uuid import UUID

import pandas as pd

from arrowgpu.errors import InvalidTypeError, InvalidValueError
from arrowgpu.filters.literals import iso_duration
from arrowgpu.filters.triples import Alternatives, read_triples
from arrowgpu.flight.protocol import limits


def _timestamp_text(value: datetime.datetime) -> str:
    # pandas misplaces the nanoseconds beside an offset that has seconds.
    is_fine = getattr(value, "nanosecond", 0) and value.tzinfo is not None
    return (value.astimezone(datetime.UTC) if is_fine else value).isoformat()


def _timestamp(text: str) -> datetime.datetime:
    # Python drops the nanoseconds. pandas alone would take "now", and no offset that has seconds.
    moment = datetime.datetime.fromisoformat(text)
    return pd.Timestamp(text) if re.search(r"\.\d{7}", text) else moment


def _duration(text: str) -> datetime.timedelta:
    count = iso_duration(text)
    if count is None and "P" in text:
        raise ValueError(text)
    if count is None or count % 1000:
        return pd.Timedelta(text if count is None else int(count))
    return datetime.timedelta(microseconds=count // 1000)


def _duration_text(value: datetime.timedelta) -> str:
    nanoseconds = value.microseconds * 1000 + getattr(value, "nanoseconds", 0)
    return f"P{value.days}DT{value.seconds}.{nanoseconds:09}S"


# A datetime is a date too, so the order matters.
_TAGGED: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "timestamp": (datetime.datetime, _timestamp_text, _timestamp),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "duration": (datetime.timedelta, _duration_text, _duration),
    "decimal": (Decimal, str, Decimal),
    "uuid": (UUID, str, UUID),
    "bytes": (bytes, lambda value: base64.b64encode(value).decode(), base64.b64decode),
}
# Alternatives, of triples, of which one may hold a list of values.
_DEEPEST = 4


def to_json(where: Any) -> Any:
    return None if where is None else _written(_triples(where))


def from_json(where: Any) -> Alternatives:
    return _triples(_read(where, 0))


def _triples(where: Any) -> Alternatives:
    triples = read_triples(where)
    if triples is None:
        raise InvalidTypeError(
            "where: a server filters by (column, op, value) triples, such as [('year', '>', 2020)], and "
            f"found a {type(where).__name__} that is none; put a mask in the table, and filter on its column"
        )
    limits.check_terms(sum(map(len, triples)))
    return triples


def _written(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_written, value))
    if isinstance(value, str | int | float):
        return value
    for tag, (kind, write, _) in _TAGGED.items():
        if isinstance(value, kind):
            return {tag: write(value)}
    raise InvalidTypeError(
        f"where: cannot send {value!r:.60} to a server; give a number, text, bytes, a UUID, a date or a time"
    )


def _read(value: Any, depth: int) -> Any:
    if isinstance(value, list):
        if depth == _DEEPEST:
            raise InvalidTypeError("where: its lists are nested too deeply; give a list of triples")
        return [_read(item, depth + 1) for item in value]
    if not isinstance(value, dict):
        return value
    try:
        ((tag, text),) = value.items()
        if isinstance(text, str) and (read := _TAGGED[tag][2](text)) == read:
            return read
    except (ValueError, KeyError, ArithmeticError):
        pass
    raise InvalidValueError(
        f"where: cannot read {value!r:.80}; an object must hold text under one of the keys "
        f'{", ".join(_TAGGED)}, as in {{"date": "2024-05-31"}}'
    )
