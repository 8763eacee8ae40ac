"""`where` triples as JSON, which lacks dates, decimals and bytes."""

import base64
import datetime
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import pandas as pd

from arrowgpu.accessor.arguments.where import plain_triples
from arrowgpu.errors import InvalidTypeError, InvalidValueError


def _timestamp(text: str) -> pd.Timestamp:
    # pandas alone would also take "now".
    datetime.datetime.fromisoformat(text)
    return pd.Timestamp(text)


# A datetime is a date too, so the order matters.
_TAGGED: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "timestamp": (datetime.datetime, lambda value: value.isoformat(), _timestamp),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "duration": (datetime.timedelta, lambda value: pd.Timedelta(value).isoformat(), pd.Timedelta),
    "decimal": (Decimal, str, Decimal),
    "bytes": (bytes, lambda value: base64.b64encode(value).decode(), base64.b64decode),
}
# Alternatives, of triples, of which one may hold a list of values.
_DEEPEST = 4


def to_json(where: Any) -> Any:
    return None if where is None else _written(_triples(where))


def from_json(where: Any) -> list[list[tuple[Any, str, Any]]]:
    return _triples(_read(where, 0))


def _triples(where: Any) -> list[list[tuple[Any, str, Any]]]:
    triples = plain_triples(where)
    if triples is None:
        raise InvalidTypeError(
            "where: a server filters by (column, op, value) triples, such as [('year', '>', 2020)], and "
            f"found a {type(where).__name__} that is none; put a mask in the table, and filter on its column"
        )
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
        f"where: cannot send {value!r:.60} to a server; give a number, text, bytes, a date or a time"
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
