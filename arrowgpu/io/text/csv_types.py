"""The type of a CSV column, decided by all its cells. One that a number would change keeps it text."""

import re
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from arrowgpu.extensions.text import numbers
from arrowgpu.extensions.text.numbers import NULL_WORDS
from arrowgpu.io.column_types import without_null_words

# In older releases, a threaded read that fails can deadlock a thread of pyarrow's pool.
THREADS_ARE_SAFE = int(pa.__version__.split(".")[0]) >= 24

_MINUS = "\N{MINUS SIGN}"
_NUMBER = re.compile(rf"[-+{_MINUS}]?(?:(?:\d+[.,]?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf|infinity)", re.IGNORECASE)
# Leading zeros, more digits than int64 holds, telephone numbers, and codes such as 0x1F and 2310009E13.
_IDENTIFIER = r"^(?:[-+]?0[\dxX]|-?(?:9\d{18}|\d{20,})$|\+\d{7,}$|\d{2,}[eE]\d+$)"
_LONG_WHOLE = r"^[-+]?\d{16,}(?:\.\d*)?$"
_DATE_TIME_OR_FLAG = re.compile(r"\d{4}-\d\d-\d\d.{0,30}|\d\d:\d\d[\d:.]*|(?i:true|false)|[01]")
_PLAINLY_DECIMAL = r"^\W*(0,|\d{4,},|\d+,(\d{1,2}|\d{4,}|\d+[eE].*)$)"


def typed(column: pa.ChunkedArray, delimiter: str, stated: pa.DataType | None) -> pa.ChunkedArray:
    """With a `stated` type the column stays text, which `as_stated` then reads."""
    if stated is not None:
        is_number = pa.types.is_floating(stated) or pa.types.is_decimal(stated) or pa.types.is_integer(stated)
        return pa.chunked_array([_respelled(column, delimiter)]) if is_number else _as_text(column)
    first = _first_value(column)
    if first is None:
        return pa.chunked_array([pa.nulls(len(column))]) if len(column) else column
    found = _as_numbers(column, delimiter) if _NUMBER.fullmatch(first) else None
    if found is None and _DATE_TIME_OR_FLAG.fullmatch(first):
        found = _as_dates_times_or_flags(column)
    return _as_text(column) if found is None else found


def _first_value(column: pa.ChunkedArray) -> str | None:
    first = column[0].as_py().strip(" \t") if len(column) else ""
    if first not in NULL_WORDS:
        return first
    cells = without_null_words(column)
    return None if cells.null_count == len(cells) else cells[pc.index(cells.is_valid(), True).as_py()].as_py()


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    missing = pc.or_(pc.equal(column, ""), pc.equal(column, "\\N"))
    return pc.if_else(missing, None, column) if pc.any(missing).as_py() else column


def _as_numbers(column: pa.ChunkedArray, delimiter: str) -> pa.ChunkedArray | None:
    cells = _respelled(column, delimiter)
    has_points = numbers.contains(cells, ".")
    if _any_match(_without_plain_fractions(cells) if has_points else cells, _IDENTIFIER):
        return None
    if not has_points:
        with suppress(pa.ArrowInvalid):
            signed = numbers.contains(cells, "+")
            whole = pc.replace_substring_regex(cells, r"^\+(\d)", r"\1") if signed else cells
            return pa.chunked_array([whole.cast(pa.int64())])
    with suppress(pa.ArrowInvalid):
        values = cells.cast(pa.float64())
        large = pc.greater_equal(pc.abs(values), 2.0**53)
        if pc.any(large).as_py():
            overflowed = _any_match(cells.filter(pc.is_inf(values)), r"\d")
            if overflowed or _any_match(cells.filter(large), _LONG_WHOLE):
                return None
        return pa.chunked_array([values])
    return None


def _without_plain_fractions(cells: pa.Array) -> pa.Array:
    """One digit and a point begin no identifier, and are found faster than a pattern is."""
    point = pc.subtract(pc.find_substring(cells, "."), pc.starts_with(cells, "-").cast(pa.int32()))
    return cells.filter(pc.not_equal(point, 1))


def _respelled(column: pa.ChunkedArray, delimiter: str) -> pa.Array:
    """Numbers with the minus sign and the decimal point that pyarrow reads."""
    cells = numbers.replace(without_null_words(column.combine_chunks()), _MINUS, "-")
    # "1,234" alone could as well be a thousand, and in a comma-separated file "1,2" could be a list.
    if delimiter == "," or not numbers.contains(cells, ",") or _any_match(cells, r"\."):
        return cells
    return pc.replace_substring(cells, ",", ".") if _any_match(cells, _PLAINLY_DECIMAL) else cells


def _as_dates_times_or_flags(column: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """pyarrow infers these only while it reads CSV, so it reads this column again."""
    text = pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.table({"cells": without_null_words(column)}), text)
    with suppress(pa.ArrowInvalid):
        parse = pyarrow.csv.ParseOptions(ignore_empty_lines=False, newlines_in_values=True)
        read = pyarrow.csv.ReadOptions(use_threads=THREADS_ARE_SAFE)
        found = pyarrow.csv.read_csv(text.getvalue(), read, parse).column(0)
        if pa.types.is_temporal(found.type) or pa.types.is_boolean(found.type):
            return found.cast(pa.timestamp("s")) if pa.types.is_date(found.type) else found
    return None


def _any_match(cells: pa.Array, pattern: str) -> bool:
    return len(cells) > 0 and bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())
